/* Reads cases of: classes, window, the lengths, a count, and that many statuses.
 * Prints a line for each: what init returned, and then what each push did. */
#include <stdio.h>
#include <stdlib.h>

#include "tinykiln_queues.h"

static uint16_t next(void)
{
    unsigned value;
    if (scanf("%u", &value) != 1) {
        exit(0);
    }
    return (uint16_t)value;
}

int main(void)
{
    for (;;) {
        const uint16_t classes = next(), window = next();
        uint16_t *lengths = malloc(classes * sizeof *lengths), *ring = malloc(window * sizeof *ring);
        tinykiln_queue *queues = malloc(classes * sizeof *queues);
        tinykiln_queues set;
        for (uint16_t status = 0; status < classes; status++) {
            lengths[status] = next();
        }
        printf("%d", tinykiln_queues_init(&set, queues, lengths, classes, ring, window));
        for (uint16_t count = next(); count != 0; count--) {
            printf(" %d", tinykiln_queues_push(&set, next()));
        }
        printf("\n");
        free(lengths);
        free(ring);
        free(queues);
    }
}
