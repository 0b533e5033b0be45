/* Stands in for runner_model.h. Each tensor is an object of its own, so ASan sees a stray byte. */
#include <stdio.h>
#include <stdlib.h>

#define TINYKILN_CHECKSUMS 3
#define TINYKILN_MODEL_INIT(arena) 0
#define TINYKILN_MODEL_INPUT(arena, index) inputs[index]
#define TINYKILN_MODEL_OUTPUT(arena, index) outputs[index]
#define TINYKILN_MODEL_INVOKE(arena) invoke()
#define TINYKILN_MODEL_TRACE hook
#define TINYKILN_MODEL_PUSH(arena, values, count) take(values, count)
#define TINYKILN_MODEL_READY(arena) 1
#define TINYKILN_MODEL_RAW int16_t
#define TINYKILN_BLOCK_BYTES 254

static uint8_t in0[5], in1[600], out0[300], out1[1];
static uint8_t *const inputs[] = {in0, in1}, *const outputs[] = {out0, out1};
static const size_t runner_input_bytes[] = {sizeof in0, sizeof in1};
static const size_t runner_output_bytes[] = {sizeof out0, sizeof out1};
static const uint8_t runner_identity[] = {1, 2, 3};

void hook(unsigned step, const void *bytes, size_t count);

static int invoke(void)
{
    hook(0, in1, sizeof in1);
    hook(1, in0, 0);
    hook(2, out0, sizeof out0);
    return 0;
}

static size_t take(const int16_t *values, size_t count)
{
    hook(1, values, count * sizeof *values);
    return count;
}

uint8_t tinykiln_get_byte(void)
{
    const int byte = getchar();
    if (byte == EOF) {
        exit(EXIT_SUCCESS);
    }
    return (uint8_t)byte;
}

void tinykiln_put_byte(uint8_t byte)
{
    putchar(byte);
}

int main(void)
{
    for (;;) {
        tinykiln_serve(NULL);
    }
}
