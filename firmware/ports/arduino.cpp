/* The runner as a sketch, for any Arduino core. The BOARD_ macros are defined ahead of this. */
#include <Arduino.h>

#include "../runner/runner.h"

#if defined(ARDUINO_ARCH_ESP32) || defined(ARDUINO_ARCH_ESP8266)
#define TK_ESPRESSIF 1
#else
#define TK_ESPRESSIF 0
#endif

extern "C" {
/* tinykiln finds the RAM that the arena is in by this name. */
alignas(BOARD_ARENA_ALIGNMENT) __attribute__((used)) uint8_t tinykiln_arena[BOARD_ARENA_BYTES];

void tinykiln_yield(void);
}

/* Time. */

#if BOARD_HAS_COUNTER && (TK_ESPRESSIF || defined(__arm__))

#if TK_ESPRESSIF
static void start_counter(void) {}
static uint32_t read_counter(void) { return ESP.getCycleCount(); }
#else
#define TK_REGISTER(address) (*(volatile uint32_t *)(address))

/* The count is never cleared, since some cores take micros() and their delays from it. */
static void start_counter(void)
{
    TK_REGISTER(0xE000EDFC) |= 1ul << 24; /* DEMCR.TRCENA */
    TK_REGISTER(0xE0001FB0) = 0xC5ACCE55; /* DWT_LAR, which unlocks a Cortex-M7's unit */
    TK_REGISTER(0xE0001000) |= 1;         /* DWT_CTRL.CYCCNTENA */
}

static uint32_t read_counter(void) { return TK_REGISTER(0xE0001004); }
#endif

/* A tenth of a second. The shortest watchdog, an ESP8266's, allows about three seconds. */
static const uint32_t cycles_between_yields = (uint32_t)BOARD_KILOHERTZ * 100;
static uint32_t started_at, started_at_millis, yielded_at;

void tinykiln_yield(void)
{
    const uint32_t before = read_counter();
    if (before - yielded_at < cycles_between_yields) {
        return;
    }
#if TK_ESPRESSIF
    /* An ESP32's watchdog is fed by its idle task, which yield() would not let run. */
    delay(1);
#else
    yield();
#endif
    yielded_at = read_counter();
    started_at += yielded_at - before;
}

void tinykiln_start_cycles(void)
{
    start_counter();
    started_at_millis = millis();
    started_at = read_counter();
}

/* A count that may have wrapped is given as 0, which means that it is not known. */
uint32_t tinykiln_stop_cycles(void)
{
    const uint32_t cycles = read_counter() - started_at;
    return millis() - started_at_millis + 1 < 0xFFFFFFFFul / BOARD_KILOHERTZ ? cycles : 0;
}

#else

static uint32_t started_at;

void tinykiln_yield(void) { yield(); }

void tinykiln_start_cycles(void) { started_at = micros(); }

/* A count that would not fit is given as 0, which means that it is not known. */
uint32_t tinykiln_stop_cycles(void)
{
    const uint32_t elapsed = micros() - started_at;
    if (elapsed > 0xFFFFFFFFul / ((BOARD_KILOHERTZ + 999) / 1000)) {
        return 0;
    }
    return elapsed * (BOARD_KILOHERTZ / 1000) + elapsed / 1000 * (BOARD_KILOHERTZ % 1000);
}

#endif

/* The serial port. */

/* Some boards have both a UART behind a bridge and a USB port of their own, and the host may be on
 * either. The runner answers on the one where a frame last began. */
#if defined(ARDUINO_ARCH_ESP32) && ARDUINO_USB_CDC_ON_BOOT
#define TK_SECOND_PORT Serial0
#elif (defined(ARDUINO_ARCH_SAMD) || defined(ARDUINO_ARCH_SAM)) && defined(SERIAL_PORT_USBVIRTUAL)
#define TK_SECOND_PORT SERIAL_PORT_USBVIRTUAL
#endif

