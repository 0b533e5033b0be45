/* Maps a Micron N25Q or Winbond W25Q flash chip through the QUADSPI of an STM32F7.
 *
 * Registers and commands are named as in ST's headers, and have the values of its board support
 * for the STM32F746G-DISCO. Nothing here changes what the chip keeps without power.
 *
 * The driver has the commands, dummy cycles, timing and 108 MHz clock of ST's
 * stm32746g_discovery_qspi.c, n25q128a.h and w25q128j.h. Its pins are those of OpenOCD's board
 * script and of ST's STM32_open_pin_data. It departs from ST's code as the comments below explain.
 *
 * It leaves the timeout counter off, as ST's code does, since an erratum has mapped reads fail with
 * it. OpenOCD's script turns it on, so the weights are verified with flash verify_image, which
 * makes no mapped reads. ST's errata sheets and the chips' data sheets were not at hand: these
 * points come from OpenOCD and from other drivers that cite them.
 */
#include <stdbool.h>

#include "cortex_m/m7.h"
#include "ports/stm32.h"

#define RCC_AHB3RSTR RCC(0x18)
#define RCC_AHB3ENR RCC(0x38)
#define RCC_AHB3_QSPI BIT(1)

#define QUADSPI_WINDOW 0x90000000u
#define QUADSPI_BASE 0xA0001000u
#define QUADSPI(offset) REGISTER(QUADSPI_BASE + (offset))
#define QUADSPI_CR QUADSPI(0x00)
#define QUADSPI_CR_EN BIT(0)
#define QUADSPI_CR_ABORT BIT(1)
#define QUADSPI_CR_SSHIFT BIT(4)
#define QUADSPI_CR_FTHRES(bytes) (((bytes) - 1u) << 8)
#define QUADSPI_CR_PRESCALER(divider) (((divider) - 1u) << 24)
#define QUADSPI_DCR QUADSPI(0x04)
#define QUADSPI_DCR_CSHT(cycles) (((cycles) - 1u) << 8)
#define QUADSPI_DCR_FSIZE(address_bits) (((address_bits) - 1u) << 16)
#define QUADSPI_SR QUADSPI(0x08)
#define QUADSPI_SR_TCF BIT(1)
#define QUADSPI_SR_BUSY BIT(5)
#define QUADSPI_FCR QUADSPI(0x0C)
#define QUADSPI_FCR_CTCF BIT(1)
#define QUADSPI_DLR QUADSPI(0x10)
#define QUADSPI_CCR QUADSPI(0x14)
#define QUADSPI_CCR_IMODE(lines) ((lines) << 8)
#define QUADSPI_CCR_ADMODE(lines) ((lines) << 10)
#define QUADSPI_CCR_ADSIZE_24_BITS (2u << 12)
#define QUADSPI_CCR_ABMODE(lines) ((lines) << 14)
#define QUADSPI_CCR_ABSIZE_24_BITS (2u << 16)
#define QUADSPI_CCR_DCYC(cycles) ((cycles) << 18)
#define QUADSPI_CCR_DMODE(lines) ((lines) << 24)
#define QUADSPI_CCR_FMODE_READ (1u << 26)
#define QUADSPI_CCR_FMODE_MAPPED (3u << 26)
#define QUADSPI_AR QUADSPI(0x18)
#define QUADSPI_ABR QUADSPI(0x1C)
#define QUADSPI_DR_BYTE (*(volatile uint8_t *)(QUADSPI_BASE + 0x20))

/* How each mode of CCR says what a phase is sent on. */
#define ONE_LINE 1u
#define FOUR_LINES 3u

#define READ_STATUS_REG_CMD 0x05
#define WRITE_ENABLE_CMD 0x06
#define RESET_ENABLE_CMD 0x66
#define RESET_MEMORY_CMD 0x99
#define READ_JEDEC_ID_CMD 0x9F
#define RELEASE_POWER_DOWN_CMD 0xAB
#define QUAD_INOUT_FAST_READ_CMD 0xEB
#define SR_BUSY 0x01
/* What is read when no chip drives the lines, which are pulled up. */
#define NO_ANSWER 0xFF

#define N25Q_MANUFACTURER 0x20
#define N25Q_WRITE_VOL_CFG_REG_CMD 0x81
#define N25Q_READ_VOL_CFG_REG_CMD 0x85
#define N25Q_VCR_NB_DUMMY 0xF0u
#define N25Q_DUMMY_CYCLES_READ_QUAD 10u

#define W25Q_MANUFACTURER 0xEF
#define W25Q_WRITE_STATUS_REG_2_CMD 0x31
#define W25Q_READ_STATUS_REG_2_CMD 0x35
#define W25Q_VOL_SR_WRITE_ENABLE_CMD 0x50
#define W25Q_SR2_QE 0x02u
#define W25Q_DUMMY_CYCLES_READ_QUAD 6u

