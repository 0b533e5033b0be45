/* A QEMU plugin that plays a Cortex-M55's pipeline along with one invoke, and counts its cycles.
 * helium_pipeline.py writes the files that it reads, and has the same structures. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The part of QEMU's plugin interface that is used here. Debian does not install its header. */
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_insn_exec_cb(void *instruction, void (*callback)(unsigned, void *),
                                            int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(void *instruction,
                                      void (*callback)(unsigned, uint32_t, uint64_t, void *),
                                      int flags, int directions, void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*callback)(uint64_t, void *), void *data);
enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };
int qemu_plugin_version = PLUGIN_VERSION;

enum {
    /* What a taken branch adds, to fill the pipeline again. */
    REFILL_CYCLES = 2,
    /* How much sooner than other operands a gather needs its offsets. */
    OFFSET_LEAD_CYCLES = 4,
    NO_PIPE = 0,
    PIPES = 4,
    REGISTERS = 24,
    DEEPEST_CALL = 64,
};
enum role { ORDINARY, CALL, LOOP_START, LOOP_END };
enum entry { NO_ENTRY, KERNEL_ENTRY, INVOKE_ENTRY };

/* There is one for each halfword of code. The registers are sets of bits. */
struct instruction {
    uint32_t halfwords, function, role, entry;
    uint32_t pipe, issue_cycles, pipe_cycles, latency, inputs, offsets, results, alignment, pairs;
};

struct header {
    uint32_t code_start, halfwords, functions, steps, calls;
};

/* There is one for each step, for in its kernel or not, and for each function. */
struct account {
    uint64_t cycles, unaligned_cycles;
};

static struct header header;
static struct instruction *code;
static uint32_t *step_of_call;
static struct account *accounts, *account;

/* Where each call that is under way will return to. There are none outside the invoke. */
static const struct instruction *returns[DEEPEST_CALL];
static unsigned depth, kernel_depth;
static uint64_t calls_returned;

static const struct instruction *previous, *cached_loop;
/* The first cycle in which another instruction may start, and that in which the last one did. */
static uint64_t now, last_start;
static uint64_t pipe_free[PIPES], register_ready[REGISTERS];
static bool has_free_slot, is_access_checked;

