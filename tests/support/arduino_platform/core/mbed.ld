/* Like Mbed's: a bootloader comes first, and the heap is whatever RAM is left. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x4000, LENGTH = 48K
    RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 16K
}
ENTRY(main)
SECTIONS {
    .text : { *(.text*) *(.rodata*) } > FLASH
    .data : { *(.data*) } > RAM AT> FLASH
    .bss : { *(.bss*) } > RAM
    .heap (NOLOAD) : { . = ORIGIN(RAM) + LENGTH(RAM) - 0x400; } > RAM
}