#ifdef TK_SECOND_PORT
static Stream *host_port = &Serial;
static Stream *idle_port = &TK_SECOND_PORT;
#define TK_HOST (*host_port)
#else
#define TK_HOST Serial
#endif

template <typename Port> static void start_port(Port &port)
{
#if TK_ESPRESSIF
    /* Their USB drivers drop what does not fit, and by default have room for 256 bytes. */
    port.setRxBufferSize(2048);
#endif
    port.begin(BOARD_BAUD);
}

uint8_t tinykiln_get_byte(void)
{
    while (TK_HOST.available() <= 0) {
#ifdef TK_SECOND_PORT
        if (idle_port != host_port && idle_port->available() > 0 && idle_port->read() == 0) {
            Stream *const former = host_port;
            host_port = idle_port;
            idle_port = former;
            return 0;
        }
#endif
        tinykiln_yield();
    }
    return (uint8_t)TK_HOST.read();
}

void tinykiln_put_byte(uint8_t byte)
{
#ifdef __AVR__
    TK_HOST.write(byte);
#else
    /* Some USB drivers send a packet for each write. This is shorter than a full packet, which the
     * host would hold back until more came. Others send nothing until they are flushed. */
    static uint8_t packet[60];
    static uint8_t count;
    static uint8_t previous;
    const bool ends_frame = byte == 0 && previous != 0;
    previous = byte;
    packet[count++] = byte;
    if (ends_frame || count == sizeof packet) {
        TK_HOST.write(packet, count);
        count = 0;
    }
    if (ends_frame) {
        TK_HOST.flush();
    }
#endif
}

/* The stack. */

static const uint8_t paint = 0xA5;

#ifdef __AVR__
/* Nothing here uses the heap, so the stack has all from there to the end of RAM. */
extern uint8_t __heap_start;
#define TK_STACK_TOP ((uintptr_t)RAMEND + 1)
#define TK_STACK_BOTTOM ((uintptr_t)&__heap_start)
#else
/* Cores do not say where their stacks end, so this is as far below setup() as the gate allowed. */
static uintptr_t stack_top;
#define TK_STACK_TOP stack_top
#ifdef MBED_CONF_RTOS_MAIN_THREAD_STACK_SIZE
#define TK_STACK_BOTTOM \
    (stack_top - (MBED_CONF_RTOS_MAIN_THREAD_STACK_SIZE - BOARD_THREAD_ENTRY_BYTES))
#else
#define TK_STACK_BOTTOM (stack_top - BOARD_PAINTED_BYTES)
#endif
#endif

#ifdef ARDUINO_ARCH_ESP32
/* This replaces the core's own, which gives its loop task 8 KiB. */
size_t getArduinoLoopTaskStackSize(void) { return BOARD_THREAD_STACK_BYTES; }
#endif

__attribute__((noinline)) static void paint_stack(void)
{
    /* The margin spares this function's own frame, and the registers that Xtensa saves below it. */
    const uintptr_t end = (uintptr_t)__builtin_frame_address(0) - 16 * sizeof(void *);
    for (uintptr_t at = TK_STACK_BOTTOM; at < end; at++) {
        *(volatile uint8_t *)at = paint;
    }
}

uint32_t tinykiln_stack_peak(void)
{
    uintptr_t at = TK_STACK_BOTTOM;
    while (at < TK_STACK_TOP && *(volatile const uint8_t *)at == paint) {
        at++;
    }
    return TK_STACK_TOP - at;
}

void setup()
{
    start_port(Serial);
#ifdef TK_SECOND_PORT
    if (idle_port != host_port) {
        start_port(TK_SECOND_PORT);
    }
#endif
#if BOARD_HAS_COUNTER
    tinykiln_start_cycles();
#endif
#ifndef __AVR__
    stack_top = (uintptr_t)__builtin_frame_address(0);
#endif
    paint_stack();
}

void loop() { tinykiln_serve(tinykiln_arena); }
