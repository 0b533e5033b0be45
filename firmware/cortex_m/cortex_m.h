/* What every Cortex-M port shares. ARMv6-M to Armv8.1-M have these at the same addresses. */
#ifndef TINYKILN_CORTEX_M_H
#define TINYKILN_CORTEX_M_H

#include "registers.h"

#define SYST_CSR REGISTER(0xE000E010)
#define NVIC_ISER(irq) REGISTER(0xE000E100u + (irq) / 32 * 4)
#define NVIC_ICER(irq) REGISTER(0xE000E180u + (irq) / 32 * 4)
#define NVIC_ICPR(irq) REGISTER(0xE000E280u + (irq) / 32 * 4)

static inline void barrier(void)
{
    __asm__ volatile("dsb\n\tisb" ::: "memory");
}

/* Returns once `irq` is raised, at once if it already is. A masked interrupt still wakes the
 * core, and no handler runs. Nothing wakes a fault handler, so that does not sleep. */
static inline void sleep_until(uint32_t irq)
{
    uint32_t exception;
    __asm__ volatile("mrs %0, ipsr" : "=r"(exception));
    if (exception == 0) {
        __asm__ volatile("cpsid i" ::: "memory");
        NVIC_ISER(irq) = BIT(irq % 32);
        /* While a debugger keeps its clocks running, an STM32 can corrupt the instructions that
         * it fetched before it slept. The ISB, which must come at once, fetches them again. */
        __asm__ volatile("dsb\n\twfi\n\tisb" ::: "memory");
        NVIC_ICER(irq) = BIT(irq % 32);
        NVIC_ICPR(irq) = BIT(irq % 32);
        barrier();
        __asm__ volatile("cpsie i" ::: "memory");
    }
}

#endif
