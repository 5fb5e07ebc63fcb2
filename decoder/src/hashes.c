#include "hashes.h"

#include "bytes.h"

uint32_t crc32_of(uint32_t crc, Bytes data) {
    uint32_t table[16];
    for (uint32_t n = 0; n < 16; n++) {
        table[n] = n;
        for (int bit = 0; bit < 4; bit++) {
            table[n] = table[n] >> 1 ^ (table[n] & 1) * 0xEDB88320u;
        }
    }
    crc = ~crc;
    for (size_t n = 0; n < data.size; n++) {
        crc ^= data.data[n];
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

static uint32_t turned(uint32_t x, int bits) {
    return x >> bits | x << (32 - bits);
}

static void absorb(uint32_t state[8], const uint32_t constants[64], const uint8_t *block) {
    uint32_t words[64];
    for (int n = 0; n < 16; n++) {
        words[n] = (uint32_t)big_endian(block + 4 * n, 4);
    }
    for (int n = 16; n < 64; n++) {
        uint32_t early = words[n - 15], late = words[n - 2];
        words[n] = words[n - 16] + words[n - 7] +
                   (turned(early, 7) ^ turned(early, 18) ^ early >> 3) +
                   (turned(late, 17) ^ turned(late, 19) ^ late >> 10);
    }
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    for (int n = 0; n < 64; n++) {
        uint32_t first = h + (turned(e, 6) ^ turned(e, 11) ^ turned(e, 25)) + ((e & f) ^ (~e & g)) +
                         constants[n] + words[n];
        uint32_t second =
            (turned(a, 2) ^ turned(a, 13) ^ turned(a, 22)) + ((a & b) | (c & (a | b)));
        h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
    }
    const uint32_t added[8] = {a, b, c, d, e, f, g, h};
    for (int n = 0; n < 8; n++) {
        state[n] += added[n];
    }
}

void sha256_of(Bytes data, uint8_t hash[HASH_BYTES]) {
    /* FIPS 180-4: the fractions of the first primes' square roots and cube roots. */
    uint32_t state[8], constants[64];
    for (int count = 0, number = 2; count < 64; number++) {
        int factor = 2;
        while (number % factor) {
            factor++;
        }
        if (factor < number) continue;
        if (count < 8) state[count] = (uint32_t)(uint64_t)ldexp(sqrt(number), 32);
        constants[count++] = (uint32_t)(uint64_t)ldexp(cbrt(number), 32);
    }
    size_t rest = data.size % 64, length = rest < 56 ? 64 : 128;
    for (size_t at = 0; at + 64 <= data.size; at += 64) {
        absorb(state, constants, data.data + at);
    }
    uint8_t last[128] = {0};
    if (rest) memcpy(last, data.data + data.size - rest, rest);
    last[rest] = 0x80;
    for (size_t n = 0; n < 8; n++) {
        last[length - 1 - n] = (uint8_t)((uint64_t)data.size * 8 >> 8 * n);
    }
    for (size_t at = 0; at < length; at += 64) {
        absorb(state, constants, last + at);
    }
    for (int n = 0; n < HASH_BYTES; n++) {
        hash[n] = (uint8_t)(state[n / 4] >> (24 - 8 * (n % 4)));
    }
}
