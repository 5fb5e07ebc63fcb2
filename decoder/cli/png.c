/* PNG, with Paeth's filter and a Deflate of runs and Huffman codes. That is quick, and suits
 * photos. */
#include "png.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK (1 << 17)
#define SYMBOLS 286
#define END 256
#define LONGEST_RUN 258

typedef struct {
    Sink sink;
    void *user;
    uint32_t table[256], sums[2];
    uint64_t bits;
    int bit_count;
    size_t waiting, packed;
    uint8_t plain[BLOCK], bytes[2 * BLOCK + 1024];
} Stream;

static void put_number(uint8_t *out, uint32_t number) {
    for (int n = 0; n < 4; n++) {
        out[n] = (uint8_t)(number >> (24 - 8 * n));
    }
}

static uint32_t put_checked(Stream *own, uint32_t crc, const void *data, size_t size) {
    own->sink(own->user, data, size);
    for (size_t n = 0; n < size; n++) {
        crc = own->table[(crc ^ ((const uint8_t *)data)[n]) & 255] ^ crc >> 8;
    }
    return crc;
}

/* Its content is the two pieces. */
static void put_chunk(Stream *own, const char *name, bayesinr_bytes first, bayesinr_bytes second) {
    uint8_t number[4];
    put_number(number, (uint32_t)(first.size + second.size));
    own->sink(own->user, number, 4);
    uint32_t crc = put_checked(own, UINT32_MAX, name, 4);
    if (first.size) crc = put_checked(own, crc, first.data, first.size);
    if (second.size) crc = put_checked(own, crc, second.data, second.size);
    put_number(number, ~crc);
    own->sink(own->user, number, 4);
}

static void put_bits(Stream *own, uint32_t value, int count) {
    own->bits |= (uint64_t)value << own->bit_count;
    for (own->bit_count += count; own->bit_count >= 8; own->bit_count -= 8, own->bits >>= 8) {
        own->bytes[own->packed++] = (uint8_t)own->bits;
    }
}

/* Huffman's, with the counts flattened until no code is longer than 15 bits. */
static void code_lengths(const uint32_t *counts, uint8_t *lengths) {
    for (int shift = 0, longest = 16; longest > 15; shift++) {
        uint32_t weights[2 * SYMBOLS];
        int parents[2 * SYMBOLS] = {0}, nodes = SYMBOLS;
        for (int n = 0; n < SYMBOLS; n++) {
            weights[n] = counts[n] ? (counts[n] >> shift) + 1 : 0;
        }
        for (;; nodes++) {
            int a = -1, b = -1;
            for (int n = 0; n < nodes; n++) {
                if (!weights[n] || parents[n]) continue;
                if (a < 0 || weights[n] < weights[a]) {
                    b = a, a = n;
                } else if (b < 0 || weights[n] < weights[b]) {
                    b = n;
                }
            }
            if (b < 0) break;
            weights[nodes] = weights[a] + weights[b], parents[a] = parents[b] = nodes;
        }
        longest = 0;
        for (int n = 0; n < SYMBOLS; n++) {
            lengths[n] = 0;
            for (int at = n; parents[at]; at = parents[at]) {
                lengths[n]++;
            }
            longest = lengths[n] > longest ? lengths[n] : longest;
        }
    }
}

static uint32_t reversed(uint32_t code, int length) {
    uint32_t result = 0;
    while (length--) {
        result = result << 1 | (code & 1), code >>= 1;
    }
    return result;
}

/* The symbol at `*at`, which it moves on. A run repeats the byte before, and has extra bits. */
static int next_symbol(const Stream *own, size_t *at, uint32_t *extra, int *extra_bits) {
    size_t run = 0;
    while (*at && *at + run < own->waiting && run < LONGEST_RUN &&
           own->plain[*at + run] == own->plain[*at - 1]) {
        run++;
    }
    *extra = 0, *extra_bits = 0;
    if (run < 4) return own->plain[(*at)++];
    *at += run;
    if (run == LONGEST_RUN) return SYMBOLS - 1;
    for (run -= 3; run >> *extra_bits >= 8;) {
        ++*extra_bits;
    }
    *extra = (uint32_t)run % (1u << *extra_bits);
    return END + 1 + 4 * *extra_bits + (int)(run >> *extra_bits);
}

static void put_block(Stream *own, bool is_last) {
    uint32_t counts[SYMBOLS] = {[0] = 1, [END] = 1}, codes[SYMBOLS], extra, next = 0;
    uint8_t lengths[SYMBOLS];
    int extra_bits;
    for (size_t at = 0; at < own->waiting;) {
        counts[next_symbol(own, &at, &extra, &extra_bits)]++;
    }
    code_lengths(counts, lengths);
    for (int length = 1; length < 16; length++, next *= 2) {
        for (int n = 0; n < SYMBOLS; n++) {
            if (lengths[n] == length) codes[n] = reversed(next++, length);
        }
    }
    /* The lengths take four bits each, and both codes of distances take one. */
    put_bits(own, is_last | 2u << 1 | (SYMBOLS - 257) << 3 | 1 << 8 | 15 << 13, 17);
    for (int n = 0; n < 19; n++) {
        put_bits(own, n < 3 ? 0 : 4, 3);
    }
    for (int n = 0; n < SYMBOLS + 2; n++) {
        put_bits(own, reversed(n < SYMBOLS ? lengths[n] : 1, 4), 4);
    }
    for (size_t at = 0; at < own->waiting;) {
        int symbol = next_symbol(own, &at, &extra, &extra_bits);
        put_bits(own, codes[symbol] | extra << lengths[symbol],
                 lengths[symbol] + extra_bits + (symbol > END));
    }
    put_bits(own, codes[END], lengths[END]);
    if (is_last) {
        put_bits(own, 0, -own->bit_count & 7);
        put_number(own->bytes + own->packed, own->sums[1] << 16 | own->sums[0]), own->packed += 4;
    }
    put_chunk(own, "IDAT", (bayesinr_bytes){own->bytes, own->packed}, (bayesinr_bytes){0});
    own->waiting = own->packed = 0;
}

