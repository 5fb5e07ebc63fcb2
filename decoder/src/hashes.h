#ifndef HASHES_H
#define HASHES_H

#include "work.h"

#define HASH_BYTES 32

/* `crc` is that of the bytes before, or 0. */
uint32_t crc32_of(uint32_t crc, Bytes data);
void sha256_of(Bytes data, uint8_t hash[HASH_BYTES]);

#endif