/* The longest that either chip takes to erase a block. */
#define ERASE_MAX_MILLISECONDS 3000
/* The MPU's last two regions, which no other can override. */
#define REGISTERS_REGION 6
#define WINDOW_REGION 7

static void fail(void)
{
    tinykiln_report_fault(FAULT_EXTERNAL_FLASH);
}

/* This is much longer than a chip takes to wake or to reset. A turn takes at least one cycle. */
static void pause_for_a_millisecond(void)
{
    for (volatile uint32_t turn = 0; turn < 1000u * BOARD_CORE_MHZ; turn++) {
    }
}

static void wait_for_status(uint32_t mask, uint32_t value)
{
    for (uint32_t polls = 0; (QUADSPI_SR & mask) != value; polls++) {
        if (polls == 1000u * BOARD_CORE_MHZ) {
            fail();
        }
    }
}

static void wait_for_transfer(void)
{
    wait_for_status(QUADSPI_SR_TCF, QUADSPI_SR_TCF);
    QUADSPI_FCR = QUADSPI_FCR_CTCF;
}

static void wait_until_free(void)
{
    wait_for_status(QUADSPI_SR_BUSY, 0);
}

static void send(uint32_t command, uint32_t lines)
{
    wait_until_free();
    QUADSPI_CCR = QUADSPI_CCR_IMODE(lines) | command;
    wait_for_transfer();
}

/* The first byte of the answer is the lowest of the result. */
static uint32_t ask(uint32_t command, uint32_t bytes)
{
    wait_until_free();
    QUADSPI_DLR = bytes - 1;
    QUADSPI_CCR = QUADSPI_CCR_FMODE_READ | QUADSPI_CCR_DMODE(ONE_LINE)
                  | QUADSPI_CCR_IMODE(ONE_LINE) | command;
    wait_for_transfer();
    uint32_t answer = 0;
    for (uint32_t byte = 0; byte < bytes; byte++) {
        answer |= (uint32_t)QUADSPI_DR_BYTE << 8 * byte;
    }
    return answer;
}

static void write_register(uint32_t command, uint32_t value)
{
    wait_until_free();
    QUADSPI_DLR = 0;
    QUADSPI_CCR = QUADSPI_CCR_DMODE(ONE_LINE) | QUADSPI_CCR_IMODE(ONE_LINE) | command;
    QUADSPI_DR_BYTE = (uint8_t)value;
    wait_for_transfer();
}

/* Returns whether the chip answers, and has finished any erase or write. */
static bool wait_for_chip(void)
{
    for (uint32_t waited = 0; waited < ERASE_MAX_MILLISECONDS; waited++) {
        const uint32_t status = ask(READ_STATUS_REG_CMD, 1);
        if (status == NO_ANSWER || !(status & SR_BUSY)) {
            return status != NO_ANSWER;
        }
        pause_for_a_millisecond();
    }
    return false;
}

static void give_fast_pin(uint32_t port, uint32_t pin, uint32_t function, uint32_t pull)
{
    give_pin(port, pin, function, pull);
    set_field(&GPIO_OSPEEDR(port), 0x3, pin * 2, 3);
}

static void start_controller(void)
{
    open_fence(REGISTERS_REGION, QUADSPI_BASE,
               MPU_RASR_READ_WRITE | MPU_RASR_DEVICE | MPU_RASR_SIZE(12));
    enable_clock(&RCC_AHB3ENR, RCC_AHB3_QSPI);
    RCC_AHB3RSTR |= RCC_AHB3_QSPI;
    RCC_AHB3RSTR &= ~RCC_AHB3_QSPI;

    give_fast_pin(BOARD_NCS_PORT, BOARD_NCS_PIN, BOARD_NCS_FUNCTION, GPIO_PULL_UP);
    give_fast_pin(BOARD_CLK_PORT, BOARD_CLK_PIN, BOARD_CLK_FUNCTION, GPIO_NO_PULL);
    give_fast_pin(BOARD_IO0_PORT, BOARD_IO0_PIN, BOARD_IO0_FUNCTION, GPIO_PULL_UP);
    give_fast_pin(BOARD_IO1_PORT, BOARD_IO1_PIN, BOARD_IO1_FUNCTION, GPIO_PULL_UP);
    give_fast_pin(BOARD_IO2_PORT, BOARD_IO2_PIN, BOARD_IO2_FUNCTION, GPIO_PULL_UP);
    give_fast_pin(BOARD_IO3_PORT, BOARD_IO3_PIN, BOARD_IO3_FUNCTION, GPIO_PULL_UP);

    /* Two of ST's errata bear on this. Mapped reads may fail if the timeout counter is on, so it
     * stays off. Some QUADSPIs cannot read the last byte that FSIZE allows, so that is given as
     * twice the chip's size, and the MPU keeps the upper half out of bounds. */
    QUADSPI_DCR = QUADSPI_DCR_FSIZE(BOARD_QUADSPI_ADDRESS_BITS + 1) | QUADSPI_DCR_CSHT(6);
    QUADSPI_CR = QUADSPI_CR_PRESCALER(BOARD_QUADSPI_DIVIDER) | QUADSPI_CR_FTHRES(4)
                 | QUADSPI_CR_SSHIFT;
    QUADSPI_CR |= QUADSPI_CR_EN;
}

