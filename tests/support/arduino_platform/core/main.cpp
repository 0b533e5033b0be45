#include "Arduino.h"

/* The host is on the UART, while Serial is the chip's own USB port. */
Stream Serial(false), Serial0(true);
EspClass ESP;

#ifdef __arm__

/* This is only linked. */
#ifdef HAS_MAIN_STACK
extern "C" char _main_stack[4096];
char _main_stack[4096];
unsigned long millis() { return _main_stack[0]; }
#else
unsigned long millis() { return 0; }
#endif
unsigned long micros() { return millis(); }
void yield() {}
int Stream::available() { return has_begun; }
int Stream::read() { return unsent[unsent_count]; }
size_t Stream::write(const uint8_t *, size_t count) { return count; }
void Stream::flush() {}

#else

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* Time passes only as it is read, and so fast that a small model outlasts the watchdog. */
static const uint32_t cycles_per_reading = 240000000 / 8;
static uint64_t cycles, fed_at;

uint32_t EspClass::getCycleCount()
{
    cycles += cycles_per_reading;
    if (cycles - fed_at > 8 * (uint64_t)cycles_per_reading) {
        abort();
    }
    return (uint32_t)cycles;
}

unsigned long millis() { return (unsigned long)(cycles / 240000); }
unsigned long micros() { return (unsigned long)(cycles / 240); }
void delay(unsigned long) { fed_at = cycles; }
void yield() {}

int Stream::available()
{
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    return is_wired && has_begun ? poll(&input, 1, 10) : 0;
}

int Stream::read()
{
    uint8_t byte;
    if (::read(STDIN_FILENO, &byte, 1) != 1) {
        exit(0);
    }
    return byte;
}

/* As with TinyUSB, nothing is sent until it is flushed. */
size_t Stream::write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count && unsent_count < sizeof unsent; i++) {
        unsent[unsent_count++] = bytes[i];
    }
    return count;
}

void Stream::flush()
{
    if (is_wired && ::write(STDOUT_FILENO, unsent, unsent_count) < 0) {
        exit(0);
    }
    unsent_count = 0;
}

#endif

int main()
{
    setup();
    for (;;) {
        loop();
    }
}
