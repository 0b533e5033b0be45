/* Like a Teensy 4's: code and unmarked constants are copied to RAM, of which code takes blocks. */
MEMORY {
    ITCM (rx) : ORIGIN = 0, LENGTH = 512K
    DTCM (rw) : ORIGIN = 0x20000000, LENGTH = 512K
    FLASH (rx) : ORIGIN = 0x60000000, LENGTH = 1984K
}
ENTRY(main)
SECTIONS {
    .text.progmem : { *(.progmem*) } > FLASH
    .text.itcm : { *(.text*) } > ITCM AT> FLASH
    .data : { *(.rodata*) *(.data*) } > DTCM AT> FLASH
    .bss : { *(.bss*) } > DTCM
    _estack = ORIGIN(DTCM) + LENGTH(DTCM) - ALIGN(SIZEOF(.text.itcm), 32K);
}
