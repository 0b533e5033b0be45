/* The status classifier: whether a point moves away from a fixed origin, or towards it.
 * Any unit will do, with coordinates up to 32767. */
#ifndef TINYKILN_STATUS_H
#define TINYKILN_STATUS_H

#include <stdint.h>

enum { TINYKILN_AWAY = 1, TINYKILN_STILL = 0, TINYKILN_TOWARDS = -1, TINYKILN_NO_BOX = -2 };

typedef struct {
    uint16_t x, y, epsilon;
    /* Of the last point that was seen, however many frames ago, or -1 before the first. */
    int32_t distance;
} tinykiln_tracker;

/* Returns 0, or 1 for an origin out of range or an epsilon of 0. */
static inline int tinykiln_tracker_init(tinykiln_tracker *tracker, uint16_t x, uint16_t y,
                                        uint16_t epsilon)
{
    tracker->x = x;
    tracker->y = y;
    tracker->epsilon = epsilon;
    tracker->distance = -1;
    return x > 32767 || y > 32767 || epsilon == 0;
}

/* Rounds down. */
static inline uint32_t tinykiln_square_root(uint32_t square)
{
    uint32_t root = 0;
    for (uint32_t bit = 0x8000; bit != 0; bit >>= 1) {
        root += (root + bit) * (root + bit) <= square ? bit : 0;
    }
    return root;
}

/* The status of a frame with a box centred here. A frame without one is TINYKILN_NO_BOX. */
static inline int tinykiln_status(tinykiln_tracker *tracker, uint16_t x, uint16_t y)
{
    const int32_t across = (int32_t)x - tracker->x, down = (int32_t)y - tracker->y;
    const int32_t distance = (int32_t)tinykiln_square_root((uint32_t)(across * across + down * down));
    const int32_t change = tracker->distance < 0 ? 0 : distance - tracker->distance;
    tracker->distance = distance;
    return (change >= tracker->epsilon) - (-change >= tracker->epsilon);
}

#endif
