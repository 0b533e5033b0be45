/* What a Cortex-M7 needs at start-up: its caches, and a fence around external memory. */
#ifndef TINYKILN_M7_H
#define TINYKILN_M7_H

#include "cortex_m/caches.h"
#include "cortex_m/cortex_m.h"

#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_CTRL_ENABLE BIT(0)
#define MPU_CTRL_PRIVDEFENA BIT(2)
#define MPU_RNR REGISTER(0xE000ED98)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RASR REGISTER(0xE000EDA0)
#define MPU_RASR_ENABLE BIT(0)
#define MPU_RASR_SIZE(address_bits) (((address_bits) - 1u) << 1)
#define MPU_RASR_512_MIB MPU_RASR_SIZE(29)
#define MPU_RASR_DEVICE BIT(16)
#define MPU_RASR_WRITE_THROUGH BIT(17)
#define MPU_RASR_READ_WRITE (3u << 24)
#define MPU_RASR_READ_ONLY (6u << 24)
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

/* Opens a part of that for data. A region of a higher number takes precedence. */
static inline void open_fence(uint32_t region, uint32_t origin, uint32_t attributes)
{
    barrier();
    MPU_RNR = region;
    MPU_RASR = 0;
    MPU_RBAR = origin;
    MPU_RASR = MPU_RASR_XN | attributes | MPU_RASR_ENABLE;
    barrier();
}

#endif
