/* Power, clocks and caches of the STM32F4 and STM32F7.
 *
 * The STM32F7 was checked against ST's stm32f746xx.h and stm32f767xx.h; Zephyr's
 * stm32f746g_disco.dts and nucleo_f767zi.dts.
 *
 * The STM32F4 was checked against ST's stm32f446xx.h and the Nucleo's Templates_LL; Zephyr's
 * nucleo_f446re.dts. They run at 100 and 96 MHz. Ours enters over-drive as the F7 does, for 180.
 */
#include "cortex_m/m7.h"
#include "ports/stm32.h"

#define RCC_CR_HSION BIT(0)
#define RCC_CR_HSIRDY BIT(1)
#define RCC_PLLCFGR RCC(0x04)
#define RCC_PLLCFGR_FIELDS 0x0F437FFFu
#define RCC_CFGR_SW_WIDTH 2
#define RCC_CFGR_SW_HSI 0
#define RCC_CFGR_SW_PLL 2
#define RCC_CFGR_PPRE1_DIV4 0x1400u
#define RCC_CFGR_PPRE2_DIV2 0x8000u
#define RCC_APB1ENR RCC(0x40)
#define RCC_APB1ENR_PWREN BIT(28)

#define PWR_CR1 REGISTER(0x40007000)
#define PWR_CR1_VOS_SCALE1 (3u << 14)
#define PWR_CR1_ODEN BIT(16)
#define PWR_CR1_ODSWEN BIT(17)
#define PWR_CSR1 REGISTER(0x40007004)
#define PWR_CSR1_ODRDY BIT(16)
#define PWR_CSR1_ODSWRDY BIT(17)

#define FLASH_ACR_PRFTEN BIT(8)
#define FLASH_ACR_ICEN BIT(9)
#define FLASH_ACR_DCEN BIT(10)

#define DBGMCU_CR REGISTER(0xE0042004)
#define DBGMCU_CR_DBG_SLEEP BIT(0)

void tinykiln_start_chip(void)
{
#if BOARD_STM32F4
    FLASH_ACR |= FLASH_ACR_PRFTEN | FLASH_ACR_ICEN | FLASH_ACR_DCEN;
#else
    /* The F7's flash accelerator serves only the ITCM bus. We fetch through these instead. */
    fence_external_memory();
    enable_caches();
#endif
    return_to_hsi(RCC_CR_HSION, RCC_CR_HSIRDY, RCC_CFGR_SW_WIDTH, RCC_CFGR_SW_HSI);
    RCC_CFGR = RCC_CFGR_SW_HSI; /* no bus divides the clock */

    /* The voltage scale can be changed only while the PLL is off. */
    enable_clock(&RCC_APB1ENR, RCC_APB1ENR_PWREN);
    PWR_CR1 |= PWR_CR1_VOS_SCALE1;

    start_hse();
    set_field(&RCC_PLLCFGR, RCC_PLLCFGR_FIELDS, 0,
              BOARD_PLL_Q << 24 | BOARD_HSE << 22 | (BOARD_PLL_P / 2 - 1) << 16 | BOARD_PLL_N << 6
                  | BOARD_PLL_M);
    RCC_CR |= RCC_CR_PLLON;

    /* Over-drive must be entered before the switch, with no other peripheral clocked. */
    if (BOARD_OVER_DRIVE) {
        PWR_CR1 |= PWR_CR1_ODEN;
        tinykiln_wait_or_report(&PWR_CSR1, PWR_CSR1_ODRDY, FAULT_VOLTAGE);
        PWR_CR1 |= PWR_CR1_ODSWEN;
        tinykiln_wait_or_report(&PWR_CSR1, PWR_CSR1_ODSWRDY, FAULT_VOLTAGE);
    }

    wait_for_pll();
    set_wait_states();
    RCC_CFGR = RCC_CFGR_PPRE1_DIV4 | RCC_CFGR_PPRE2_DIV2;
    switch_clock(RCC_CFGR_SW_WIDTH, RCC_CFGR_SW_PLL);

    /* A probe can reach a sleeping core only if its clock is left running. */
    DBGMCU_CR |= DBGMCU_CR_DBG_SLEEP;
}
