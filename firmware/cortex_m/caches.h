/* The caches of a Cortex-M7 or M55. */
#ifndef TINYKILN_CACHES_H
#define TINYKILN_CACHES_H

#include "cortex_m/cortex_m.h"

#define SCB_CCR REGISTER(0xE000ED14)
#define SCB_CCR_DC BIT(16)
#define SCB_CCR_IC BIT(17)
#define SCB_CCSIDR REGISTER(0xE000ED80)
#define SCB_CSSELR REGISTER(0xE000ED84)
#define SCB_ICIALLU REGISTER(0xE000EF50)
#define SCB_DCISW REGISTER(0xE000EF60)

/* Caches hold noise after a reset, so each is invalidated first. Nothing here uses DMA. */
static inline void enable_caches(void)
{
    SCB_ICIALLU = 0;
    SCB_CSSELR = 0;
    barrier();
    if (!(SCB_CCR & SCB_CCR_DC)) {
        const uint32_t geometry = SCB_CCSIDR;
        const uint32_t last_set = geometry >> 13 & 0x7FFF;
        const uint32_t last_way = geometry >> 3 & 0x3FF;
        for (uint32_t set = 0; set <= last_set; set++) {
            for (uint32_t way = 0; way <= last_way; way++) {
                /* Either core's data cache has four ways, and lines of 32 bytes. */
                SCB_DCISW = way << 30 | set << 5;
            }
        }
    }
    barrier();
    SCB_CCR |= SCB_CCR_IC | SCB_CCR_DC;
    barrier();
}

#endif
