/* Decoders of the general-purpose formats that a file or a prior may hold. docs/format.md and
 * docs/format-exact.md say where each is used.
 *
 * They are written here so that the decoder needs no library. Each returns new memory from the
 * work's pool, and fails on data that is damaged or does not have the size that was expected. */
#ifndef UNPACK_H
#define UNPACK_H

#include "work.h"

/* Inflates raw Deflate (RFC 1951) that holds at most `limit` bytes. */
Bytes inflate_up_to(Work *work, Bytes data, uint64_t limit);

/* Inflates only the start of raw Deflate: at least `count` bytes, unless it holds fewer. */
Bytes inflate_start(Work *work, Bytes data, size_t count);

/* Inflates raw Deflate that holds exactly `size` bytes. */
uint8_t *inflate_exactly(Work *work, Bytes data, uint64_t size);

/* Decodes a Zstandard frame (RFC 8878), without its magic, that holds exactly `size` bytes. */
uint8_t *decode_zstd(Work *work, Bytes data, uint64_t size);

/* Decodes a lossless WebP bitstream (RFC 9649), without its signature and size, to ARGB pixels. */
uint32_t *decode_webp(Work *work, Bytes data, int height, int width);

/* Puts together `count` values of `bytes` each, from the lowest byte of every value, then the next
 * byte of every value, and so on. Numbers are stored that way because it compresses better. */
static inline void unshuffle(const uint8_t *byte_planes, int64_t count, int bytes,
                             uint8_t *values) {
    for (int byte = 0; byte < bytes; byte++) {
        for (int64_t n = 0; n < count; n++) {
            values[n * bytes + byte] = byte_planes[byte * count + n];
        }
    }
}

#endif
