/* What a DBC cannot say: the CRC of a frame, and how frames travel over a serial port.
 * Written by `hil codegen`. C99, no allocation. */
#ifndef HIL_FRAME_H
#define HIL_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HIL_SERIAL_BODY 12    /* id, data, CRC */
#define HIL_SERIAL_LONGEST 26 /* every byte escaped, and two delimiters */

enum { HIL_SLIP_END = 0xC0, HIL_SLIP_ESCAPE = 0xDB, HIL_SLIP_ESCAPED_END = 0xDC, HIL_SLIP_ESCAPED_ESCAPE = 0xDD };

/* CRC-16/IBM-3740: polynomial 0x1021, not reflected. Start with 0xFFFF. */
static inline uint16_t hil_crc(uint16_t crc, const uint8_t *bytes, size_t count)
{
    while (count--) {
        crc ^= (uint16_t)(*bytes++ << 8);
        for (int bit = 0; bit < 8; bit++)
            crc = (uint16_t)(crc & 0x8000 ? (crc << 1) ^ 0x1021 : crc << 1);
    }
    return crc;
}

static inline uint16_t hil_frame_crc(uint16_t id, const uint8_t data[8])
{
    const uint8_t address[2] = {(uint8_t)id, (uint8_t)(id >> 8)};
    return hil_crc(hil_crc(0xFFFF, address, 2), data, 6);
}

/* Call after hil_*_pack. The id includes the node number. */
static inline void hil_frame_seal(uint16_t id, uint8_t data[8])
{
    const uint16_t crc = hil_frame_crc(id, data);
    data[6] = (uint8_t)crc;
    data[7] = (uint8_t)(crc >> 8);
}

/* Call before hil_*_unpack. */
static inline bool hil_frame_is_sound(uint16_t id, const uint8_t data[8])
{
    return hil_frame_crc(id, data) == (data[6] | data[7] << 8);
}

static inline bool hil_counter_advances(uint8_t accepted, uint8_t counter)
{
    const uint8_t jump = (uint8_t)(counter - accepted) & 0xF;
    return jump >= 1 && jump <= 7;
}

/* Returns how many bytes of `out` to send. */
static inline size_t hil_serial_encode(uint16_t id, const uint8_t data[8], uint8_t out[HIL_SERIAL_LONGEST])
{
    uint8_t body[HIL_SERIAL_BODY] = {(uint8_t)id, (uint8_t)(id >> 8)};
    for (int i = 0; i < 8; i++)
        body[2 + i] = data[i];
    const uint16_t crc = hil_crc(0xFFFF, body, 10);
    body[10] = (uint8_t)(crc >> 8);
    body[11] = (uint8_t)crc;

    size_t count = 0;
    out[count++] = HIL_SLIP_END;
    for (int i = 0; i < HIL_SERIAL_BODY; i++) {
        if (body[i] == HIL_SLIP_END || body[i] == HIL_SLIP_ESCAPE) {
            out[count++] = HIL_SLIP_ESCAPE;
            out[count++] = body[i] == HIL_SLIP_END ? HIL_SLIP_ESCAPED_END : HIL_SLIP_ESCAPED_ESCAPE;
        } else {
            out[count++] = body[i];
        }
    }
    out[count++] = HIL_SLIP_END;
    return count;
}

/* Start it zeroed. */
struct hil_serial_decoder {
    uint8_t body[HIL_SERIAL_BODY];
    uint8_t count;
    bool escaped;
};

/* Feed it every received byte. True when `id` and `data` hold a new frame. */
static inline bool hil_serial_decode(struct hil_serial_decoder *decoder, uint8_t byte, uint16_t *id, uint8_t data[8])
{
    if (byte == HIL_SLIP_END) {
        const bool whole = decoder->count == HIL_SERIAL_BODY && hil_crc(0xFFFF, decoder->body, HIL_SERIAL_BODY) == 0;
        decoder->count = 0;
        decoder->escaped = false;
        if (whole) {
            *id = (uint16_t)(decoder->body[0] | decoder->body[1] << 8);
            for (int i = 0; i < 8; i++)
                data[i] = decoder->body[2 + i];
        }
        return whole;
    }
    if (decoder->escaped) {
        byte = byte == HIL_SLIP_ESCAPED_END ? HIL_SLIP_END : HIL_SLIP_ESCAPE;
        decoder->escaped = false;
    } else if (byte == HIL_SLIP_ESCAPE) {
        decoder->escaped = true;
        return false;
    }
    if (decoder->count < HIL_SERIAL_BODY)
        decoder->body[decoder->count++] = byte;
    else
        decoder->count = HIL_SERIAL_BODY + 1; /* too long: wait for the next delimiter */
    return false;
}

#endif
