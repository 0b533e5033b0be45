/* Counts what Unicorn executes, and plays a chip's caches along with it. Hooks in Python would make
   a large model take many minutes. `counters.py` has the same structures, and sets their prices. */
#include <stdbool.h>
#include <stdint.h>
#include <unicorn/unicorn.h>

/* What happened in one basic block, during one step of the model. */
struct tally {
    uint64_t address, bytes, step, in_kernel;
    uint64_t entries, taken, unaligned;
    uint64_t flash_hits, flash_misses, ram_misses, code_misses, jump_misses;
};

/* Each set is a list of line numbers, with the one that was used last in front. */
struct cache {
    uint32_t line_bytes, sets, ways;
    uint32_t *lines;
};

struct run {
    struct cache code, data;
    uint32_t flash_start, flash_end;
    /* RAM from this address on is behind the data cache. */
    uint32_t cached_ram_start;
    /* For each halfword of flash, whether a kernel starts there. */
    const uint8_t *starts_kernel;
    /* The step that each call of a kernel belongs to, and how many of the calls have returned. */
    const uint32_t *step_of_call;
    uint32_t calls, calls_returned;
    /* A hash table, by address and step. */
    struct tally *tallies;
    uint32_t capacity, used;
};

static struct run *run;
static struct tally *current;
static uint32_t fall_through, kernel_return;
static uc_hook hooks[2];

/* Uses the line that holds `address`, and says whether it had to be fetched. */
static bool fetches(const struct cache *cache, uint32_t address)
{
    const uint32_t line = address / cache->line_bytes;
    uint32_t *const set = cache->lines + line % cache->sets * cache->ways;
    uint32_t displaced = line;
    for (uint32_t way = 0; way < cache->ways; ++way) {
        const uint32_t held = set[way];
        set[way] = displaced;
        if (held == line) {
            return false;
        }
        displaced = held;
    }
    return true;
}

/* A step has its kernel's calls, and what the schedule does to get to each of them. */
static uint32_t step_at(uc_engine *cpu, uint32_t address)
{
    if (address == kernel_return) {
        kernel_return = 0;
        ++run->calls_returned;
    }
    if (!kernel_return && run->starts_kernel[(address - run->flash_start) / 2]) {
        uc_reg_read(cpu, UC_ARM_REG_LR, &kernel_return);
        kernel_return &= ~1u;
    }
    const uint32_t call = run->calls_returned < run->calls ? run->calls_returned : run->calls - 1;
    return run->step_of_call[call];
}

static struct tally *tally_of(uc_engine *cpu, uint32_t address, uint32_t step)
{
    const bool in_kernel = kernel_return != 0;
    uint32_t place = (address + step * 40503u) % run->capacity;
    for (;; place = (place + 1) % run->capacity) {
        struct tally *const tally = &run->tallies[place];
        if (!tally->address) {
            *tally = (struct tally){.address = address, .step = step, .in_kernel = in_kernel};
            if (++run->used == run->capacity) {
                uc_emu_stop(cpu);
            }
        }
        if (tally->address == address && tally->step == step && tally->in_kernel == in_kernel) {
            return tally;
        }
    }
}

static void on_block(uc_engine *cpu, uint64_t address, uint32_t bytes, void *unused)
{
    const bool jumped = address != fall_through;
    if (current && jumped) {
        ++current->taken;
    }
    current = tally_of(cpu, address, step_at(cpu, address));
    ++current->entries;
    current->bytes = bytes;
    fall_through = address + bytes;

    /* The flash reads ahead, so only the line that a jump lands in can take it by surprise. */
    const uint32_t line_bytes = run->code.line_bytes;
    if (fetches(&run->code, address)) {
        ++*(jumped ? &current->jump_misses : &current->code_misses);
    }
    for (uint32_t at = address - address % line_bytes + line_bytes; at < fall_through; at += line_bytes) {
        current->code_misses += fetches(&run->code, at);
    }
}

static void on_access(uc_engine *cpu, uc_mem_type type, uint64_t address, int bytes, int64_t value,
                      void *unused)
{
    /* The bus splits an access into aligned parts: a word at an odd address takes three. */
    const unsigned misalignment = address & ((bytes < 4 ? bytes : 4) - 1);
    current->unaligned += !misalignment ? 0 : bytes > 2 && misalignment % 2 ? 2 : 1;

    if (address < run->flash_end) {
        ++*(fetches(&run->data, address) ? &current->flash_misses : &current->flash_hits);
    } else if (address >= run->cached_ram_start) {
        current->ram_misses += fetches(&run->data, address);
    }

    /* After a hook within an IT block, Unicorn 2.1 would keep its condition for good. */
    const uint32_t condition_bits = 3u << 25 | 63u << 10;
    uint32_t status;
    uc_reg_read(cpu, UC_ARM_REG_CPSR, &status);
    if (status & condition_bits) {
        status &= ~condition_bits;
        uc_reg_write(cpu, UC_ARM_REG_CPSR, &status);
    }
}

int start_counting(uc_engine *cpu, struct run *new_run)
{
    run = new_run;
    current = NULL;
    fall_through = kernel_return = 0;
    return uc_hook_add(cpu, &hooks[0], UC_HOOK_BLOCK, on_block, NULL, 1, 0)
        || uc_hook_add(cpu, &hooks[1], UC_HOOK_MEM_READ | UC_HOOK_MEM_WRITE, on_access, NULL, 1, 0);
}

int stop_counting(uc_engine *cpu)
{
    /* The last kernel may return straight to the caller of the invoke. */
    run->calls_returned += kernel_return != 0;
    return uc_hook_del(cpu, hooks[0]) || uc_hook_del(cpu, hooks[1]);
}
