/* CRC-32, as PNG and zlib have it, eight bytes at a time. The library and the program's PNG writer
 * both include this, since the library exports nothing but its header's names. */
#ifndef CRC_H
#define CRC_H

#include <string.h>

#include "bayesinr.h"

/* This is the polynomial 04C11DB7, with its lowest bit first. */
#define CRC_POLYNOMIAL 0xEDB88320u
#define CRC_STEP_BYTES 8

/* Table n has the remainder of each byte when n zeros follow it. */
typedef struct {
    uint32_t remainders[CRC_STEP_BYTES][256];
} CrcTables;

/* Fills in the tables. */
static inline void fill_crc_tables(CrcTables *tables) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++) {
            remainder = (remainder >> 1) ^ (remainder & 1 ? CRC_POLYNOMIAL : 0);
        }
        tables->remainders[0][byte] = remainder;
    }
    for (int zeros = 1; zeros < CRC_STEP_BYTES; zeros++) {
        for (int byte = 0; byte < 256; byte++) {
            uint32_t earlier = tables->remainders[zeros - 1][byte];
            tables->remainders[zeros][byte] = tables->remainders[0][earlier & 255] ^ (earlier >> 8);
        }
    }
}

/* Returns the CRC of the bytes whose CRC is `crc`, and then this data. That of no bytes is 0. */
static inline uint32_t extend_crc(const CrcTables *tables, uint32_t crc, bayesinr_bytes data) {
    crc = ~crc;
    size_t done = 0;
    for (; data.size - done >= CRC_STEP_BYTES; done += CRC_STEP_BYTES) {
        uint64_t word;
        memcpy(&word, data.data + done, sizeof word);
        word ^= crc;
        crc = 0;
        for (int n = 0; n < CRC_STEP_BYTES; n++) {
            crc ^= tables->remainders[CRC_STEP_BYTES - 1 - n][word >> (8 * n) & 255];
        }
    }
    for (; done < data.size; done++) {
        crc = tables->remainders[0][(crc ^ data.data[done]) & 255] ^ (crc >> 8);
    }
    return ~crc;
}

#endif
