/* Status classification queueing: steadies a stream of statuses, or any classifier's decisions.
 * Each status has a queue. Together they hold the last `window` statuses. When one fills, its
 * status is reported and all are emptied. A push takes the same time for any number of queues. */
#ifndef TINYKILN_QUEUES_H
#define TINYKILN_QUEUES_H

#include <stdint.h>

enum { TINYKILN_UNDECIDED = -1 };

typedef struct {
    uint16_t length, count;
    uint16_t newest; /* Where in the ring this status was last put. */
} tinykiln_queue;

typedef struct {
    tinykiln_queue *queues;
    uint16_t *ring;
    uint16_t classes, window, held, next;
} tinykiln_queues;

/* The caller supplies `queues[classes]` and `ring[window]`. Returns 0, or 1 unless every length is
 * at least 1, and the window is from the longest length to their sum. Then no push decides. */
static inline int tinykiln_queues_init(tinykiln_queues *set, tinykiln_queue *queues,
                                       const uint16_t *lengths, uint16_t classes, uint16_t *ring,
                                       uint16_t window)
{
    uint32_t total = 0;
    int valid = classes != 0 && classes <= 32767;
    for (uint16_t status = 0; status < classes; status++) {
        queues[status].length = lengths[status];
        queues[status].count = queues[status].newest = 0;
        total += lengths[status];
        valid = valid && lengths[status] != 0 && lengths[status] <= window;
    }
    valid = valid && window <= total;
    set->queues = queues;
    set->ring = ring;
    set->classes = valid ? classes : 0;
    set->window = window;
    set->held = set->next = 0;
    return !valid;
}

/* Returns the status whose queue has filled, or TINYKILN_UNDECIDED. Ignores an unknown status. */
static inline int tinykiln_queues_push(tinykiln_queues *set, unsigned status)
{
    if (status >= set->classes) {
        return TINYKILN_UNDECIDED;
    }
    /* Emptying leaves the counts alone. One is stale unless its newest entry is still held. */
    tinykiln_queue *const queue = &set->queues[status];
    if (queue->newest >= set->held || set->ring[queue->newest] != status) {
        queue->count = 0;
    }
    if (set->held == set->window) {
        set->queues[set->ring[set->next]].count--;
    } else {
        set->held++;
    }
    queue->newest = set->next;
    set->ring[set->next] = (uint16_t)status;
    set->next = (uint16_t)(set->next + 1 == set->window ? 0 : set->next + 1);
    if (++queue->count < queue->length) {
        return TINYKILN_UNDECIDED;
    }
    set->held = set->next = 0;
    return (int)status;
}

#endif
