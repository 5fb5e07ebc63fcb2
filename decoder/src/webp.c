/* Lossless WebP, as RFC 9649 specifies it. */
#include <stdlib.h>

#include "huffman.h"
#include "unpack.h"

#define LITERALS 256
#define LENGTHS 24
#define NEAR 120
#define MOST_SYMBOLS (LITERALS + LENGTHS + 2048)
#define OPAQUE 0xFF000000u

enum { GREEN, RED, BLUE, ALPHA, DISTANCE, CODES };
enum { PREDICTOR, COLOUR, SUBTRACT_GREEN, PALETTE, TRANSFORMS };

_Noreturn static void wrong(Work *work) {
    fail_damaged(work, "its WebP data is impossible");
}

static int number_of(Work *work, BitReader *bits, int count) {
    return (int)read_bits(work, bits, count);
}

/* A code of one symbol takes no bits. */
static int symbol_of(Work *work, const Huffman *code, BitReader *bits) {
    return code->used == 1 ? code->symbols[0] : huffman_symbol(work, code, bits);
}

static void read_lengths(Work *work, BitReader *bits, uint8_t *lengths, int count) {
    static const uint8_t order[19] = {17, 18, 0, 1,  2,  3,  4,  5,  16, 6,
                                      7,  8,  9, 10, 11, 12, 13, 14, 15};
    uint8_t own[19] = {0};
    for (int n = 0, given = 4 + number_of(work, bits, 4); n < given; n++) {
        own[order[n]] = (uint8_t)number_of(work, bits, 3);
    }
    Huffman code;
    uint16_t symbols[19];
    huffman_of(work, &code, own, 19, symbols);
    int left = count, last = 8;
    if (number_of(work, bits, 1)) {
        left = 2 + number_of(work, bits, 2 + 2 * number_of(work, bits, 3));
    }
    for (int done = 0; done < count && left--;) {
        int symbol = symbol_of(work, &code, bits), times = 1;
        if (symbol >= 16) {
            times = (symbol == 18 ? 11 : 3) + number_of(work, bits, symbol == 18 ? 7 : symbol - 14);
        }
        if (times > count - done) wrong(work);
        last = symbol && symbol < 16 ? symbol : last;
        memset(lengths + done, symbol && symbol <= 16 ? last : 0, (size_t)times);
        done += times;
    }
}

static void read_code(Work *work, BitReader *bits, Huffman *code, int count) {
    uint8_t lengths[MOST_SYMBOLS] = {0};
    int used = 0;
    if (number_of(work, bits, 1)) {
        bool has_two = number_of(work, bits, 1);
        lengths[number_of(work, bits, number_of(work, bits, 1) ? 8 : 1)] = 1;
        if (has_two) lengths[number_of(work, bits, 8)] = 1;
    } else {
        read_lengths(work, bits, lengths, count);
    }
    for (int n = 0; n < count; n++) {
        used += lengths[n] > 0;
    }
    huffman_of(work, code, lengths, count, ALLOCATE(uint16_t, used));
}

static int64_t span_of(Work *work, BitReader *bits, int symbol) {
    if (symbol < 4) return symbol + 1;
    int extra = (symbol - 2) / 2;
    return ((2 + symbol % 2) << extra) + number_of(work, bits, extra) + 1;
}

/* The short distances, as (left, up): the nearest first, then the steepest, and then the left one.
 */
static void near_places(int places[NEAR][2]) {
    int count = 0;
    for (int square = 1; count < NEAR; square++) {
        for (int up = 7; up >= 0; up--) {
            for (int left = 8; left >= (up ? -7 : 1); left--) {
                if (left * left + up * up == square) {
                    places[count][0] = left, places[count++][1] = up;
                }
            }
        }
    }
}

