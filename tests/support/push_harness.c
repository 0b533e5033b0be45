/* Pushes raw values from standard input in the blocks that it gives, and invokes when that is due.
 * It writes each traced band, and each invoke's first input and output, as a tagged record. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { INPUT_TAG = 1000, OUTPUT_TAG, RESTART = -1 };

void model_trace(unsigned step, const void *bytes, size_t count);

void model_trace(unsigned step, const void *bytes, size_t count)
{
    const uint32_t header[] = {step, (uint32_t)count};
    fwrite(header, sizeof header, 1, stdout);
    fwrite(bytes, 1, count, stdout);
}

int main(int argc, char **argv)
{
    /* The arguments are the sizes of the input and of the output, and a stride to set or 0. */
    void *arena = malloc(MODEL_ARENA_BYTES);
    int status = argc != 4;
    int32_t length;
    memset(arena, 0xC9, MODEL_ARENA_BYTES);
    status |= model_init(arena);
#ifdef SETS_STRIDE
    status |= model_set_stride(arena, 0) != 1 || model_set_stride(arena, atoi(argv[3]));
#endif
    while (!status && fread(&length, sizeof length, 1, stdin) == 1) {
        if (length == RESTART) {
            model_restart(arena);
            continue;
        }
        /* Each block is an object of its own, so that the sanitizer sees a read past its end. */
        size_t count = (size_t)length;
        model_raw *const block = malloc(count * sizeof *block);
        const model_raw *values = block;
        status |= fread(block, sizeof *block, count, stdin) != count;
        do {
            const size_t taken = model_push(arena, values, count);
            values += taken;
            count -= taken;
            if (model_ready(arena)) {
                status |= model_push(arena, values, count) != 0;
                status |= model_invoke(arena) || model_ready(arena);
                if (model_input(arena, 0)) {
                    model_trace(INPUT_TAG, model_input(arena, 0), (size_t)atol(argv[1]));
                }
                model_trace(OUTPUT_TAG, model_output(arena, 0), (size_t)atol(argv[2]));
            } else {
                status |= count != 0;
            }
        } while (!status && count > 0);
        free(block);
    }
    free(arena);
    return status;
}
