/* The general-purpose formats that a file may hold. */
#ifndef UNPACK_H
#define UNPACK_H

#include "work.h"

/* Raw Deflate (RFC 1951) of at most `limit` bytes. */
Bytes inflate_up_to(Work *work, Bytes data, uint64_t limit);
/* Of exactly `size`. */
uint8_t *inflate_exactly(Work *work, Bytes data, uint64_t size);

/* A Zstandard frame (RFC 8878), without its magic, of exactly `size` bytes. */
uint8_t *decode_zstd(Work *work, Bytes data, uint64_t size);

/* A lossless WebP bitstream (RFC 9649), after its signature and size. Pixels are ARGB. */
uint32_t *decode_webp(Work *work, Bytes data, int height, int width);

#endif
