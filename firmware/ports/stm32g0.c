/* Clocks of the STM32G0. It resets into the higher voltage range, which allows all of them.
 *
 * Registers, limits and pins were checked against ST's stm32g071xx.h and stm32g0xx_ll_rcc.h;
 * Zephyr's nucleo_g071rb.dts and stm32g071Xb.dtsi. The PLL is fed 8 MHz, as ST's limits ask, and
 * not 16.
 */
#include "ports/stm32.h"

#define RCC_CR_HSION BIT(8)
#define RCC_CR_HSIRDY BIT(10)
#define RCC_CFGR_SW_WIDTH 3
#define RCC_CFGR_SW_HSI 0
#define RCC_CFGR_SW_PLL 2
#define RCC_PLLCFGR RCC(0x0C)
#define RCC_PLLCFGR_HSI 2
#define RCC_PLLCFGR_HSE 3
#define RCC_PLLCFGR_PLLREN BIT(28)

#define FLASH_ACR_PRFTEN BIT(8)
#define FLASH_ACR_ICEN BIT(9)

void tinykiln_start_chip(void)
{
    return_to_hsi(RCC_CR_HSION, RCC_CR_HSIRDY, RCC_CFGR_SW_WIDTH, RCC_CFGR_SW_HSI);
    RCC_CFGR = RCC_CFGR_SW_HSI; /* no bus divides the clock */
    start_hse();
    RCC_PLLCFGR = (BOARD_PLL_P - 1u) << 29 | RCC_PLLCFGR_PLLREN | BOARD_PLL_N << 8
        | (BOARD_PLL_M - 1) << 4 | (BOARD_HSE ? RCC_PLLCFGR_HSE : RCC_PLLCFGR_HSI);
    RCC_CR |= RCC_CR_PLLON;

    /* Another bit of this register keeps the debug port open, so it is never written whole. */
    FLASH_ACR |= FLASH_ACR_PRFTEN | FLASH_ACR_ICEN;
    set_wait_states();
    wait_for_pll();
    switch_clock(RCC_CFGR_SW_WIDTH, RCC_CFGR_SW_PLL);
}
