/* Arm's Corstone-300 on an MPS3 (AN547), in the Secure state, with the CMSDK's UART0.
 *
 * Registers, limits and pins were checked against QEMU's mps2-tz.c (memories, clocks, reset
 * address) and cmsdk-apb-uart.c (registers); Zephyr's mps3_corstone300_an547.dts and
 * mps3_common_soc_peripheral.dtsi (Secure addresses, UART0, its clock and interrupt) and its board
 * page (serial ports); Trusted Firmware-M's Corstone-300 page (images.txt). Arm's application note
 * itself was not at hand. Zephyr links at the ITCM's Secure address, and we at 0, where the core
 * starts. QEMU has no caches or cycle counter, so that code has had no effect in any test.
 */
#include "cortex_m/caches.h"
#include "cortex_m/cortex_m.h"
#include "port.h"

#define SCB_CCR_LOB BIT(19)

#define UART(offset) REGISTER(0x59303000u + (offset))
#define UART_RX_IRQ 33
#define UART_DATA UART(0x00)
#define UART_STATE UART(0x04)
#define UART_STATE_TX_FULL BIT(0)
#define UART_STATE_RX_FULL BIT(1)
#define UART_CTRL UART(0x08)
#define UART_CTRL_TX_ENABLE BIT(0)
#define UART_CTRL_RX_ENABLE BIT(1)
#define UART_CTRL_RX_INTERRUPT BIT(3)
#define UART_INTCLEAR UART(0x0C)
#define UART_INTCLEAR_RX BIT(1)
#define UART_BAUDDIV UART(0x10)

void tinykiln_port_start(void)
{
    /* Without the loop cache, every pass of a low-overhead loop pays for a branch. */
    SCB_CCR |= SCB_CCR_LOB;
    enable_caches();

    UART_BAUDDIV = BOARD_UART_DIVISOR;
    UART_CTRL = UART_CTRL_TX_ENABLE | UART_CTRL_RX_ENABLE | UART_CTRL_RX_INTERRUPT;
    /* This drops any stale byte. QEMU also delivers none until the register has been read. */
    (void)UART_DATA;
}

uint8_t tinykiln_get_byte(void)
{
    while (!(UART_STATE & UART_STATE_RX_FULL)) {
        sleep_until(UART_RX_IRQ);
    }
    /* Reading makes room for the next byte, whose interrupt must not be the one that is cleared. */
    UART_INTCLEAR = UART_INTCLEAR_RX;
    return (uint8_t)UART_DATA;
}

void tinykiln_put_byte(uint8_t byte)
{
    wait_until(&UART_STATE, UART_STATE_TX_FULL, 0);
    UART_DATA = byte;
}
