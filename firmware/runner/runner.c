/* The serial runner. TINYKILN_CHECKSUMS, from runner_model.h, is the size of its table of layer
 * checksums. If that is 0, the runner has no validation hooks, and gives only outputs.
 * TINYKILN_MODEL_PUSH is defined there for a model that takes raw values. */
#include "runner.h"

#include "frames.h"
#include "runner_model.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Headers and tensors travel as they lie in little-endian memory."
#endif

#ifndef TINYKILN_MEASURES
#define tinykiln_start_cycles() ((void)0)
#define tinykiln_stop_cycles() 0u
#define tinykiln_stack_peak() 0u
#endif

#define TINYKILN_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define TINYKILN_HEADER_BYTES 10

enum command {
    TINYKILN_HELLO,
    TINYKILN_INIT,
    TINYKILN_WRITE,
    TINYKILN_INVOKE,
    TINYKILN_INVOKE_TRACED,
    TINYKILN_READ,
    TINYKILN_READ_STEPS,
    TINYKILN_READ_STACK,
    TINYKILN_INVOKE_TIMED,
    TINYKILN_PUSH,
    TINYKILN_PUSH_TRACED,
    TINYKILN_PUSH_TIMED
};

enum status {
    TINYKILN_DONE,
    TINYKILN_REFUSED,
    TINYKILN_RESTARTED,
    TINYKILN_MODEL_FAILED,
    TINYKILN_FAULT,
    TINYKILN_WATCHED_BYTES,
    TINYKILN_OUT_OF_STEP,
    TINYKILN_STALE_WEIGHTS
};

static struct {
    uint32_t offset;
    uint16_t index;
    uint16_t count;
    uint8_t number;
    uint8_t command;
} request;

/* The last request that was carried out, so that a repeat of it is only answered again. */
static struct {
    uint32_t figure;
    uint8_t number;
    uint8_t status;
} last;

static bool greeted;

#ifdef TINYKILN_MODEL_PUSH
/* A push cannot be undone, so raw values wait here until they are known to be intact. The host
 * writes this as if it were one more input. */
static TINYKILN_MODEL_RAW block[TINYKILN_BLOCK_BYTES / sizeof(TINYKILN_MODEL_RAW)];
/* Whether anything has been pushed since the last invoke or init. */
static bool pushed;

