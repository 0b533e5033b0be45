/* FE310, running in place from SPI flash. Registers are named as in SiFive's headers.
 *
 * Registers, limits and pins were checked against SiFive's Freedom E SDK (init.c, prci.h, uart.h,
 * plic.h, the Rev B's core.dts); Zephyr's fe300/clock.c and hifive1_revb.dts; OpenOCD's spi.c and
 * fespi.c. The SDK divides the flash's clock by 18, and we by 8.
 */
#include "port.h"
#include "registers.h"

#define CLINT_MTIME REGISTER(0x0200BFF8)

#define PLIC_PRIORITY(irq) REGISTER(0x0C000000u + 4 * (irq))
#define PLIC_ENABLE(word) REGISTER(0x0C002000u + 4 * (word))
#define PLIC_THRESHOLD REGISTER(0x0C200000)
#define PLIC_CLAIM REGISTER(0x0C200004)
#define MIE_EXTERNAL BIT(11)

#define PRCI_HFROSCCFG REGISTER(0x10008000)
#define PRCI_HFXOSCCFG REGISTER(0x10008004)
#define OSC_EN BIT(30)
#define OSC_RDY BIT(31)
#define PRCI_PLLCFG REGISTER(0x10008008)
#define PLL_SEL BIT(16)
#define PLL_REFSEL BIT(17)
#define PLL_BYPASS BIT(18)
#define PLL_LOCK BIT(31)
#define PRCI_PLLDIV REGISTER(0x1000800C)
#define PLL_FINAL_DIV_BY_1 BIT(8)

#define GPIO_IOF_EN REGISTER(0x10012038)
#define GPIO_IOF_SEL REGISTER(0x1001203C)
#define QSPI0_SCKDIV REGISTER(0x10014000)

#define UART(offset) REGISTER(BOARD_UART + (offset))
#define UART_TXFIFO UART(0x00)
#define UART_TXFULL BIT(31)
#define UART_RXFIFO UART(0x04)
#define UART_RXEMPTY BIT(31)
#define UART_TXCTRL UART(0x08)
#define UART_RXCTRL UART(0x0C)
#define UART_IE UART(0x10)
#define UART_IE_RXWM BIT(1)
#define UART_DIV UART(0x18)

static void start_clocks(void)
{
    /* The ring oscillator runs the core while the PLL changes. */
    PRCI_HFROSCCFG |= OSC_EN;
    wait_for(&PRCI_HFROSCCFG, OSC_RDY);
    PRCI_PLLCFG &= ~PLL_SEL;
    PRCI_HFXOSCCFG |= OSC_EN;
    wait_for(&PRCI_HFXOSCCFG, OSC_RDY);

    /* The flash gets an eighth of the core's clock, so 40 MHz at most. */
    QSPI0_SCKDIV = 3;
    PRCI_PLLDIV = PLL_FINAL_DIV_BY_1;
    PRCI_PLLCFG = BOARD_PLL | PLL_REFSEL | PLL_BYPASS;
    if (!(BOARD_PLL & PLL_BYPASS)) {
        PRCI_PLLCFG &= ~PLL_BYPASS;
        /* The lock flag means nothing for 100 us, which is four whole ticks of 32,768 Hz. */
        const uint32_t started = CLINT_MTIME;
        while (CLINT_MTIME - started <= 4) {
        }
        wait_for(&PRCI_PLLCFG, PLL_LOCK);
    }
    PRCI_PLLCFG |= PLL_SEL;
}

void tinykiln_port_start(void)
{
    start_clocks();

    UART_DIV = BOARD_UART_DIVISOR;
    UART_TXCTRL = 1;
    UART_RXCTRL = 1;
    UART_IE = UART_IE_RXWM;
    GPIO_IOF_SEL &= ~BOARD_UART_PINS;
    GPIO_IOF_EN |= BOARD_UART_PINS;

    /* Interrupts stay off as a whole, so this one only ends a sleep. */
    PLIC_PRIORITY(BOARD_UART_IRQ) = 1;
    PLIC_ENABLE(0) = BIT(BOARD_UART_IRQ);
    PLIC_ENABLE(1) = 0;
    PLIC_THRESHOLD = 0;
    __asm__ volatile("csrw mie, %0" : : "r"(MIE_EXTERNAL));
}

uint8_t tinykiln_get_byte(void)
{
    uint32_t word;
    while ((word = UART_RXFIFO) & UART_RXEMPTY) {
        __asm__ volatile("wfi");
        /* Reading claims the interrupt, and writing it back lets it come again. */
        const uint32_t irq = PLIC_CLAIM;
        if (irq != 0) {
            PLIC_CLAIM = irq;
        }
    }
    return (uint8_t)word;
}

void tinykiln_put_byte(uint8_t byte)
{
    wait_until(&UART_TXFIFO, UART_TXFULL, 0);
    UART_TXFIFO = byte;
}
