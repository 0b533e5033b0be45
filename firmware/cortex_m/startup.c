/* Reset and faults of a Cortex-M. */
#include "cortex_m/cortex_m.h"
#include "memory.h"

#define SCB_VTOR REGISTER(0xE000ED08)
#define SCB_CPACR REGISTER(0xE000ED88)
#define SCB_CPACR_FPU_FULL_ACCESS (0xFu << 20)

#ifdef __ARM_ARCH_6M__
#define INTERRUPTS 32
#else
#define INTERRUPTS 256
#endif

int main(void);
void reset(void);
void __vector_fault(void);
void __vector_systick(void) __attribute__((weak, alias("__vector_fault")));

/* No interrupt of the chip's is ever taken, so the table ends with the core's own exceptions. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void);
    void (*faults[13])(void);
    void (*systick)(void);
} vectors = {__stack_top, reset, {[0 ... 12] = __vector_fault}, __vector_systick};

void reset(void)
{
    /* A bootloader may have left its own table, timer and interrupts in force. */
    SYST_CSR = 0;
    for (uint32_t irq = 0; irq < INTERRUPTS; irq += 32) {
        NVIC_ICER(irq) = ~0u;
    }
    SCB_VTOR = (uint32_t)&vectors;
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    /* The same bits turn on Helium. */
    SCB_CPACR |= SCB_CPACR_FPU_FULL_ACCESS;
#endif
    barrier();

    const uint32_t *stack;
    __asm__ volatile("cpsie i\n\tmov %0, sp" : "=r"(stack));
    prepare_memory(stack);
    main();
}

/* The core has pushed r0 to r3, r12, lr and then the address at fault. */
__attribute__((naked)) void __vector_fault(void)
{
    __asm__ volatile("ldr r0, [sp, #24]\n\tbl tinykiln_report_fault");
}