#define TINYKILN_WRITES_BLOCK (request.index == TINYKILN_LENGTH(runner_input_bytes))
#define TINYKILN_IS(manner) \
    (request.command == TINYKILN_INVOKE_##manner || request.command == TINYKILN_PUSH_##manner)
#else
#define TINYKILN_IS(manner) (request.command == TINYKILN_INVOKE_##manner)
#endif

static void reply(uint8_t status, const void *payload, uint8_t count)
{
    const uint16_t tag = (uint16_t)((unsigned)request.command << 8 | request.number);
    tinykiln_frame_send(tag, status, payload, count);
}

#if TINYKILN_CHECKSUMS > 0

/* Keeps the saving of registers out of an idle hook, which is inside the time of an invoke. */
#ifdef __GNUC__
#define TINYKILN_OUT_OF_LINE __attribute__((noinline))
#else
#define TINYKILN_OUT_OF_LINE
#endif

/* What the last invoke noted of its steps, from the one that its request named, as far as there
 * is room. Cycles share the checksums' RAM, so one invoke times half as many steps. */
static union {
    uint16_t checksums[TINYKILN_CHECKSUMS];
    uint32_t cycles[(TINYKILN_CHECKSUMS + 1) / 2];
} steps;

/* CRC-16/CCITT-FALSE. */
static uint16_t add_to_checksum(uint16_t crc, const uint8_t *bytes, size_t count)
{
    while (count--) {
        /* Divides by x^16 + x^12 + x^5 + 1 a byte at a time, with no table. */
        uint8_t x = (uint8_t)(crc >> 8 ^ *bytes++);
        x ^= (uint8_t)(x >> 4);
        crc = (uint16_t)((unsigned)crc << 8 ^ (unsigned)x << 12 ^ (unsigned)x << 5 ^ x);
    }
    return crc;
}

TINYKILN_OUT_OF_LINE static void trace(unsigned step, const uint8_t *bytes, size_t count)
{
    /* For an earlier step this wraps around, to a slot past the end. */
    const unsigned slot = step - (unsigned)request.offset;
    if (slot < TINYKILN_LENGTH(steps.checksums)) {
        steps.checksums[slot] = add_to_checksum(steps.checksums[slot], bytes, count);
    }
    while (step == request.index && count != 0) {
        const uint8_t part = (uint8_t)(count < TINYKILN_MAX_REPLY ? count : TINYKILN_MAX_REPLY);
        reply(TINYKILN_WATCHED_BYTES, bytes, part);
        bytes += part;
        count -= part;
    }
}

/* Gives a step the cycles since the last call, and starts counting again. */
TINYKILN_OUT_OF_LINE static void add_cycles(unsigned step)
{
    const uint32_t cycles = tinykiln_stop_cycles();
    const unsigned slot = step - request.index;
    if (slot < TINYKILN_LENGTH(steps.cycles)) {
        steps.cycles[slot] += cycles;
    }
    tinykiln_start_cycles();
}

void TINYKILN_MODEL_TRACE(unsigned step, const void *bytes, size_t count)
{
    if (TINYKILN_IS(TIMED)) {
        add_cycles(step);
    } else if (TINYKILN_IS(TRACED)) {
        trace(step, (const uint8_t *)bytes, count);
    }
}

static void clear_steps(void)
{
#ifdef TINYKILN_MODEL_PUSH
    /* One table covers an invoke and all the pushes that led up to it. */
    if (pushed) {
        return;
    }
#endif
    /* Cycles start from zero, and each checksum from all ones. */
    const uint32_t start = TINYKILN_IS(TIMED) ? 0 : (uint32_t)0xFFFFFFFFul;
    for (size_t i = 0; i < TINYKILN_LENGTH(steps.cycles); i++) {
        steps.cycles[i] = start;
    }
}

#endif

static bool within(size_t size)
{
    return request.offset <= size && request.count <= size - (size_t)request.offset;
}

static bool repeated(void)
{
    return request.number == last.number && request.command != TINYKILN_HELLO;
}

static bool writable(void)
{
#ifdef TINYKILN_MODEL_PUSH
    if (TINYKILN_WRITES_BLOCK) {
        return within(sizeof block);
    }
#endif
    return request.index < TINYKILN_LENGTH(runner_input_bytes) &&
           within(runner_input_bytes[request.index]);
}

static uint8_t *place_to_write(void *arena)
{
#ifdef TINYKILN_MODEL_PUSH
    if (TINYKILN_WRITES_BLOCK) {
        return (uint8_t *)block;
    }
#endif
    return (uint8_t *)TINYKILN_MODEL_INPUT(arena, (int)request.index);
}

/* The header has a CRC of its own, so a chunk can go straight to where it belongs. If it then
 * proves damaged, it is not acknowledged, and the host sends it again. */
static bool receive(void *arena)
{
    tinykiln_frame_begin();
    bool intact = tinykiln_frame_read((uint8_t *)&request, TINYKILN_HEADER_BYTES);
    if (intact && request.command == TINYKILN_WRITE) {
        uint8_t *to = NULL;
        if (greeted && !repeated() && writable()) {
            to = place_to_write(arena) + request.offset;
        }
        intact = tinykiln_frame_read(to, request.count);
    }
    return tinykiln_frame_end() && intact;
}

#ifdef TINYKILN_MODEL_PUSH
/* The host ends a block where an invoke falls due, so the model must take all of it. */
static uint8_t push(void *arena)
{
    if (request.count > TINYKILN_LENGTH(block)) {
        return TINYKILN_REFUSED;
    }
#if TINYKILN_CHECKSUMS > 0
    clear_steps();
#endif
    pushed = true;
    tinykiln_start_cycles();
    const size_t taken = TINYKILN_MODEL_PUSH(arena, block, request.count);
    last.figure = tinykiln_stop_cycles();
    return taken == request.count ? TINYKILN_DONE : TINYKILN_OUT_OF_STEP;
}
#endif

/* For what the model's init or invoke returned. */
static uint8_t status_of(int result)
{
#ifdef TINYKILN_MODEL_STALE_WEIGHTS
    if (result == TINYKILN_MODEL_STALE_WEIGHTS) {
        return TINYKILN_STALE_WEIGHTS;
    }
#endif
    return result == 0 ? TINYKILN_DONE : TINYKILN_MODEL_FAILED;
}

static uint8_t carry_out(void *arena)
{
    switch (request.command) {
#ifdef TINYKILN_MODEL_PUSH
#if TINYKILN_CHECKSUMS > 0
    case TINYKILN_PUSH_TIMED:
    case TINYKILN_PUSH_TRACED:
#endif
    case TINYKILN_PUSH:
        return push(arena);
#endif
    case TINYKILN_INIT:
#ifdef TINYKILN_MODEL_PUSH
        pushed = false;
#endif
        return status_of(TINYKILN_MODEL_INIT(arena));
    case TINYKILN_WRITE:
        return writable() ? TINYKILN_DONE : TINYKILN_REFUSED;
#if TINYKILN_CHECKSUMS > 0
    case TINYKILN_INVOKE_TIMED:
    case TINYKILN_INVOKE_TRACED:
#endif
    case TINYKILN_INVOKE: {
#if TINYKILN_CHECKSUMS > 0
        clear_steps();
#endif
#ifdef TINYKILN_MODEL_PUSH
        if (pushed && !TINYKILN_MODEL_READY(arena)) {
            return TINYKILN_OUT_OF_STEP;
        }
        pushed = false;
#endif
        tinykiln_start_cycles();
        const int result = TINYKILN_MODEL_INVOKE(arena);
        last.figure = tinykiln_stop_cycles();
        return status_of(result);
    }
    case TINYKILN_READ_STACK:
        last.figure = tinykiln_stack_peak();
        return TINYKILN_DONE;
    default:
        return TINYKILN_REFUSED;
    }
}

static void send_part(const void *bytes, size_t size)
{
    if (request.count <= TINYKILN_MAX_REPLY && within(size)) {
        const uint8_t *const part = (const uint8_t *)bytes + request.offset;
        reply(TINYKILN_DONE, part, (uint8_t)request.count);
    } else {
        reply(TINYKILN_REFUSED, NULL, 0);
    }
}

static void answer(void *arena)
{
    if (request.command == TINYKILN_HELLO) {
        greeted = true;
        reply(TINYKILN_DONE, runner_identity, sizeof runner_identity);
    } else if (!greeted) {
        reply(TINYKILN_RESTARTED, NULL, 0);
    } else if (request.command == TINYKILN_READ &&
               request.index < TINYKILN_LENGTH(runner_output_bytes)) {
        const void *const output = TINYKILN_MODEL_OUTPUT(arena, (int)request.index);
        send_part(output, runner_output_bytes[request.index]);
#if TINYKILN_CHECKSUMS > 0
    } else if (request.command == TINYKILN_READ_STEPS) {
        send_part(&steps, sizeof steps);
#endif
    } else {
        if (!repeated()) {
            last.status = carry_out(arena);
        }
        reply(last.status, &last.figure, sizeof last.figure);
    }
    last.number = request.number;
}

void tinykiln_serve(void *arena)
{
    if (receive(arena)) {
        answer(arena);
    }
    /* The firmware may now invoke the model for itself, which must not be traced. */
    request.command = TINYKILN_HELLO;
}

void tinykiln_report_fault(uint32_t address)
{
    for (;;) {
        tinykiln_frame_send(0, TINYKILN_FAULT, &address, sizeof address);
        while (tinykiln_get_byte() != 0) {
        }
    }
}
