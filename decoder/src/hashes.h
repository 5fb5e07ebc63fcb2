/* The checksum and the hash that docs/format.md uses: CRC-32 guards files and tiles, and SHA-256
 * names priors and references. */
#ifndef HASHES_H
#define HASHES_H

#include "work.h"

#define HASH_BYTES 32

/* Returns the CRC-32 of some data, as PNG and zlib have it. `crc` is that of the bytes before, or
 * 0. */
uint32_t crc32_of(uint32_t crc, Bytes data);

/* Writes the SHA-256 of some data. */
void sha256_of(Bytes data, uint8_t hash[HASH_BYTES]);

#endif
