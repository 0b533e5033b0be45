/* YOLO box decoding and non-maximum suppression, on int8 outputs, in integers alone.
 * Positions and sizes are in sixteenths of an input pixel. Scores and overlaps are of 32768. */
#ifndef TINYKILN_BOXES_H
#define TINYKILN_BOXES_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint16_t x, y; /* The centre. */
    uint16_t width, height;
    uint16_t score;
    uint16_t label;
} tinykiln_box;

/* One output of the model. Each anchor of each cell has x, y, width, height, objectness and then
 * the classes, all as logits. */
typedef struct {
    uint16_t rows, columns;
    uint16_t cell_width, cell_height;
    const uint16_t *anchors;     /* A width and a height for each. */
    const uint16_t *sigmoid;     /* Of 32768, for each int8 from -128 up. */
    const uint16_t *exponential; /* Of 1024, likewise. */
} tinykiln_head;

typedef struct {
    const tinykiln_head *heads;
    uint16_t head_count, anchors_per_head, classes;
    uint16_t least_score;
    /* A box goes if its intersection over union with a better one of its class is above this. */
    uint16_t most_overlap;
} tinykiln_detector;

/* In half units, so that no edge is rounded. */
static inline uint32_t tinykiln_shared_span(int32_t a, int32_t a_size, int32_t b, int32_t b_size)
{
    const int32_t a_low = 2 * a - a_size, a_high = 2 * a + a_size;
    const int32_t b_low = 2 * b - b_size, b_high = 2 * b + b_size;
    const int32_t span = (a_high < b_high ? a_high : b_high) - (a_low > b_low ? a_low : b_low);
    return span > 0 ? (uint32_t)span : 0;
}

static inline int tinykiln_is_suppressed(const tinykiln_box *box, const tinykiln_box *kept,
                                         unsigned count, uint16_t most_overlap)
{
    for (; count != 0; count--, kept++) {
        const uint32_t shared = tinykiln_shared_span(box->x, box->width, kept->x, kept->width)
                                * tinykiln_shared_span(box->y, box->height, kept->y, kept->height);
        const uint32_t areas =
            (uint32_t)box->width * box->height + (uint32_t)kept->width * kept->height;
        if (box->label == kept->label
            && (uint64_t)shared * 32768 > ((uint64_t)areas * 4 - shared) * most_overlap) {
            return 1;
        }
    }
    return 0;
}

static inline uint16_t tinykiln_centre(uint32_t cell, uint16_t within, uint16_t cell_size)
{
    return (uint16_t)((cell * 32768 + within) * cell_size >> 15);
}

static inline uint16_t tinykiln_extent(uint16_t anchor, uint16_t growth)
{
    const uint32_t extent = (uint32_t)anchor * growth >> 10;
    return (uint16_t)(extent < 32767 ? extent : 32767);
}

/* `slot` counts the anchors of all of the head's cells. */
static inline tinykiln_box tinykiln_decode(const tinykiln_detector *detector,
                                           const tinykiln_head *head, const int8_t *logits,
                                           uint32_t slot)
{
    const uint32_t cell = slot / detector->anchors_per_head;
    const uint16_t *const anchor = head->anchors + slot % detector->anchors_per_head * 2;
    const uint16_t *const sigmoid = head->sigmoid + 128, *const growth = head->exponential + 128;
    tinykiln_box box;
    box.x = tinykiln_centre(cell % head->columns, sigmoid[logits[0]], head->cell_width);
    box.y = tinykiln_centre(cell / head->columns, sigmoid[logits[1]], head->cell_height);
    box.width = tinykiln_extent(anchor[0], growth[logits[2]]);
    box.height = tinykiln_extent(anchor[1], growth[logits[3]]);
    box.label = 0;
    for (uint16_t label = 1; label < detector->classes; label++) {
        box.label = logits[5 + label] > logits[5 + box.label] ? label : box.label;
    }
    box.score = (uint16_t)((uint32_t)sigmoid[logits[4]] * sigmoid[logits[5 + box.label]] >> 15);
    return box;
}

/* Writes the best boxes, at most `room` and the best first, and returns how many.
 * Each pass over the outputs finds the next one, so no list of candidates is kept to overflow. */
static inline unsigned tinykiln_find_boxes(const tinykiln_detector *detector,
                                           const int8_t *const *outputs, tinykiln_box *boxes,
                                           unsigned room)
{
    uint32_t last_place = 0;
    for (unsigned count = 0; count < room; count++) {
        const uint16_t last_score = count != 0 ? boxes[count - 1].score : UINT16_MAX;
        uint16_t to_reach = detector->least_score;
        uint32_t place = 0, best_place = 0;
        for (unsigned index = 0; index < detector->head_count; index++) {
            const tinykiln_head *const head = &detector->heads[index];
            const uint32_t slots = (uint32_t)head->rows * head->columns * detector->anchors_per_head;
            const int8_t *logits = outputs[index];
            for (uint32_t slot = 0; slot < slots; slot++, logits += 5 + detector->classes) {
                place++;
                if (head->sigmoid[logits[4] + 128] < to_reach) {
                    continue;
                }
                const tinykiln_box box = tinykiln_decode(detector, head, logits, slot);
                const int seen = box.score > last_score
                                 || (box.score == last_score && place <= last_place);
                if (box.score >= to_reach && !seen
                    && !tinykiln_is_suppressed(&box, boxes, count, detector->most_overlap)) {
                    boxes[count] = box;
                    best_place = place;
                    to_reach = (uint16_t)(box.score + 1);
                }
            }
        }
        if (best_place == 0) {
            return count;
        }
        last_place = best_place;
    }
    return room;
}

#endif
