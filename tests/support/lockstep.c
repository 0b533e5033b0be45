/* An ATmega in simavr that runs only when it is told to, so that time can be virtual. */
#include <stdlib.h>
#include <string.h>

#include <simavr/sim_avr.h>
#include <simavr/sim_core.h>
#include <simavr/sim_elf.h>

enum { STATUS = 0xC0, DATA = 0xC6, RECEIVED = 0x80, SENT = 0x40, ROOM_TO_SEND = 0x20 };
enum { INT0_VECTOR = 4, IDLE_POLLS = 4, BUFFER = 1 << 16, HERTZ = 16000000 };

typedef struct {
    avr_t *avr;
    uint8_t in[BUFFER], out[BUFFER];
    size_t taken, given, sent;
    unsigned polls;
} chip_t;

static uint8_t read_status(avr_t *avr, avr_io_addr_t address, void *context)
{
    chip_t *chip = context;
    chip->polls++;
    return ROOM_TO_SEND | SENT | (chip->taken < chip->given ? RECEIVED : 0);
}

static uint8_t read_data(avr_t *avr, avr_io_addr_t address, void *context)
{
    chip_t *chip = context;
    chip->polls = 0;
    return chip->taken < chip->given ? chip->in[chip->taken++ % BUFFER] : 0;
}

static void write_data(avr_t *avr, avr_io_addr_t address, uint8_t byte, void *context)
{
    chip_t *chip = context;
    chip->polls = 0;
    chip->out[chip->sent++] = byte;
}

static void quiet(avr_t *avr, int level, const char *format, va_list arguments)
{
}

static chip_t *make_chip(const char *name)
{
    avr_global_logger_set(quiet);
    chip_t *chip = calloc(1, sizeof *chip);
    avr_t *avr = chip->avr = avr_make_mcu_by_name(name);
    avr_init(avr);
    avr->frequency = HERTZ;

    /* The firmware's own driver polls these registers. Behind them, bytes take no time. */
    avr->io[AVR_DATA_TO_IO(STATUS)].r.c = read_status;
    avr->io[AVR_DATA_TO_IO(STATUS)].r.param = chip;
    avr->io[AVR_DATA_TO_IO(DATA)].r.c = read_data;
    avr->io[AVR_DATA_TO_IO(DATA)].r.param = chip;
    avr->io[AVR_DATA_TO_IO(DATA)].w.c = write_data;
    avr->io[AVR_DATA_TO_IO(DATA)].w.param = chip;
    return chip;
}

/* An ATmega328P that holds this firmware and no bootloader. */
chip_t *chip_load(const char *elf)
{
    chip_t *chip = make_chip("atmega328p");
    elf_firmware_t firmware = {.frequency = HERTZ};
    if (elf_read_firmware(elf, &firmware) != 0) {
        return NULL;
    }
    avr_load_firmware(chip->avr, &firmware);
    /* The last word of flash becomes a jump to itself. */
    memcpy(chip->avr->flash + chip->avr->flashend - 1, "\xFF\xCF", 2);
    return chip;
}

/* An ATmega2560 with this image in its whole flash, whose fuses start it in the bootloader. */
chip_t *chip_load_mega(const uint8_t *image, size_t bootloader)
{
    chip_t *chip = make_chip("atmega2560");
    memcpy(chip->avr->flash, image, chip->avr->flashend + 1);
    chip->avr->codeend = chip->avr->flashend;
    chip->avr->reset_pc = bootloader;
    return chip;
}

const uint8_t *chip_flash(chip_t *chip)
{
    return chip->avr->flash;
}

/* Lets time pass with nothing on the line. A bootloader counts its polls to tell the time, so
 * all of those are run; firmware that only waits is not. */
void chip_wait(chip_t *chip, size_t cycles)
{
    avr_t *avr = chip->avr;
    const avr_cycle_count_t start = avr->cycle;
    while (avr->cycle - start < cycles && chip->sent < BUFFER && avr->state == cpu_Running) {
        if (avr->pc >= avr->reset_pc) {
            chip->polls = 0;
        } else if (chip->polls >= IDLE_POLLS) {
            return;
        }
        avr_run(avr);
    }
}

/* RAM keeps what it held, as it does on silicon. */
void chip_reset(chip_t *chip)
{
    chip->taken = chip->given = chip->polls = 0;
    avr_reset(chip->avr);
}

/* An interrupt that nothing asked for, which is what a fault is on an AVR. */
void chip_fault(chip_t *chip)
{
    _avr_push_addr(chip->avr, chip->avr->pc);
    chip->avr->pc = INT0_VECTOR;
    chip->polls = 0;
}

void chip_hang(chip_t *chip)
{
    chip->avr->sreg[S_I] = 0;
    chip->avr->pc = chip->avr->flashend - 1;
}

void chip_give(chip_t *chip, const uint8_t *bytes, size_t count)
{
    while (count-- && chip->given - chip->taken < BUFFER) {
        chip->in[chip->given++ % BUFFER] = *bytes++;
    }
    chip->polls = 0;
}

/* Runs for up to so many cycles, or until it only waits or spins, and says how many that was. */
size_t chip_run(chip_t *chip, size_t cycles)
{
    avr_t *avr = chip->avr;
    const avr_cycle_count_t start = avr->cycle;
    while (avr->cycle - start < cycles && chip->polls < IDLE_POLLS && chip->sent < BUFFER
           && avr->pc != avr->flashend - 1 && avr->state == cpu_Running) {
        avr_run(avr);
    }
    return avr->cycle - start;
}

size_t chip_take(chip_t *chip, uint8_t *bytes)
{
    const size_t count = chip->sent;
    memcpy(bytes, chip->out, count);
    chip->sent = 0;
    return count;
}
