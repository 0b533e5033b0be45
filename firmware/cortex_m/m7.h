/* The caches of a Cortex-M7. */
#ifndef TINYKILN_M7_H
#define TINYKILN_M7_H

#include "cortex_m/cortex_m.h"

#define SCB_CCR REGISTER(0xE000ED14)
#define SCB_CCR_DC BIT(16)
#define SCB_CCR_IC BIT(17)
#define SCB_CCSIDR REGISTER(0xE000ED80)
#define SCB_CSSELR REGISTER(0xE000ED84)
#define SCB_ICIALLU REGISTER(0xE000EF50)
#define SCB_DCISW REGISTER(0xE000EF60)

#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_CTRL_ENABLE BIT(0)
#define MPU_CTRL_PRIVDEFENA BIT(2)
#define MPU_RNR REGISTER(0xE000ED98)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RASR REGISTER(0xE000EDA0)
#define MPU_RASR_ENABLE BIT(0)
#define MPU_RASR_512_MIB (28u << 1)
#define MPU_RASR_XN BIT(28)

/* The M7 reads normal memory speculatively, and hangs if that is external memory which was never
 * set up. This makes 0x60000000 to 0xDFFFFFFF strongly ordered and out of bounds. One region
 * with subregions could do the same, but slows Renode twentyfold. */
static inline void fence_external_memory(void)
{
    for (uint32_t region = 0; region < 4; region++) {
        MPU_RNR = region;
        MPU_RBAR = 0x60000000u + region * 0x20000000u;
        MPU_RASR = MPU_RASR_XN | MPU_RASR_512_MIB | MPU_RASR_ENABLE;
    }
    MPU_CTRL = MPU_CTRL_PRIVDEFENA | MPU_CTRL_ENABLE;
    barrier();
}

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
                /* The M7's data cache has four ways, and lines of 32 bytes. */
                SCB_DCISW = way << 30 | set << 5;
            }
        }
    }
    barrier();
    SCB_CCR |= SCB_CCR_IC | SCB_CCR_DC;
    barrier();
}

#endif
