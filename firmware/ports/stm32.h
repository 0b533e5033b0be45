/* What the STM32 families have in common. Registers are named as in ST's headers. */
#ifndef TINYKILN_STM32_H
#define TINYKILN_STM32_H

#include "cortex_m/cortex_m.h"
#include "port.h"

#define RCC(offset) REGISTER(BOARD_RCC + (offset))
#define RCC_CR RCC(0x00)
#define RCC_CR_HSEON BIT(16)
#define RCC_CR_HSERDY BIT(17)
#define RCC_CR_HSEBYP BIT(18)
#define RCC_CR_PLLON BIT(24)
#define RCC_CR_PLLRDY BIT(25)
#define RCC_CFGR REGISTER(BOARD_RCC_CFGR)
#define FLASH_ACR REGISTER(BOARD_FLASH_ACR)

#define GPIO(port, offset) REGISTER(BOARD_GPIO + 0x400u * (port) + (offset))
#define GPIO_MODER(port) GPIO(port, 0x00)
#define GPIO_OSPEEDR(port) GPIO(port, 0x08)
#define GPIO_PUPDR(port) GPIO(port, 0x0C)
#define GPIO_AFR(port, pin) GPIO(port, 0x20 + (pin) / 8 * 4)
#define GPIO_NO_PULL 0
#define GPIO_PULL_UP 1

/* Each family's own: power, clocks and caches. */
void tinykiln_start_chip(void);

/* What is reported in place of a fault's address when a part does not start. */
#define FAULT_EXTERNAL_CLOCK 0xFFFFFF01u
#define FAULT_PLL 0xFFFFFF02u
#define FAULT_VOLTAGE 0xFFFFFF03u
#define FAULT_EXTERNAL_FLASH 0xFFFFFF04u

/* Waits for a flag while the core still runs from HSI, with no bus divided. If the flag does not
 * come, this never returns, and answers every request with `fault`. */
void tinykiln_wait_or_report(volatile uint32_t *flags, uint32_t flag, uint32_t fault);

/* A peripheral wakes a few bus cycles after its clock; reading back takes that long. */
static inline void enable_clock(volatile uint32_t *enables, uint32_t bits)
{
    *enables |= bits;
    (void)*enables;
}

/* Connects a pin to the peripheral that has this alternate function on it. */
static inline void give_pin(uint32_t port, uint32_t pin, uint32_t function, uint32_t pull)
{
    enable_clock(&REGISTER(BOARD_GPIO_ENABLE), BIT(port));
    set_field(&GPIO_AFR(port, pin), 0xF, pin % 8 * 4, function);
    set_field(&GPIO_PUPDR(port), 0x3, pin * 2, pull);
    set_field(&GPIO_MODER(port), 0x3, pin * 2, 2); /* alternate function */
}

/* The field that asks for a source has `width` bits, as has the next, which confirms it. */
static inline void switch_clock(uint32_t width, uint32_t source)
{
    set_field(&RCC_CFGR, BIT(width) - 1, 0, source);
    wait_until(&RCC_CFGR, (BIT(width) - 1) << width, source << width);
}

/* A bootloader may have left the PLL running, and it can be set only while it is stopped. */
static inline void return_to_hsi(uint32_t hsi_on, uint32_t hsi_ready, uint32_t switch_width,
                                 uint32_t hsi_source)
{
    RCC_CR |= hsi_on;
    wait_for(&RCC_CR, hsi_ready);
    switch_clock(switch_width, hsi_source);
    RCC_CR &= ~RCC_CR_PLLON;
    wait_until(&RCC_CR, RCC_CR_PLLRDY, 0);
}

static inline void start_hse(void)
{
    if (BOARD_HSE && !(RCC_CR & RCC_CR_HSERDY)) {
        if (BOARD_HSE_BYPASS) {
            RCC_CR |= RCC_CR_HSEBYP;
        }
        RCC_CR |= RCC_CR_HSEON;
        tinykiln_wait_or_report(&RCC_CR, RCC_CR_HSERDY, FAULT_EXTERNAL_CLOCK);
    }
}

static inline void wait_for_pll(void)
{
    tinykiln_wait_or_report(&RCC_CR, RCC_CR_PLLRDY, FAULT_PLL);
}

/* They must be in force before the clock rises. */
static inline void set_wait_states(void)
{
    set_field(&FLASH_ACR, 0xF, 0, BOARD_WAIT_STATES);
    wait_until(&FLASH_ACR, 0xF, BOARD_WAIT_STATES);
}

#endif
