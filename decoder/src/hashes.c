/* CRC-32, as "The container" in docs/format.md defines it, and SHA-256, as FIPS 180-4 does.
 *
 * Neither has a table written out. Each call computes the little that it needs, so there is no
 * shared state for threads to set up. */
#include "hashes.h"

#include "bytes.h"
#include "crc.h"

#define BLOCK_BYTES 64
#define BLOCK_WORDS 16
#define STATE_WORDS 8
#define ROUNDS 64

/* The message ends with a 1 bit, then zeros, and then its length in bits, in this many bytes. */
#define LENGTH_BYTES 8

/* A hash in progress. */
typedef struct {
    uint32_t state[STATE_WORDS];
    uint32_t round_constants[ROUNDS];
} Sha256;

/* Returns the CRC-32 of the bytes whose CRC is `crc` and then this data. */
uint32_t crc32_of(uint32_t crc, Bytes data) {
    CrcTables tables;
    fill_crc_tables(&tables);
    return extend_crc(&tables, crc, data);
}

/* Rotates a word to the right, by 1 to 31 bits. */
static inline uint32_t rotate(uint32_t x, int bits) {
    return x >> bits | x << (32 - bits);
}

/* Returns whether a number from 2 up is prime. */
static bool is_prime(int number) {
    for (int factor = 2; factor * factor <= number; factor++) {
        if (number % factor == 0) return false;
    }
    return true;
}

/* Returns the first 32 bits of a number's fraction. */
static uint32_t fraction_bits(double number) {
    return (uint32_t)(uint64_t)ldexp(number, 32);
}

/* Starts a hash. The standard takes its first state from the square roots of the first primes, and
 * its round constants from their cube roots. */
static void start_sha256(Sha256 *sha) {
    int count = 0;
    for (int number = 2; count < ROUNDS; number++) {
        if (!is_prime(number)) continue;
        if (count < STATE_WORDS) sha->state[count] = fraction_bits(sqrt(number));
        sha->round_constants[count] = fraction_bits(cbrt(number));
        count++;
    }
}

/* Mixes one block of 64 bytes into the state. The letters are those of the standard. */
static void hash_block(Sha256 *sha, const uint8_t *block) {
    uint32_t schedule[ROUNDS];
    for (int n = 0; n < BLOCK_WORDS; n++) {
        schedule[n] = (uint32_t)big_endian(block + 4 * n, 4);
    }
    for (int n = BLOCK_WORDS; n < ROUNDS; n++) {
        uint32_t early = schedule[n - 15];
        uint32_t late = schedule[n - 2];
        uint32_t sigma0 = rotate(early, 7) ^ rotate(early, 18) ^ (early >> 3);
        uint32_t sigma1 = rotate(late, 17) ^ rotate(late, 19) ^ (late >> 10);
        schedule[n] = schedule[n - 16] + schedule[n - 7] + sigma0 + sigma1;
    }

    uint32_t a = sha->state[0];
    uint32_t b = sha->state[1];
    uint32_t c = sha->state[2];
    uint32_t d = sha->state[3];
    uint32_t e = sha->state[4];
    uint32_t f = sha->state[5];
    uint32_t g = sha->state[6];
    uint32_t h = sha->state[7];
    for (int n = 0; n < ROUNDS; n++) {
        uint32_t choice = (e & f) ^ (~e & g);
        uint32_t majority = (a & b) | (c & (a | b));
        uint32_t t1 = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + choice +
                      sha->round_constants[n] + schedule[n];
        uint32_t t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + majority;
        h = g;
        g = f;
        f = e;
        e = d + t1;
        d = c;
        c = b;
        b = a;
        a = t1 + t2;
    }
    const uint32_t mixed[STATE_WORDS] = {a, b, c, d, e, f, g, h};
    for (int n = 0; n < STATE_WORDS; n++) {
        sha->state[n] += mixed[n];
    }
}

/* Writes the SHA-256 of some data. */
void sha256_of(Bytes data, uint8_t hash[HASH_BYTES]) {
    Sha256 sha;
    start_sha256(&sha);
    size_t rest = data.size % BLOCK_BYTES;
    for (size_t offset = 0; offset < data.size - rest; offset += BLOCK_BYTES) {
        hash_block(&sha, data.data + offset);
    }

    /* The last bytes and their padding make one block, or two if the length does not fit. */
    uint8_t tail[2 * BLOCK_BYTES] = {0};
    size_t tail_bytes = rest + 1 + LENGTH_BYTES <= BLOCK_BYTES ? BLOCK_BYTES : 2 * BLOCK_BYTES;
    if (rest) memcpy(tail, data.data + data.size - rest, rest);
    tail[rest] = 0x80;
    uint64_t bit_count = 8 * (uint64_t)data.size;
    for (size_t n = 0; n < LENGTH_BYTES; n++) {
        tail[tail_bytes - 1 - n] = (uint8_t)(bit_count >> (8 * n));
    }
    for (size_t offset = 0; offset < tail_bytes; offset += BLOCK_BYTES) {
        hash_block(&sha, tail + offset);
    }

    for (int n = 0; n < HASH_BYTES; n++) {
        hash[n] = (uint8_t)(sha.state[n / 4] >> (24 - 8 * (n % 4)));
    }
}
