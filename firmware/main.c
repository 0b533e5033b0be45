#include "port.h"

static uint8_t arena[BOARD_ARENA_BYTES]
    __attribute__((aligned(BOARD_ARENA_ALIGNMENT), section(".noinit")));

int main(void)
{
    tinykiln_port_start();
#ifdef BOARD_STARTS_EXTERNAL_FLASH
    tinykiln_start_external_flash();
#endif
    for (;;) {
        tinykiln_serve(arena);
    }
}
