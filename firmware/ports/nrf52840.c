/* nRF52840, with the UART that needs no DMA. Registers are named as in Nordic's headers.
 *
 * Registers, limits and pins were checked against Nordic's nrf52840.h, nrf52840_bitfields.h,
 * nrf52840_xxaa.ld and system_nrf52_approtect.h; Zephyr's nrf52840dk_nrf52840-pinctrl.dtsi. Unlike
 * them, it uses no flow control.
 */
#include "cortex_m/cortex_m.h"
#include "port.h"

#define FICR_REVISION REGISTER(0x10000134)
#define UICR_APPROTECT REGISTER(0x10001208)
#define APPROTECT_DISABLE REGISTER(0x40000558)
#define CLOCK_TASKS_HFCLKSTART REGISTER(0x40000000)
#define CLOCK_EVENTS_HFCLKSTARTED REGISTER(0x40000100)
#define NVMC_ICACHECNF REGISTER(0x4001E540)

#define GPIO(pin, offset) REGISTER(0x50000000u + (pin) / 32 * 0x300 + (offset))
#define GPIO_OUTSET(pin) GPIO(pin, 0x508)
#define GPIO_PIN_CNF(pin) GPIO(pin, 0x700 + (pin) % 32 * 4)
#define GPIO_PIN_CNF_OUTPUT 0x3u
#define GPIO_PIN_CNF_PULLED_UP 0xCu

#define UART(offset) REGISTER(0x40002000u + (offset))
#define UART_IRQ 2
#define UART_TASKS_STARTRX UART(0x000)
#define UART_TASKS_STARTTX UART(0x008)
#define UART_EVENTS_RXDRDY UART(0x108)
#define UART_EVENTS_TXDRDY UART(0x11C)
#define UART_INTENSET UART(0x304)
#define UART_INTENSET_RXDRDY BIT(2)
#define UART_ENABLE UART(0x500)
#define UART_ENABLE_ENABLED 4
#define UART_PSEL_TXD UART(0x50C)
#define UART_PSEL_RXD UART(0x514)
#define UART_RXD UART(0x518)
#define UART_TXD UART(0x51C)
#define UART_BAUDRATE UART(0x524)

void tinykiln_port_start(void)
{
    /* Newer chips lock probes out at each reset, until a mass erase, unless firmware agrees with
     * the UICR that they should not. The UICR is only read. */
    if (FICR_REVISION >= 5) {
        APPROTECT_DISABLE = UICR_APPROTECT;
    }
    NVMC_ICACHECNF = 1;

    /* The internal oscillator is too rough for a UART. */
    CLOCK_EVENTS_HFCLKSTARTED = 0;
    CLOCK_TASKS_HFCLKSTART = 1;
    wait_for(&CLOCK_EVENTS_HFCLKSTARTED, 1);

    GPIO_OUTSET(BOARD_TX_PIN) = BIT(BOARD_TX_PIN % 32);
    GPIO_PIN_CNF(BOARD_TX_PIN) = GPIO_PIN_CNF_OUTPUT;
    GPIO_PIN_CNF(BOARD_RX_PIN) = GPIO_PIN_CNF_PULLED_UP;
    UART_ENABLE = 0;
    UART_PSEL_TXD = BOARD_TX_PIN;
    UART_PSEL_RXD = BOARD_RX_PIN;
    UART_BAUDRATE = BOARD_UART_RATE;
    UART_INTENSET = UART_INTENSET_RXDRDY;
    UART_ENABLE = UART_ENABLE_ENABLED;
    UART_TASKS_STARTRX = 1;
    UART_TASKS_STARTTX = 1;
}

uint8_t tinykiln_get_byte(void)
{
    while (!UART_EVENTS_RXDRDY) {
        sleep_until(UART_IRQ);
    }
    /* Reading raises the event again if more bytes are waiting, so it is cleared first. */
    UART_EVENTS_RXDRDY = 0;
    return (uint8_t)UART_RXD;
}

void tinykiln_put_byte(uint8_t byte)
{
    UART_EVENTS_TXDRDY = 0;
    UART_TXD = byte;
    wait_for(&UART_EVENTS_TXDRDY, 1);
}