static uint64_t latest(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static uint64_t all_ready(uint32_t registers)
{
    uint64_t cycle = 0;
    for (; registers; registers &= registers - 1) {
        cycle = latest(cycle, register_ready[__builtin_ctz(registers)]);
    }
    return cycle;
}

static void set_ready(uint32_t registers, uint64_t cycle)
{
    for (; registers; registers &= registers - 1) {
        register_ready[__builtin_ctz(registers)] = cycle;
    }
}

/* What a branch costs is known only when the next instruction shows whether it was taken. */
static void finish_previous(bool jumped)
{
    uint64_t cycles = jumped ? REFILL_CYCLES : 0;
    if (previous->role == LOOP_END) {
        /* The core remembers one loop, and goes round that without running its LE again. */
        cycles = jumped && cached_loop == previous ? 0 : cycles + 1;
        cached_loop = jumped ? previous : NULL;
    }
    now += cycles;
    account->cycles += cycles;
    if (jumped || previous->role == LOOP_END) {
        has_free_slot = false;
    }
}

static void enter_call(void)
{
    if (depth == DEEPEST_CALL) {
        abort();
    }
    returns[depth++] = previous + previous->halfwords;
}

/* A step has its kernel's calls, and what the schedule does to get to each of them. */
static void follow_jump(const struct instruction *target)
{
    if (target == returns[depth - 1]) {
        if (depth-- == kernel_depth) {
            kernel_depth = 0;
            ++calls_returned;
        }
    } else if (previous->role == CALL) {
        enter_call();
    }
    if (target->entry == KERNEL_ENTRY && !kernel_depth) {
        kernel_depth = depth;
    }
}

static struct account *account_of(const struct instruction *instruction)
{
    const uint64_t call = calls_returned < header.calls ? calls_returned : header.calls - 1;
    const size_t place = 2 * step_of_call[call] + (kernel_depth != 0);
    return &accounts[place * header.functions + instruction->function];
}

static void issue(const struct instruction *instruction)
{
    const bool is_narrow = instruction->halfwords == 1;
    const bool may_pair = has_free_slot && is_narrow && (instruction->pairs || previous->pairs);
    uint64_t start = latest(may_pair ? last_start : now, all_ready(instruction->inputs));
    if (instruction->offsets) {
        start = latest(start, all_ready(instruction->offsets) + OFFSET_LEAD_CYCLES);
    }
    if (instruction->pipe != NO_PIPE) {
        start = latest(start, pipe_free[instruction->pipe]);
        pipe_free[instruction->pipe] = start + instruction->pipe_cycles;
    }
    set_ready(instruction->results, start + instruction->latency);

    const bool has_paired = start < now;
    const uint64_t end = latest(now, start + instruction->issue_cycles);
    has_free_slot = is_narrow && !has_paired && instruction->issue_cycles == 1;
    account->cycles += end - now;
    last_start = start;
    now = end;
}

static void on_instruction(unsigned cpu, void *data)
{
    const struct instruction *const instruction = data;
    if (depth) {
        const bool jumped = instruction != previous + previous->halfwords;
        finish_previous(jumped);
        if (jumped) {
            follow_jump(instruction);
        }
    } else if (instruction->entry == INVOKE_ENTRY) {
        enter_call();
    }
    if (depth) {
        account = account_of(instruction);
        is_access_checked = false;
        if (instruction->role == LOOP_START) {
            cached_loop = NULL;
        }
        if (instruction->role != LOOP_END) {
            issue(instruction);
        }
    }
    previous = instruction;
}

/* QEMU reports each lane of a vector apart, and the first says how the whole is aligned. */
static void on_access(unsigned cpu, uint32_t kind, uint64_t address, void *data)
{
    const struct instruction *const instruction = data;
    if (depth && !is_access_checked && address % instruction->alignment) {
        const uint32_t delay = instruction->pipe_cycles;
        account->unaligned_cycles += delay;
        now += delay;
        pipe_free[instruction->pipe] += delay;
        set_ready(instruction->results, last_start + instruction->latency + delay);
        has_free_slot = false;
    }
    is_access_checked = true;
}

static void on_translation(uint64_t id, void *block)
{
    for (size_t index = 0; index < qemu_plugin_tb_n_insns(block); ++index) {
        void *const theirs = qemu_plugin_tb_get_insn(block, index);
        const uint64_t halfword = (qemu_plugin_insn_vaddr(theirs) - header.code_start) / 2;
        if (halfword >= header.halfwords || !code[halfword].halfwords) {
            fprintf(stderr, "the disassembler did not know the instruction 0x%08" PRIx64,
                    qemu_plugin_insn_vaddr(theirs));
            abort();
        }
        struct instruction *const ours = &code[halfword];
        qemu_plugin_register_vcpu_insn_exec_cb(theirs, on_instruction, NO_REGISTERS, ours);
        if (ours->alignment > 1) {
            qemu_plugin_register_vcpu_mem_cb(theirs, on_access, NO_REGISTERS, READS_AND_WRITES, ours);
        }
    }
}

static size_t account_count(void)
{
    return (size_t)header.steps * 2 * header.functions;
}

static void on_end(uint64_t id, void *unused)
{
    FILE *const file = fopen("accounts.bin", "wb");
    fwrite(&calls_returned, sizeof calls_returned, 1, file);
    fwrite(accounts, sizeof *accounts, account_count(), file);
    fclose(file);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    FILE *const file = fopen("program.bin", "rb");
    if (!file || fread(&header, sizeof header, 1, file) != 1) {
        return 1;
    }
    code = calloc(header.halfwords, sizeof *code);
    step_of_call = calloc(header.calls, sizeof *step_of_call);
    accounts = calloc(account_count(), sizeof *accounts);
    if (fread(code, sizeof *code, header.halfwords, file) != header.halfwords
        || fread(step_of_call, sizeof *step_of_call, header.calls, file) != header.calls) {
        return 1;
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_atexit_cb(id, on_end, NULL);
    return fclose(file);
}