/* A reset of the STM32 does not reach the chip, so it is as earlier firmware left it. It may be
 * asleep, or take commands on two or four lines, or take each one for the address of a read. So
 * everything is sent on four, two and one lines in turn. It ignores what is cut short. */
static void reset_chip(void)
{
    /* Ones in the place of an address and its mode bits end a continuous read. */
    for (uint32_t lines = FOUR_LINES; lines >= ONE_LINE; lines--) {
        wait_until_free();
        QUADSPI_ABR = ~0u;
        QUADSPI_CCR = QUADSPI_CCR_ABSIZE_24_BITS | QUADSPI_CCR_ABMODE(lines)
                      | QUADSPI_CCR_IMODE(lines) | 0xFF;
        wait_for_transfer();
    }
    for (uint32_t lines = FOUR_LINES; lines >= ONE_LINE; lines--) {
        send(RELEASE_POWER_DOWN_CMD, lines);
    }
    pause_for_a_millisecond();

    /* A reset would spoil a sector that is still being erased or written. */
    wait_for_chip();
    for (uint32_t lines = FOUR_LINES; lines >= ONE_LINE; lines--) {
        send(RESET_ENABLE_CMD, lines);
        send(RESET_MEMORY_CMD, lines);
        pause_for_a_millisecond();
    }
    if (!wait_for_chip()) {
        fail();
    }
}

/* Returns the cycles that the chip then needs between the address and the data of a quad read. */
static uint32_t prepare_quad_reads(void)
{
    const uint32_t id = ask(READ_JEDEC_ID_CMD, 3);
    const uint32_t manufacturer = id & 0xFF;
    const uint32_t address_bits = id >> 16;
    if (address_bits < BOARD_QUADSPI_ADDRESS_BITS) {
        fail();
    }
    if (manufacturer == N25Q_MANUFACTURER) {
        const uint32_t others = ask(N25Q_READ_VOL_CFG_REG_CMD, 1) & ~N25Q_VCR_NB_DUMMY;
        send(WRITE_ENABLE_CMD, ONE_LINE);
        write_register(N25Q_WRITE_VOL_CFG_REG_CMD, N25Q_DUMMY_CYCLES_READ_QUAD << 4 | others);
        return N25Q_DUMMY_CYCLES_READ_QUAD;
    }
    if (manufacturer != W25Q_MANUFACTURER) {
        fail();
    }
    const uint32_t status = ask(W25Q_READ_STATUS_REG_2_CMD, 1);
    if (!(status & W25Q_SR2_QE)) {
        send(W25Q_VOL_SR_WRITE_ENABLE_CMD, ONE_LINE);
        write_register(W25Q_WRITE_STATUS_REG_2_CMD, status | W25Q_SR2_QE);
    }
    return W25Q_DUMMY_CYCLES_READ_QUAD;
}

static void map_chip(uint32_t dummy_cycles)
{
    /* An erratum again: mapped reads go wrong unless AR is cleared, and then an abort follows. */
    wait_until_free();
    QUADSPI_AR = 0;
    QUADSPI_CR |= QUADSPI_CR_ABORT;
    wait_until_free();

    /* The first two dummy cycles carry ones, so that noise cannot start a continuous read. */
    QUADSPI_ABR = 0xFF;
    QUADSPI_CCR = QUADSPI_CCR_FMODE_MAPPED | QUADSPI_CCR_DMODE(FOUR_LINES)
                  | QUADSPI_CCR_DCYC(dummy_cycles - 2) | QUADSPI_CCR_ABMODE(FOUR_LINES)
                  | QUADSPI_CCR_ADSIZE_24_BITS | QUADSPI_CCR_ADMODE(FOUR_LINES)
                  | QUADSPI_CCR_IMODE(ONE_LINE) | QUAD_INOUT_FAST_READ_CMD;

    /* Only now may the core read it, speculatively or not. */
    open_fence(WINDOW_REGION, QUADSPI_WINDOW,
               MPU_RASR_READ_ONLY | MPU_RASR_WRITE_THROUGH
                   | MPU_RASR_SIZE(BOARD_QUADSPI_ADDRESS_BITS));
}

void tinykiln_start_external_flash(void)
{
    start_controller();
    reset_chip();
    const uint32_t dummy_cycles = prepare_quad_reads();
    if (!wait_for_chip()) {
        fail();
    }
    map_chip(dummy_cycles);
}
