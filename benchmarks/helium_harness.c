/* Runs libraries on QEMU's mps3-an547, and stops at the first that breaks a promise.
 *
 * A library's outputs go to the host's file of its name, and after them the depth of its stack and
 * the number of interrupts.
 * helium_machine.py defines:
 *   CODE, HARNESS_RAM, STACK, ARENA, SAMPLES  the start of each area of memory
 *   AREA_BYTES                                the most that an area holds
 *   EDGES                                     2 to try both edges of the arena, or 1 for its end
 *   INTERRUPTS                                1 to interrupt every invoke, again and again
 */
#include "helium_harness.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
#define CCR REGISTER(0xE000ED14)
#define CFSR REGISTER(0xE000ED28)
#define MMFAR REGISTER(0xE000ED34)
#define CPACR REGISTER(0xE000ED88)
#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RNR REGISTER(0xE000ED98)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RLAR REGISTER(0xE000EDA0)
#define MPU_MAIR0 REGISTER(0xE000EDC0)

enum {
    SYSTICK_ON = 7,
    CCR_LOOP_CACHE = 1 << 19,
    CPACR_HELIUM = 0xF << 20,
    CFSR_HAS_ADDRESS = 1 << 7,
    CFSR_STACK_OVERFLOW = 1 << 20,
    NORMAL_MEMORY = 0x44,
    /* The attributes of an MPU region, and the least that one holds. */
    READ_AND_RUN = 4,
    READ_ONLY = 5,
    READ_AND_WRITE = 1,
    REGION_GRAIN = 32,
    /* QEMU is slow in a page that a region covers only in part. */
    PAGE_BYTES = 4096,
    STACK_BYTES = 64 * 1024,
    /* What the core pushes for an interrupt: 26 words, and one more to align them. */
    EXCEPTION_FRAME_BYTES = 27 * 4,
    FRAME_PC = 6,
    /* q4 to q7, and then r4 to r11. */
    SAVED_VECTOR_WORDS = 16,
    SAVED_WORDS = SAVED_VECTOR_WORDS + 8,
    /* FPSCR.LTPSIZE has this value outside a tail-predicated loop. */
    NO_TAIL_PREDICATION = 4,
};
enum { CODE_REGION, HARNESS_REGION, STACK_REGION, SAMPLES_REGION, ARENA_REGION };
enum { SYS_OPEN = 1, SYS_CLOSE = 2, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_EXIT_EXTENDED = 0x20 };
enum { OPEN_TO_WRITE = 5, APPLICATION_EXIT = 0x20026 };

/* The paint differs between the edges, so that a result which depends on it shows. */
static const uint8_t paints[2] = {0xC9, 0x36};
static uint32_t interrupts;

static uint32_t ask_host(uint32_t operation, const void *arguments)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void write_file(uint32_t file, const void *bytes, uint32_t count)
{
    const uint32_t arguments[] = {file, (uint32_t)bytes, count};
    ask_host(SYS_WRITE, arguments);
}

static void say(const char *text, uint32_t value)
{
    char digits[] = " 0x00000000";
    for (int place = 10; value; --place, value /= 16) {
        digits[place] = "0123456789abcdef"[value % 16];
    }
    ask_host(SYS_WRITE0, text);
    ask_host(SYS_WRITE0, digits);
}

__attribute__((noreturn)) static void stop(uint32_t status)
{
    const uint32_t arguments[] = {APPLICATION_EXIT, status};
    for (;;) {
        ask_host(SYS_EXIT_EXTENDED, arguments);
    }
}

__attribute__((noreturn)) static void fail(const char *text, uint32_t value)
{
    say(text, value);
    stop(1);
}

static void on_fault(void)
{
    const uint32_t *frame;
    __asm__ volatile("mrs %0, psp" : "=r"(frame));
    if (CFSR & CFSR_STACK_OVERFLOW) {
        fail("it went deeper than its stated stack, with CFSR", CFSR);
    }
    if (CFSR & CFSR_HAS_ADDRESS) {
        say("it reached outside its arena, to", MMFAR);
    } else {
        say("it faulted with CFSR", CFSR);
    }
    fail(", at the instruction", frame[FRAME_PC]);
}

