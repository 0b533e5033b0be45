/* ATmega with USART0 and Timer1.
 *
 * Registers, limits and pins were checked against avr-libc's iom328p.h and iom2560.h; Arduino's
 * boards.txt, HardwareSerial.cpp and stk500boot.c.
 */
#include <avr/interrupt.h>
#include <avr/io.h>

#include "port.h"

static volatile uint16_t overflows;

ISR(TIMER1_OVF_vect)
{
    overflows++;
}

void tinykiln_port_start(void)
{
    UCSR0A = _BV(U2X0);
    UBRR0 = BOARD_UART_DIVISOR;
    UCSR0C = _BV(UCSZ01) | _BV(UCSZ00);
    UCSR0B = _BV(RXEN0) | _BV(TXEN0);
    TCCR1A = 0;
    TIMSK1 = _BV(TOIE1);
}

uint8_t tinykiln_get_byte(void)
{
    loop_until_bit_is_set(UCSR0A, RXC0);
    return UDR0;
}

void tinykiln_put_byte(uint8_t byte)
{
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = byte;
}

void tinykiln_start_cycles(void)
{
    overflows = 0;
    TCCR1B = _BV(CS10);
    TCNT1 = 0;
    TIFR1 = _BV(TOV1);
    sei();
}

uint32_t tinykiln_stop_cycles(void)
{
    cli();
    const uint16_t low = TCNT1;
    /* An overflow that is still pending counts if it came before the timer was read. */
    const uint8_t pending = bit_is_set(TIFR1, TOV1) && low < 0x8000;
    TCCR1B = 0;
    return (uint32_t)(overflows + pending) << 16 | low;
}
