/* What helium_machine.py tells helium_harness.c about each library in the image. */
#ifndef HELIUM_HARNESS_H
#define HELIUM_HARNESS_H

#include <stdint.h>

typedef struct {
    const char *name;
    int (*init)(void *arena);
    void *(*input)(void *arena, int index);
    const void *(*output)(void *arena, int index);
    int (*invoke)(void *arena);
    uint32_t arena_bytes;
    uint32_t arena_alignment;
    uint32_t stack_bytes;
    uint32_t samples;
    /* The bytes of each input and of each output. Both lists end with 0. */
    const uint32_t *input_bytes;
    const uint32_t *output_bytes;
} Library;

extern const Library libraries[];
extern const uint32_t library_count;

#endif