/* It overwrites every register that a handler may, and replaces the predicate and the loop cache. */
static void on_tick(void)
{
    /* The periods vary, so that no loop is always interrupted at the same instruction. */
    SYST_RVR = 100 + ++interrupts * 37 % 101;
    __asm__ volatile(
        "movs r0, #35\n"
        "dlstp.8 lr, r0\n"
        "1: vdup.8 q0, lr\n"
        "letp lr, 1b\n"
        "movs r1, #2\n"
        "dls lr, r1\n"
        "2: vmvn q1, q0\n"
        "vadd.i32 q2, q1, r0\n"
        "vmlav.s8 r12, q1, q2\n"
        "le lr, 2b\n"
        "vctp.8 r1\n"
        "vpst\n"
        "vmult.i8 q3, q1, q2\n"
        "vmvn q3, q3\n"
        "vmvn q4, q0\n vmvn q5, q1\n vmvn q6, q2\n vmvn q7, q3\n"
        "mvn r2, r12\n"
        "subs r3, r2, r0\n"
        :
        :
        : "r0", "r1", "r2", "r3", "r12", "lr", "cc", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7");
}

/* Calls `invoke` on the process stack, with `saved` in the registers that it must preserve.
 * Afterwards `saved` has what it left in them. */
int call_on_process_stack(void *arena, int (*invoke)(void *), uint32_t saved[SAVED_WORDS]);
__asm__(
    ".section .text.call_on_process_stack\n"
    ".thumb_func\n"
    "call_on_process_stack:\n"
    "push {r2, r4-r11, lr}\n"
    "vpush {d8-d15}\n"
    "vldm r2!, {d8-d15}\n"
    "ldm r2, {r4-r11}\n"
    "mrs r3, control\n orr r3, r3, #2\n msr control, r3\n isb\n"
    "blx r1\n"
    "mrs r3, control\n bic r3, r3, #2\n msr control, r3\n isb\n"
    "ldr r2, [sp, #64]\n"
    "vstm r2!, {d8-d15}\n"
    "stm r2, {r4-r11}\n"
    "vpop {d8-d15}\n"
    "pop {r2, r4-r11, pc}\n");

static uint32_t round_up(uint32_t value, uint32_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

static void allow(uint32_t region, uint32_t start, uint32_t size, uint32_t attributes)
{
    MPU_RNR = region;
    MPU_RBAR = start | attributes;
    MPU_RLAR = (start + size - REGION_GRAIN) | 1;
    __asm__ volatile("dsb\n isb" ::: "memory");
}

static void fill(uint32_t start, uint32_t size, uint8_t paint)
{
    for (uint32_t offset = 0; offset < size; offset += 4) {
        REGISTER(start + offset) = paint * 0x01010101u;
    }
}

/* The first address from `start` that has lost its paint, or else `end`. */
static uint32_t first_written(uint32_t start, uint32_t end, uint8_t paint)
{
    while (start < end && *(volatile uint8_t *)start == paint) {
        ++start;
    }
    return start;
}

static uint32_t pattern(uint32_t word)
{
    return 0x9E3779B9u * (word + 1);
}

static void invoke_and_check(const Library *library, void *arena)
{
    const uint32_t top = STACK + STACK_BYTES;
    const uint32_t limit = top - library->stack_bytes - INTERRUPTS * EXCEPTION_FRAME_BYTES;
    uint32_t saved[SAVED_WORDS];
    for (uint32_t word = 0; word < SAVED_WORDS; ++word) {
        saved[word] = pattern(word);
    }
    __asm__ volatile("msr psp, %0\n msr psplim, %1" : : "r"(top), "r"(limit));
    if (INTERRUPTS) {
        /* The first interrupt comes at once, so that the shortest invoke has one. */
        SYST_RVR = 16 + interrupts % 16;
        SYST_CVR = 0;
        SYST_CSR = SYSTICK_ON;
    }
    const int status = call_on_process_stack(arena, library->invoke, saved);
    SYST_CSR = 0;

    uint32_t stack_pointer, fpscr;
    __asm__ volatile("mrs %0, psp\n vmrs %1, fpscr" : "=r"(stack_pointer), "=r"(fpscr));
    if (status) {
        fail("invoke returned", (uint32_t)status);
    }
    if (stack_pointer != top) {
        fail("it moved the stack pointer by", stack_pointer - top);
    }
    if ((fpscr >> 16 & 7) != NO_TAIL_PREDICATION) {
        fail("it left tail predication on, with FPSCR", fpscr);
    }
    for (uint32_t word = 0; word < SAVED_WORDS; ++word) {
        if (saved[word] != pattern(word) && word < SAVED_VECTOR_WORDS) {
            fail("it did not preserve vector register", 4 + word / 4);
        } else if (saved[word] != pattern(word)) {
            fail("it did not preserve core register", 4 + word - SAVED_VECTOR_WORDS);
        }
    }
}

/* Runs every sample with the arena against the end of its MPU region, or against the start.
 * Gives the address after the last sample. */
static const uint8_t *run_at_edge(const Library *library, int edge, const uint8_t *next, uint32_t file)
{
    const uint32_t size = round_up(library->arena_bytes, library->arena_alignment);
    const uint32_t end = ARENA + round_up(size + 1, PAGE_BYTES);
    const uint32_t start = edge == 0 ? end - size : ARENA;
    void *const arena = (void *)start;
    allow(ARENA_REGION, ARENA, end - ARENA, READ_AND_WRITE);
    fill(ARENA, end - ARENA, paints[edge]);
    if (library->init(arena)) {
        fail("init refused the arena at", start);
    }
    for (uint32_t sample = 0; sample < library->samples; ++sample) {
        for (int index = 0; library->input_bytes[index]; ++index) {
            volatile uint8_t *const input = library->input(arena, index);
            for (uint32_t offset = 0; offset < library->input_bytes[index]; ++offset) {
                input[offset] = *next++;
            }
        }
        invoke_and_check(library, arena);
        for (int index = 0; library->output_bytes[index]; ++index) {
            write_file(file, library->output(arena, index), library->output_bytes[index]);
        }
    }
    const uint32_t before = first_written(ARENA, start, paints[edge]);
    const uint32_t after = first_written(start + library->arena_bytes, end, paints[edge]);
    if (before != start) {
        fail("it wrote before its arena, by", start - before);
    }
    if (after != end) {
        fail("it wrote past its arena, at offset", after - start);
    }
    return next;
}

static const uint8_t *run(const Library *library, const uint8_t *samples)
{
    uint32_t arguments[] = {(uint32_t)library->name, OPEN_TO_WRITE, 0};
    for (const volatile char *letter = library->name; *letter; ++letter) {
        ++arguments[2];
    }
    const uint32_t file = ask_host(SYS_OPEN, arguments);
    const uint32_t top = STACK + STACK_BYTES;
    const uint32_t painted = round_up(library->stack_bytes, 4) + PAGE_BYTES;
    const uint8_t *next = samples;
    fill(top - painted, painted, paints[0]);
    interrupts = 0;
    for (int edge = 0; edge < EDGES; ++edge) {
        next = run_at_edge(library, edge, samples, file);
    }
    const uint32_t counts[] = {top - first_written(top - painted, top, paints[0]), interrupts};
    write_file(file, counts, sizeof counts);
    ask_host(SYS_CLOSE, &file);
    return next;
}

__attribute__((noinline)) static void run_all(void)
{
    /* Nothing else can be reached, and a library's own variables could not be written. */
    MPU_MAIR0 = NORMAL_MEMORY;
    allow(CODE_REGION, CODE, AREA_BYTES, READ_AND_RUN);
    allow(HARNESS_REGION, HARNESS_RAM, STACK_BYTES, READ_AND_WRITE);
    allow(STACK_REGION, STACK, STACK_BYTES, READ_AND_WRITE);
    allow(SAMPLES_REGION, SAMPLES, AREA_BYTES, READ_ONLY);
    MPU_CTRL = 1;
    const uint8_t *samples = (const uint8_t *)SAMPLES;
    for (uint32_t index = 0; index < library_count; ++index) {
        samples = run(&libraries[index], samples);
    }
    stop(0);
}

void reset(void)
{
    CPACR = CPACR_HELIUM;
    CCR |= CCR_LOOP_CACHE;
    __asm__ volatile("dsb\n isb" ::: "memory");
    run_all();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[16])(void) = {
    [0] = (void (*)(void))(HARNESS_RAM + STACK_BYTES),
    [1] = reset,
    [2 ... 14] = on_fault,
    [15] = on_tick,
};