static uint32_t *read_image(Work *work, BitReader *bits, int height, int width, bool is_main) {
    int64_t size = (int64_t)height * width;
    uint32_t *pixels = ALLOCATE(uint32_t, size), *groups = NULL, recent[2048] = {0};
    void *start = mark_memory(work);
    int cache_bits = 0, block_bits = 0, count = 1, near[NEAR][2];
    if (number_of(work, bits, 1) &&
        ((cache_bits = number_of(work, bits, 4)) < 1 || cache_bits > 11)) {
        wrong(work);
    }
    if (is_main && number_of(work, bits, 1)) block_bits = 2 + number_of(work, bits, 3);
    int across = (int)ceil_div(width, 1 << block_bits),
        down = (int)ceil_div(height, 1 << block_bits);
    if (block_bits) groups = read_image(work, bits, down, across, false);
    for (int n = 0; groups && n < down * across; n++) {
        count = (int)max64(count, (groups[n] = groups[n] >> 8 & 0xFFFF) + 1);
    }
    if ((uint64_t)count > bits->data.size) wrong(work);
    Huffman *codes = ALLOCATE(Huffman, CODES * count);
    int greens = LITERALS + LENGTHS + (cache_bits ? 1 << cache_bits : 0);
    for (int n = 0; n < CODES * count; n++) {
        read_code(work, bits, &codes[n],
                  n % CODES == GREEN      ? greens
                  : n % CODES == DISTANCE ? 40
                                          : 256);
    }
    near_places(near);
    for (int64_t at = 0, length; at < size;) {
        int64_t block = (at / width >> block_bits) * across + (at % width >> block_bits),
                distance = 0;
        const Huffman *own = codes + CODES * (groups ? groups[block] : 0);
        int symbol = symbol_of(work, &own[GREEN], bits);
        uint32_t pixel = (uint32_t)symbol << 8;
        length = 1;
        if (symbol < LITERALS) {
            pixel |= (uint32_t)symbol_of(work, &own[RED], bits) << 16;
            pixel |= (uint32_t)symbol_of(work, &own[BLUE], bits);
            pixel |= (uint32_t)symbol_of(work, &own[ALPHA], bits) << 24;
        } else if (symbol >= LITERALS + LENGTHS) {
            pixel = recent[symbol - LITERALS - LENGTHS];
        } else {
            length = span_of(work, bits, symbol - LITERALS);
            distance = span_of(work, bits, symbol_of(work, &own[DISTANCE], bits)) - NEAR;
            if (distance <= 0) {
                const int *place = near[distance + NEAR - 1];
                distance = max64(place[0] + place[1] * width, 1);
            }
            if (distance > at || length > size - at) wrong(work);
        }
        for (; length--; at++) {
            pixels[at] = distance ? pixels[at - distance] : pixel;
            if (cache_bits) recent[pixels[at] * 0x1E35A7BDu >> (32 - cache_bits)] = pixels[at];
        }
    }
    release_since(work, start);
    return pixels;
}

static int channel(uint32_t pixel, int n) {
    return (int)(pixel >> 8 * n & 255);
}

static uint32_t sum_of(uint32_t a, uint32_t b) {
    const uint32_t even = 0xFF00FFu;
    return (((a & even) + (b & even)) & even) | (((a & ~even) + (b & ~even)) & ~even);
}

static uint32_t mean_of(uint32_t a, uint32_t b) {
    return (a & b) + ((a ^ b) >> 1 & 0x7F7F7F7Fu);
}

static uint32_t predicted(int mode, uint32_t left, const uint32_t *above) {
    uint32_t top = above[0], corner = above[-1], ahead = above[1], result = 0;
    int lean = 0;
    switch (mode) {
    case 1:
        return left;
    case 2:
        return top;
    case 3:
        return ahead;
    case 4:
        return corner;
    case 5:
        return mean_of(mean_of(left, ahead), top);
    case 6:
        return mean_of(left, corner);
    case 7:
        return mean_of(left, top);
    case 8:
        return mean_of(corner, top);
    case 9:
        return mean_of(top, ahead);
    case 10:
        return mean_of(mean_of(left, corner), mean_of(top, ahead));
    case 11:
        for (int n = 0; n < 4; n++) {
            lean += abs(channel(top, n) - channel(corner, n)) -
                    abs(channel(left, n) - channel(corner, n));
        }
        return lean < 0 ? left : top;
    case 12:
    case 13:
        for (int n = 0; n < 4; n++) {
            int both = channel(left, n) + channel(top, n), own = channel(corner, n);
            int value = mode == 12 ? both - own : both / 2 + (both / 2 - own) / 2;
            result |= (uint32_t)clamp64(value, 0, 255) << 8 * n;
        }
        return result;
    default:
        return OPAQUE;
    }
}

