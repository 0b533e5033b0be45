/* Power, clocks and caches of the STM32H743.
 *
 * Registers, limits and pins were checked against ST's stm32h743xx.h, system_stm32h7xx.c,
 * stm32h7xx_hal_pwr_ex.c and the Nucleo's Templates_LL; Zephyr's nucleo_h743zi.dts, stm32h743.dtsi
 * and soc_m7.c (supply, ECC, the AXI erratum). Zephyr runs at 480 MHz. The template has four wait
 * states where ST's table, which we follow, has two.
 */
#include "cortex_m/m7.h"
#include "memory.h"
#include "ports/stm32.h"

#define RCC_CR_HSION BIT(0)
#define RCC_CR_HSIRDY BIT(2)
#define RCC_CFGR_SW_WIDTH 3
#define RCC_CFGR_SW_HSI 0
#define RCC_CFGR_SW_PLL1 3
#define RCC_D1CFGR RCC(0x18)
#define RCC_D1CFGR_HPRE_DIV2 0x8u
#define RCC_D2CFGR RCC(0x1C)
#define RCC_D3CFGR RCC(0x20)
#define APB_DIV2 0x4u
#define RCC_PLLCKSELR RCC(0x28)
#define RCC_PLLCKSELR_FIELDS 0x3F3u /* DIVM1 and PLLSRC */
#define RCC_PLLCKSELR_HSE 2
#define RCC_PLLCFGR RCC(0x2C)
#define RCC_PLLCFGR_PLL1RGE_2_TO_4_MHZ (1u << 2)
#define RCC_PLLCFGR_DIVP1EN BIT(16)
#define RCC_PLL1DIVR RCC(0x30)
#define RCC_PLL1DIVR_FIELDS 0xFFFFu /* DIVP1 and DIVN1 */
#define RCC_AHB2ENR RCC(0xDC)
#define RCC_AHB2ENR_SRAM1_TO_3 (7u << 29)

#define PWR_CSR1 REGISTER(0x58024804)
#define PWR_CSR1_ACTVOSRDY BIT(13)
#define PWR_CR3 REGISTER(0x5802480C)
#define PWR_CR3_SUPPLY 0x7u
#define PWR_CR3_LDOEN BIT(1)
#define PWR_D3CR REGISTER(0x58024818)
#define PWR_D3CR_VOSRDY BIT(13)
#define PWR_D3CR_VOS_SCALE1 (3u << 14)

#define DBGMCU_IDCODE REGISTER(0x5C001000)
#define DBGMCU_REVISION_B 0x2000u /* X and V come after it */
#define DBGMCU_CR REGISTER(0x5C001004)
#define DBGMCU_CR_DBG_SLEEPD1 BIT(0)
#define AXI_TARG7_FN_MOD REGISTER(0x51008108)

static void raise_voltage(void)
{
    /* The scale cannot change until the supply has been chosen, once after each power-up. */
    set_field(&PWR_CR3, PWR_CR3_SUPPLY, 0, PWR_CR3_LDOEN);
    tinykiln_wait_or_report(&PWR_CSR1, PWR_CSR1_ACTVOSRDY, FAULT_VOLTAGE);
    PWR_D3CR |= PWR_D3CR_VOS_SCALE1;
    tinykiln_wait_or_report(&PWR_D3CR, PWR_D3CR_VOSRDY, FAULT_VOLTAGE);
}

static void start_pll(void)
{
    start_hse();
    set_field(&RCC_PLLCKSELR, RCC_PLLCKSELR_FIELDS, 0,
              BOARD_PLL_M << 4 | BOARD_HSE * RCC_PLLCKSELR_HSE);
    RCC_PLLCFGR = RCC_PLLCFGR_DIVP1EN | RCC_PLLCFGR_PLL1RGE_2_TO_4_MHZ;
    set_field(&RCC_PLL1DIVR, RCC_PLL1DIVR_FIELDS, 0, (BOARD_PLL_P - 1) << 9 | (BOARD_PLL_N - 1));
    RCC_CR |= RCC_CR_PLLON;
    wait_for_pll();
}

void tinykiln_start_chip(void)
{
    /* On revision Y, overlapping reads of AXI SRAM can return wrong data (ES0392, 2.2.9). */
    if (DBGMCU_IDCODE >> 16 < DBGMCU_REVISION_B) {
        AXI_TARG7_FN_MOD = 1;
    }
    return_to_hsi(RCC_CR_HSION, RCC_CR_HSIRDY, RCC_CFGR_SW_WIDTH, RCC_CFGR_SW_HSI);
    /* No bus divides the clock until the PLL runs. */
    RCC_D1CFGR = 0;
    RCC_D2CFGR = 0;
    raise_voltage();
    start_pll();

    /* AXI and the AHBs run at half of the core's clock, and the APBs at half of that. */
    RCC_D1CFGR = APB_DIV2 << 4 | RCC_D1CFGR_HPRE_DIV2;
    RCC_D2CFGR = APB_DIV2 << 8 | APB_DIV2 << 4;
    RCC_D3CFGR = APB_DIV2 << 4;
    wait_for(&RCC_D1CFGR, RCC_D1CFGR_HPRE_DIV2);
    set_wait_states();
    switch_clock(RCC_CFGR_SW_WIDTH, RCC_CFGR_SW_PLL1);

    /* The arena may be in any bank. Their ECC is valid only once whole words were written. */
    enable_clock(&RCC_AHB2ENR, RCC_AHB2ENR_SRAM1_TO_3);
    fill(__arena_start, __arena_end, 0);
    fence_external_memory();
    enable_caches();

    /* A probe can reach a sleeping core only if its clock is left running. */
    DBGMCU_CR |= DBGMCU_CR_DBG_SLEEPD1;
}