static void add_to_sums(uint32_t sums[2], uint8_t byte) {
    if ((sums[0] += byte) >= 65521) sums[0] -= 65521;
    if ((sums[1] += sums[0]) >= 65521) sums[1] -= 65521;
}

static void put_byte(Stream *own, int byte) {
    if (own->waiting == BLOCK) put_block(own, false);
    add_to_sums(own->sums, own->plain[own->waiting++] = (uint8_t)byte);
}

/* zlib's stored blocks, after the profile's name. */
static bool put_profile(Stream *own, bayesinr_bytes profile) {
    uint8_t *data = malloc(profile.size + 5 * (profile.size / 65535 + 1) + 4), *out = data;
    uint32_t sums[2] = {1, 0};
    if (!data) return false;
    for (size_t at = 0; at < profile.size; at++) {
        size_t size = profile.size - at < 65535 ? profile.size - at : 65535;
        const uint8_t head[5] = {at + size == profile.size, (uint8_t)size, (uint8_t)(size >> 8),
                                 (uint8_t)~size, (uint8_t)(~size >> 8)};
        if (at % 65535 == 0) out = (uint8_t *)memcpy(out, head, 5) + 5;
        add_to_sums(sums, *out++ = profile.data[at]);
    }
    put_number(out, sums[1] << 16 | sums[0]);
    put_chunk(own, "iCCP", (bayesinr_bytes){(const uint8_t *)"ICC Profile\0\0\x78\1", 15},
              (bayesinr_bytes){data, (size_t)(out + 4 - data)});
    free(data);
    return true;
}

/* PNG takes only a short key in Latin-1. A zero in ours starts the text's language. */
static void put_text(Stream *own, bayesinr_bytes key, bayesinr_bytes text) {
    uint8_t start[79 + 5] = {0};
    size_t size = 0;
    for (; size < key.size && size < 79 && key.data[size]; size++) {
        start[size] = key.data[size] >= ' ' && key.data[size] < 127 ? key.data[size] : '?';
    }
    if (size) put_chunk(own, "iTXt", (bayesinr_bytes){start, size + 5}, text);
}

static int paeth(int left, int above, int corner) {
    int by_left = abs(above - corner), by_above = abs(left - corner),
        by_corner = abs(left + above - 2 * corner);
    return by_left <= by_above && by_left <= by_corner ? left
           : by_above <= by_corner                     ? above
                                                       : corner;
}

bool write_png(Sink sink, void *user, const bayesinr_image *image, const bayesinr_page *page) {
    Stream *own = calloc(1, sizeof *own);
    if (!own) return false;
    own->sink = sink, own->user = user, own->sums[0] = 1;
    for (uint32_t n = 0; n < 256; n++) {
        own->table[n] = n;
        for (int bit = 0; bit < 8; bit++) {
            own->table[n] = own->table[n] >> 1 ^ (own->table[n] & 1) * 0xEDB88320u;
        }
    }
    uint8_t header[13] = {[8] = (uint8_t)(8 * page->type.bytes),
                          [9] = (uint8_t)(page->colours - 1 + 4 * page->has_alpha)};
    put_number(header, (uint32_t)page->width), put_number(header + 4, (uint32_t)page->height);
    sink(user, "\x89PNG\r\n\x1A\n", 8);
    const struct {
        const char *name, *start;
        size_t start_size;
        bayesinr_bytes content;
    } chunks[] = {{"IHDR", "", 0, {header, 13}},
                  {"cICP", "", 0, image->code_points},
                  {"sRGB", "", 0, {(const uint8_t *)"", image->is_srgb && !image->profile.size}},
                  {"gAMA", "", 0, image->gamma},
                  {"cHRM", "", 0, image->primaries},
                  {"eXIf", "", 0, image->exif},
                  {"iTXt", "XML:com.adobe.xmp\0\0\0\0", 22, image->xmp}};
    for (size_t n = 0; n < sizeof chunks / sizeof *chunks; n++) {
        if (chunks[n].content.size) {
            put_chunk(own, chunks[n].name,
                      (bayesinr_bytes){(const uint8_t *)chunks[n].start, chunks[n].start_size},
                      chunks[n].content);
        }
    }
    for (int n = 0; n < image->text_count; n++) {
        put_text(own, image->texts[2 * n], image->texts[2 * n + 1]);
    }
    bool is_done = !image->profile.size || put_profile(own, image->profile);
    ptrdiff_t bytes = page->type.bytes, pixel = page->channels * bytes, pitch = page->width * pixel;
    put_bits(own, 0x0178, 16);
    for (ptrdiff_t y = 0; y < page->height; y++) {
        put_byte(own, 4);
        for (ptrdiff_t x = 0; x < page->width; x++) {
            for (ptrdiff_t n = 0; n < (page->colours + page->has_alpha) * bytes; n++) {
                const uint8_t *at =
                    (const uint8_t *)page->samples + y * pitch + x * pixel + (n ^ (bytes - 1));
                put_byte(own, *at - paeth(x ? at[-pixel] : 0, y ? at[-pitch] : 0,
                                          x && y ? at[-pixel - pitch] : 0));
            }
        }
    }
    put_block(own, true);
    put_chunk(own, "IEND", (bayesinr_bytes){0}, (bayesinr_bytes){0});
    free(own);
    return is_done;
}