typedef struct {
    int kind, width, bits; /* The width is that of its result. */
    uint32_t *data, colours[256];
} Transform;

static uint32_t recoloured(uint32_t pixel, uint32_t factors) {
    int green = (int8_t)channel(pixel, 1);
    int red = (channel(pixel, 2) + ((int8_t)channel(factors, 0) * green >> 5)) & 255;
    int blue = channel(pixel, 0) + ((int8_t)channel(factors, 1) * green >> 5) +
               ((int8_t)channel(factors, 2) * (int8_t)red >> 5);
    return (pixel & 0xFF00FF00u) | (uint32_t)(red << 16 | (blue & 255));
}

static uint32_t *undone(Work *work, const Transform *own, uint32_t *pixels, int height) {
    int64_t width = own->width, across = ceil_div(width, 1 << own->bits);
    uint32_t *result = own->kind == PALETTE ? ALLOCATE(uint32_t, height * width) : pixels;
    for (int64_t y = 0; y < height; y++) {
        for (int64_t x = 0; x < width; x++) {
            uint32_t *pixel = &result[y * width + x];
            if (own->kind == PALETTE) {
                int depth = 8 >> own->bits,
                    packed = channel(pixels[y * across + (x >> own->bits)], 1);
                *pixel = own->colours[packed >> x % (1 << own->bits) * depth & ((1 << depth) - 1)];
            } else if (own->kind == SUBTRACT_GREEN) {
                *pixel = sum_of(*pixel, (uint32_t)channel(*pixel, 1) * 0x10001u);
            } else {
                uint32_t block = own->data[(y >> own->bits) * across + (x >> own->bits)];
                if (own->kind == COLOUR) {
                    *pixel = recoloured(*pixel, block);
                } else if (!y) {
                    *pixel = sum_of(*pixel, x ? pixel[-1] : OPAQUE);
                } else if (!x) {
                    *pixel = sum_of(*pixel, pixel[-width]);
                } else {
                    *pixel =
                        sum_of(*pixel, predicted(channel(block, 1) & 15, pixel[-1], pixel - width));
                }
            }
        }
    }
    return result;
}

uint32_t *decode_webp(Work *work, Bytes data, int height, int width) {
    BitReader bits = {data, 0};
    Transform transforms[TRANSFORMS] = {0};
    int count = 0, seen = 0;
    while (number_of(work, &bits, 1)) {
        int kind = number_of(work, &bits, 2);
        if (seen >> kind & 1) wrong(work);
        seen |= 1 << kind;
        Transform *own = &transforms[count++];
        own->kind = kind, own->width = width;
        if (kind == PALETTE) {
            int colours = 1 + number_of(work, &bits, 8);
            const uint32_t *steps = read_image(work, &bits, 1, colours, false);
            for (int n = 0; n < colours; n++) {
                own->colours[n] = sum_of(steps[n], n ? own->colours[n - 1] : 0);
            }
            own->bits = (colours <= 2) + (colours <= 4) + (colours <= 16);
            width = (int)ceil_div(width, 1 << own->bits);
        } else if (kind != SUBTRACT_GREEN) {
            int side = 1 << (own->bits = 2 + number_of(work, &bits, 3));
            own->data = read_image(work, &bits, (int)ceil_div(height, side),
                                   (int)ceil_div(width, side), false);
        }
    }
    uint32_t *pixels = read_image(work, &bits, height, width, true);
    while (count--) {
        pixels = undone(work, &transforms[count], pixels, height);
    }
    return pixels;
}
