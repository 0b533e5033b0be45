#include "frames.h"

#include "runner.h"

#define TINYKILN_CRC_SEED 0xFFFFFFFFul

static struct {
    uint32_t crc;
    uint8_t run; /* bytes until the next COBS code */
    bool zero_follows;
    bool ended;
} frame;

/* CRC-32 before its final inversion. A bit at a time keeps up with a UART, and needs no table. */
static uint32_t add_to_crc(uint32_t crc, uint8_t byte)
{
    crc ^= byte;
    for (uint8_t bit = 0; bit < 8; bit++) {
        const bool carry = (crc & 1u) != 0;
        crc >>= 1;
        if (carry) {
            crc ^= (uint32_t)0xEDB88320ul;
        }
    }
    return crc;
}

/* The next decoded byte, or 0 once the frame has ended. */
static uint8_t next_byte(void)
{
    while (!frame.ended) {
        const uint8_t byte = tinykiln_get_byte();
        if (byte == 0) {
            frame.ended = true;
        } else if (frame.run != 0) {
            frame.run--;
            return byte;
        } else {
            const bool zero = frame.zero_follows;
            frame.run = (uint8_t)(byte - 1);
            frame.zero_follows = byte != 0xFF;
            if (zero) {
                break;
            }
        }
    }
    return 0;
}

void tinykiln_frame_begin(void)
{
    frame.crc = TINYKILN_CRC_SEED;
    frame.run = 0;
    frame.zero_follows = false;
    frame.ended = false;
}

bool tinykiln_frame_read(uint8_t *to, uint16_t count)
{
    while (count-- && !frame.ended) {
        const uint8_t byte = next_byte();
        frame.crc = add_to_crc(frame.crc, byte);
        if (to != NULL) {
            *to++ = byte;
        }
    }
    uint32_t sent = 0;
    for (uint8_t i = 0; i < 4; i++) {
        sent = sent >> 8 | (uint32_t)next_byte() << 24;
    }
    return sent == (uint32_t)~frame.crc && !frame.ended;
}

bool tinykiln_frame_end(void)
{
    bool clean = true;
    for (next_byte(); !frame.ended; next_byte()) {
        clean = false;
    }
    return clean;
}

void tinykiln_frame_send(uint16_t tag, uint8_t status, const void *payload, uint8_t count)
{
    const uint8_t *const bytes = (const uint8_t *)payload;
    uint8_t trailer[7];
    trailer[0] = (uint8_t)tag;
    trailer[1] = (uint8_t)(tag >> 8);
    trailer[2] = status;

#define TINYKILN_BYTE_AT(i) ((i) < count ? bytes[i] : trailer[(i) - count])
    uint32_t crc = TINYKILN_CRC_SEED;
    for (uint8_t i = 0; i < count + 3; i++) {
        crc = add_to_crc(crc, TINYKILN_BYTE_AT(i));
    }
    for (uint8_t i = 3; i < sizeof trailer; i++, crc >>= 8) {
        trailer[i] = (uint8_t)~crc;
    }

    const uint8_t total = (uint8_t)(count + sizeof trailer);
    tinykiln_put_byte(0);
    for (uint8_t i = 0; i <= total; i++) {
        uint8_t zero = i;
        while (zero < total && TINYKILN_BYTE_AT(zero) != 0) {
            zero++;
        }
        tinykiln_put_byte((uint8_t)(zero - i + 1));
        for (; i < zero; i++) {
            tinykiln_put_byte(TINYKILN_BYTE_AT(i));
        }
    }
    tinykiln_put_byte(0);
}
