/* Stands in for a model: reads its outputs for each frame, and writes the monitor's report. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "model_monitor.h"

const void *model_output(void *arena, int index)
{
    return ((void **)arena)[index];
}

/* An autoencoder's input comes after its one output. */
void *model_input(void *arena, int index)
{
    return ((void **)arena)[1 + index];
}

int main(int count, char **sizes)
{
    static model_monitor monitor;
    static void *outputs[8];
    if (model_monitor_init(&monitor) != 0) {
        return 1;
    }
    for (;;) {
        for (int index = 0; index < count - 1; index++) {
            const size_t size = (size_t)atoi(sizes[index + 1]);
            outputs[index] = realloc(outputs[index], size);
            if (fread(outputs[index], size, 1, stdin) != 1) {
                return 0;
            }
        }
        fwrite(model_monitor_step(&monitor, outputs), sizeof(model_report), 1, stdout);
    }
}
