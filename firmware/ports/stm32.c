/* The pins and UART of every STM32. The UART is polled: DMA would bypass the data cache.
 *
 * Registers, limits and pins were checked against ST's STM32_open_pin_data (alternate functions);
 * each family's _ll_utils.c (PLL limits, wait states); OpenOCD's stm32f2x.c, stm32h7x.c and
 * stm32l4x.c (sectors).
 */
#include "ports/stm32.h"

#define USART(offset) REGISTER(BOARD_UART + (offset))
#define USART_CR1_RE BIT(2)
#define USART_CR1_TE BIT(3)
#define USART_CR1_RXNEIE BIT(5)
#define USART_ISR_RXNE BIT(5)
#define USART_ISR_TXE BIT(7)

#if BOARD_STM32F4
/* The older design, where reading the status and then the data also clears an overrun. */
#define USART_ISR USART(0x00)
#define USART_RDR USART(0x04)
#define USART_TDR USART(0x04)
#define USART_BRR USART(0x08)
#define USART_CR1 USART(0x0C)
#define USART_CR1_UE BIT(13)
#define USART_CR3 USART(0x14)
#define USART_CR3_OVRDIS 0
#else
#define USART_CR1 USART(0x00)
#define USART_CR1_UE BIT(0)
#define USART_CR3 USART(0x08)
#define USART_CR3_OVRDIS BIT(12)
#define USART_BRR USART(0x0C)
#define USART_ISR USART(0x1C)
#define USART_RDR USART(0x24)
#define USART_TDR USART(0x28)
#endif

static void start_uart(uint32_t divisor)
{
    give_pin(BOARD_TX_PORT, BOARD_TX_PIN, BOARD_TX_FUNCTION, GPIO_PULL_UP);
    give_pin(BOARD_RX_PORT, BOARD_RX_PIN, BOARD_RX_FUNCTION, GPIO_PULL_UP);
    enable_clock(&REGISTER(BOARD_UART_ENABLE), BIT(BOARD_UART_ENABLE_BIT));
    USART_CR1 = 0;
    USART_BRR = divisor;
    /* Bytes that arrive during an invoke are lost, and must not stop reception for good. */
    USART_CR3 = USART_CR3_OVRDIS;
    USART_CR1 = USART_CR1_UE | USART_CR1_RE | USART_CR1_TE | USART_CR1_RXNEIE;
}

void tinykiln_wait_or_report(volatile uint32_t *flags, uint32_t flag, uint32_t fault)
{
    /* A poll takes at least four cycles, so this is longer than the 100 ms that ST allows HSE. */
    for (uint32_t polls = 0; polls < BOARD_HSI_HZ / 32; polls++) {
        if (*flags & flag) {
            return;
        }
    }
    start_uart(BOARD_HSI_UART_DIVISOR);
    tinykiln_report_fault(fault);
}

void tinykiln_port_start(void)
{
    tinykiln_start_chip();
    start_uart(BOARD_UART_DIVISOR);
}

uint8_t tinykiln_get_byte(void)
{
    while (!(USART_ISR & USART_ISR_RXNE)) {
        sleep_until(BOARD_UART_IRQ);
    }
    return (uint8_t)USART_RDR;
}

void tinykiln_put_byte(uint8_t byte)
{
    wait_for(&USART_ISR, USART_ISR_TXE);
    USART_TDR = byte;
}
