/* Power, clocks and caches of the STM32L4R and STM32L4S. Nothing here depends on whether the flash
 * is in one bank or two, and the option bytes are never written.
 *
 * Registers, limits and pins were checked against ST's stm32l4r5xx.h, stm32l4xx_hal_pwr_ex.c
 * (boost), stm32l4xx_hal_rcc.c (the step to over 80 MHz) and stm32l4xx_hal_uart.c (the LPUART's
 * divisor); Zephyr's nucleo_l4r5zi.dts. Zephyr runs at 80 MHz. Renode has no STM32L4, so its clock
 * and power registers there are our own stand-ins.
 */
#include "ports/stm32.h"

#define RCC_CR_HSION BIT(8)
#define RCC_CR_HSIRDY BIT(10)
#define RCC_CFGR_SW_WIDTH 2
#define RCC_CFGR_SW_HSI 1
#define RCC_CFGR_SW_PLL 3
#define RCC_CFGR_HPRE_DIV2 0x80u
#define RCC_PLLCFGR RCC(0x0C)
#define RCC_PLLCFGR_HSI 2
#define RCC_PLLCFGR_HSE 3
#define RCC_PLLCFGR_PLLREN BIT(24)
#define RCC_APB1ENR1 RCC(0x58)
#define RCC_APB1ENR1_PWREN BIT(28)

#define PWR(offset) REGISTER(0x40007000u + (offset))
#define PWR_CR1 PWR(0x00)
#define PWR_CR1_VOS_SHIFT 9
#define PWR_CR1_VOS_RANGE1 1
#define PWR_CR2 PWR(0x04)
#define PWR_CR2_IOSV BIT(9)
#define PWR_SR2 PWR(0x14)
#define PWR_SR2_VOSF BIT(10)
#define PWR_CR5 PWR(0x80)
#define PWR_CR5_R1MODE BIT(8)

#define FLASH_ACR_PRFTEN BIT(8)
#define FLASH_ACR_ICEN BIT(9)
#define FLASH_ACR_DCEN BIT(10)

#define DBGMCU_CR REGISTER(0xE0042004)
#define DBGMCU_CR_DBG_SLEEP BIT(0)

#define PORT_G 6

void tinykiln_start_chip(void)
{
    /* A bootloader may have left the lower voltage range, in which HSI would need wait states. */
    enable_clock(&RCC_APB1ENR1, RCC_APB1ENR1_PWREN);
    set_field(&PWR_CR1, 0x3, PWR_CR1_VOS_SHIFT, PWR_CR1_VOS_RANGE1);
    wait_until(&PWR_SR2, PWR_SR2_VOSF, 0);

    /* Port G has a supply of its own, VDDIO2, and is cut off until that is said to be valid. */
    if (BOARD_TX_PORT == PORT_G || BOARD_RX_PORT == PORT_G) {
        PWR_CR2 |= PWR_CR2_IOSV;
    }

    /* A bootloader's clock may be over 80 MHz, from which the way down is in two steps too. */
    RCC_CFGR |= RCC_CFGR_HPRE_DIV2;
    return_to_hsi(RCC_CR_HSION, RCC_CR_HSIRDY, RCC_CFGR_SW_WIDTH, RCC_CFGR_SW_HSI);
    RCC_CFGR = RCC_CFGR_SW_HSI; /* no bus divides the clock */
    if (BOARD_BOOST) {
        PWR_CR5 &= ~PWR_CR5_R1MODE;
    }
    start_hse();
    RCC_PLLCFGR = (BOARD_PLL_P / 2 - 1u) << 25 | RCC_PLLCFGR_PLLREN | BOARD_PLL_N << 8
        | (BOARD_PLL_M - 1) << 4 | (BOARD_HSE ? RCC_PLLCFGR_HSE : RCC_PLLCFGR_HSI);
    RCC_CR |= RCC_CR_PLLON;

    FLASH_ACR |= FLASH_ACR_PRFTEN | FLASH_ACR_ICEN | FLASH_ACR_DCEN;
    set_wait_states();
    wait_for_pll();

    /* One step up to more than 80 MHz would make the voltage dip, so the core first runs at half
     * of its clock for at least a microsecond. That is 60 cycles, and a read takes two or more. */
    RCC_CFGR |= RCC_CFGR_HPRE_DIV2;
    switch_clock(RCC_CFGR_SW_WIDTH, RCC_CFGR_SW_PLL);
    for (uint32_t reads = 0; reads < 60; reads++) {
        (void)RCC_CFGR;
    }
    RCC_CFGR = RCC_CFGR_SW_PLL;

    /* A probe can reach a sleeping core only if its clock is left running. */
    DBGMCU_CR |= DBGMCU_CR_DBG_SLEEP;
}
