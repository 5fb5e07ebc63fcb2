/* Decodes a lossless WebP bitstream, as RFC 9649 specifies it. It is method 4 of
 * docs/format-exact.md. `decode_webp`, at the end, is the way in.
 *
 * - The stream lists up to four transforms, and then the transformed pixels. The transforms are
 *   undone in reverse order.
 * - Each pixel is a literal, a copy of earlier pixels, or an entry in a cache of recent colours.
 * - A transform's parameters, and the map of which codes each block uses, are themselves small
 *   images that are coded in the same way.
 * - A pixel is a 32-bit ARGB value. Arithmetic on pixels is on each byte, modulo 256. */
#include <stdlib.h>

#include "huffman.h"
#include "unpack.h"

/* The green code has the 256 values, then the lengths of copies, and then the cache's entries. */
#define LITERAL_SYMBOLS 256
#define LENGTH_SYMBOLS 24
#define FIRST_CACHE_SYMBOL (LITERAL_SYMBOLS + LENGTH_SYMBOLS)
#define DISTANCE_SYMBOLS 40

#define MAX_CACHE_BITS 11
#define MAX_SYMBOLS (FIRST_CACHE_SYMBOL + (1 << MAX_CACHE_BITS))
#define CACHE_HASH_MULTIPLIER 0x1E35A7BDu

/* The first so many distances name nearby pixels in two dimensions. */
#define NEARBY_COUNT 120

#define OPAQUE_BLACK 0xFF000000u
#define RED_AND_BLUE 0x00FF00FFu
#define ALPHA_AND_GREEN 0xFF00FF00u

/* A pixel's bytes, from the lowest. */
enum { BLUE, GREEN, RED, ALPHA, CHANNEL_COUNT };

/* The five codes of a group, in the order that they are sent. */
enum { GREEN_CODE, RED_CODE, BLUE_CODE, ALPHA_CODE, DISTANCE_CODE, CODES_PER_GROUP };

enum {
    TRANSFORM_PREDICTOR,
    TRANSFORM_COLOUR,
    TRANSFORM_SUBTRACT_GREEN,
    TRANSFORM_PALETTE,
    TRANSFORM_COUNT
};

/* A small image with one pixel for each square block of a larger one. */
typedef struct {
    uint32_t *pixels;
    int block_bits; /* A block's side is 2 to this power. */
    int blocks_down;
    int blocks_across;
} BlockImage;

/* The Huffman codes of an image. */
typedef struct {
    Huffman *codes;    /* They come in groups of five. */
    BlockImage groups; /* It gives each block's group. If it has no pixels, there is one group. */
    int cache_bits;    /* The cache has 2 to this power entries, or none if this is 0. */
} ImageCodes;

/* A pixel that lies near the current one, and before it. */
typedef struct {
    int left;
    int up;
} Nearby;

/* One transform that the encoder applied. */
typedef struct {
    int kind;
    int width;             /* The image has this width once the transform is undone. */
    BlockImage parameters; /* These are each block's predictor, or its colour factors. */
    int packing_bits;      /* With a palette, 2 to this power indices share one pixel. */
    uint32_t palette[256];
} Transform;

static uint32_t *read_image(Work *work, BitReader *reader, int height, int width, bool is_main);

/* Fails because the stream breaks the RFC. */
_Noreturn static void fail_invalid(Work *work) {
    fail_damaged(work, "its WebP data is impossible");
}

/* Returns one byte of a pixel. */
static inline int channel_of(uint32_t pixel, int channel) {
    return (int)(pixel >> (8 * channel) & 255);
}

/* Reads one symbol. In WebP, a code that has only one takes no bits. */
static int read_symbol(Work *work, const Huffman *code, BitReader *reader) {
    return code->symbol_count == 1 ? code->symbols[0] : read_huffman_symbol(work, code, reader);
}

/* Reads the lengths of a code that has one or two symbols, which are simply named. */
static void read_simple_lengths(Work *work, BitReader *reader, uint8_t *lengths) {
    bool has_second = read_field(work, reader, 1);
    int first_bits = read_field(work, reader, 1) ? 8 : 1;
    lengths[read_field(work, reader, first_bits)] = 1;
    if (has_second) lengths[read_field(work, reader, 8)] = 1;
}

/* Reads the lengths of a code's `count` symbols, which are sent through a small code of their own.
 */
static void read_coded_lengths(Work *work, BitReader *reader, uint8_t *lengths, int count) {
    static const uint8_t order[LENGTH_SYMBOL_COUNT] = {17, 18, 0, 1,  2,  3,  4,  5,  16, 6,
                                                       7,  8,  9, 10, 11, 12, 13, 14, 15};
    Huffman length_code;
    uint16_t length_symbols[LENGTH_SYMBOL_COUNT];
    read_length_code(work, reader, order, &length_code, length_symbols);

    /* The stream may say that it stops early, which leaves the other lengths at 0. */
    int max_symbols = count;
    if (read_field(work, reader, 1)) {
        int bits = 2 + 2 * read_field(work, reader, 3);
        max_symbols = 2 + read_field(work, reader, bits);
    }

    int repeated_length = 8; /* A repeat is of the last length that was not 0, or else of this. */
    int done = 0;
    for (int n = 0; n < max_symbols && done < count; n++) {
        int symbol = read_symbol(work, &length_code, reader);
        int run = read_run_length(work, reader, symbol);
        if (run > count - done) fail_invalid(work);
        if (symbol > 0 && symbol < REPEAT_LENGTH) repeated_length = symbol;
        bool is_zero = symbol == 0 || symbol > REPEAT_LENGTH;
        memset(lengths + done, is_zero ? 0 : repeated_length, (size_t)run);
        done += run;
    }
}

/* Reads a Huffman code of `count` symbols. */
static void read_code(Work *work, BitReader *reader, Huffman *code, int count) {
    uint8_t lengths[MAX_SYMBOLS] = {0};
    if (read_field(work, reader, 1)) {
        read_simple_lengths(work, reader, lengths);
    } else {
        read_coded_lengths(work, reader, lengths, count);
    }
    int used = 0;
    for (int symbol = 0; symbol < count; symbol++) {
        used += lengths[symbol] > 0;
    }
    build_huffman(work, code, lengths, count, ALLOCATE(uint16_t, used));
}

/* Reads the size of a block, and then an image with a pixel for each block of a larger image. */
static BlockImage read_block_image(Work *work, BitReader *reader, int height, int width) {
    BlockImage image = {.block_bits = 2 + read_field(work, reader, 3)};
    image.blocks_down = (int)ceil_div(height, 1 << image.block_bits);
    image.blocks_across = (int)ceil_div(width, 1 << image.block_bits);
    image.pixels = read_image(work, reader, image.blocks_down, image.blocks_across, false);
    return image;
}

/* Returns the pixel for the block that holds (y, x) of the larger image. */
static inline uint32_t block_at(const BlockImage *image, int64_t y, int64_t x) {
    return image
        ->pixels[(y >> image->block_bits) * image->blocks_across + (x >> image->block_bits)];
}

/* Reads an image's size of cache and its codes. Only the main image may have several groups. */
static ImageCodes read_image_codes(Work *work, BitReader *reader, int height, int width,
                                   bool is_main) {
    ImageCodes image = {0};
    if (read_field(work, reader, 1)) {
        image.cache_bits = read_field(work, reader, 4);
        if (image.cache_bits < 1 || image.cache_bits > MAX_CACHE_BITS) fail_invalid(work);
    }

    int group_count = 1;
    if (is_main && read_field(work, reader, 1)) {
        image.groups = read_block_image(work, reader, height, width);
        uint32_t *groups = image.groups.pixels;
        for (int n = 0; n < image.groups.blocks_down * image.groups.blocks_across; n++) {
            groups[n] =
                groups[n] >> 8 & UINT16_MAX; /* A group's number is in the red and the green. */
            group_count = (int)max64(group_count, groups[n] + 1);
        }
    }
    /* Each group takes more than a byte, so a short stream cannot claim much memory. */
    if ((uint64_t)group_count > reader->data.size) fail_invalid(work);

    int cache_size = image.cache_bits ? 1 << image.cache_bits : 0;
    const int symbol_counts[CODES_PER_GROUP] = {FIRST_CACHE_SYMBOL + cache_size, LITERAL_SYMBOLS,
                                                LITERAL_SYMBOLS, LITERAL_SYMBOLS, DISTANCE_SYMBOLS};
    image.codes = ALLOCATE(Huffman, CODES_PER_GROUP * group_count);
    for (int n = 0; n < CODES_PER_GROUP * group_count; n++) {
        read_code(work, reader, &image.codes[n], symbol_counts[n % CODES_PER_GROUP]);
    }
    return image;
}

/* Writes the RFC's table of nearby pixels. It has the nearest first, then the steepest, and then
 * the one further left. */
static void list_nearby_pixels(Nearby nearby[NEARBY_COUNT]) {
    int count = 0;
    for (int squared_distance = 1; count < NEARBY_COUNT; squared_distance++) {
        for (int up = 7; up >= 0; up--) {
            int rightmost = up > 0 ? -7 : 1;
            for (int left = 8; left >= rightmost; left--) {
                if (left * left + up * up == squared_distance) {
                    nearby[count] = (Nearby){.left = left, .up = up};
                    count++;
                }
            }
        }
    }
}

/* Returns the length or the distance, from 1 up, that a symbol and its extra bits stand for. */
static int64_t read_extra_bits(Work *work, BitReader *reader, int symbol) {
    if (symbol < 4) return symbol + 1;
    int extra_bits = (symbol - 2) / 2;
    return ((2 + symbol % 2) << extra_bits) + read_field(work, reader, extra_bits) + 1;
}

/* Reads how many pixels back a copy starts, in an image of this width. */
static int64_t read_distance(Work *work, BitReader *reader, const Huffman *code,
                             const Nearby *nearby, int width) {
    int64_t number = read_extra_bits(work, reader, read_symbol(work, code, reader));
    if (number > NEARBY_COUNT) return number - NEARBY_COUNT;
    Nearby pixel = nearby[number - 1];
    return max64(pixel.left + pixel.up * width, 1);
}

/* Reads the rest of a literal pixel whose green is known. */
static uint32_t read_literal(Work *work, BitReader *reader, const Huffman *group, int green) {
    uint32_t red = (uint32_t)read_symbol(work, &group[RED_CODE], reader);
    uint32_t blue = (uint32_t)read_symbol(work, &group[BLUE_CODE], reader);
    uint32_t alpha = (uint32_t)read_symbol(work, &group[ALPHA_CODE], reader);
    return alpha << 24 | red << 16 | (uint32_t)green << 8 | blue;
}

/* Reads an image's codes and then its pixels, which it returns in new memory. */
static uint32_t *read_image(Work *work, BitReader *reader, int height, int width, bool is_main) {
    int64_t size = (int64_t)height * width;
    uint32_t *pixels = ALLOCATE(uint32_t, size);
    void *mark = mark_memory(work);
    ImageCodes image = read_image_codes(work, reader, height, width, is_main);
    Nearby nearby[NEARBY_COUNT];
    list_nearby_pixels(nearby);
    uint32_t cache[1 << MAX_CACHE_BITS] = {0};

    int64_t position = 0;
    while (position < size) {
        const Huffman *group = image.codes;
        if (image.groups.pixels) {
            group += CODES_PER_GROUP * block_at(&image.groups, position / width, position % width);
        }
        int symbol = read_symbol(work, &group[GREEN_CODE], reader);
        int64_t length = 1;
        if (symbol < LITERAL_SYMBOLS) {
            pixels[position] = read_literal(work, reader, group, symbol);
        } else if (symbol >= FIRST_CACHE_SYMBOL) {
            pixels[position] = cache[symbol - FIRST_CACHE_SYMBOL];
        } else {
            length = read_extra_bits(work, reader, symbol - LITERAL_SYMBOLS);
            int64_t distance = read_distance(work, reader, &group[DISTANCE_CODE], nearby, width);
            if (distance > position || length > size - position) fail_invalid(work);
            for (int64_t n = position; n < position + length; n++) {
                pixels[n] = pixels[n - distance];
            }
        }
        if (image.cache_bits) {
            for (int64_t n = position; n < position + length; n++) {
                cache[pixels[n] * CACHE_HASH_MULTIPLIER >> (32 - image.cache_bits)] = pixels[n];
            }
        }
        position += length;
    }
    release_since(work, mark);
    return pixels;
}

/* Adds two pixels, byte by byte. Alternate bytes are added apart, so that no carry crosses over. */
static inline uint32_t add_pixels(uint32_t a, uint32_t b) {
    uint32_t red_and_blue = ((a & RED_AND_BLUE) + (b & RED_AND_BLUE)) & RED_AND_BLUE;
    uint32_t alpha_and_green = ((a & ALPHA_AND_GREEN) + (b & ALPHA_AND_GREEN)) & ALPHA_AND_GREEN;
    return red_and_blue | alpha_and_green;
}

/* Returns the mean of two pixels, byte by byte and rounded down. */
static inline uint32_t average(uint32_t a, uint32_t b) {
    return (a & b) + ((a ^ b) >> 1 & 0x7F7F7F7Fu);
}

/* Returns whichever of the left and the top pixel is nearer to left + top - corner. */
static uint32_t select_nearer(uint32_t left, uint32_t top, uint32_t corner) {
    int left_distance = 0;
    int top_distance = 0;
    for (int n = 0; n < CHANNEL_COUNT; n++) {
        left_distance += abs(channel_of(top, n) - channel_of(corner, n));
        top_distance += abs(channel_of(left, n) - channel_of(corner, n));
    }
    return left_distance < top_distance ? left : top;
}

/* Continues the slope from the corner to the mean of left and top: fully, or by half as much. */
static inline uint32_t extrapolate(uint32_t left, uint32_t top, uint32_t corner, bool by_half) {
    uint32_t pixel = 0;
    for (int n = 0; n < CHANNEL_COUNT; n++) {
        int sum = channel_of(left, n) + channel_of(top, n);
        int start = channel_of(corner, n);
        int value = by_half ? sum / 2 + (sum / 2 - start) / 2 : sum - start;
        pixel |= (uint32_t)clamp64(value, 0, 255) << (8 * n);
    }
    return pixel;
}

/* Returns what one of the RFC's 14 predictors expects. `above` points to the pixel above. */
static uint32_t predict(int mode, uint32_t left, const uint32_t *above) {
    uint32_t corner = above[-1];
    uint32_t top = above[0];
    uint32_t top_right = above[1];
    switch (mode) {
    case 1:
        return left;
    case 2:
        return top;
    case 3:
        return top_right;
    case 4:
        return corner;
    case 5:
        return average(average(left, top_right), top);
    case 6:
        return average(left, corner);
    case 7:
        return average(left, top);
    case 8:
        return average(corner, top);
    case 9:
        return average(top, top_right);
    case 10:
        return average(average(left, corner), average(top, top_right));
    case 11:
        return select_nearer(left, top, corner);
    case 12:
        return extrapolate(left, top, corner, false);
    case 13:
        return extrapolate(left, top, corner, true);
    default:
        return OPAQUE_BLACK;
    }
}

/* Adds each pixel's prediction to it, in place. The first row and column have fixed predictors. */
static void undo_predictor(const Transform *transform, uint32_t *pixels, int height) {
    int64_t width = transform->width;
    for (int64_t y = 0; y < height; y++) {
        for (int64_t x = 0; x < width; x++) {
            uint32_t *pixel = &pixels[y * width + x];
            uint32_t prediction;
            if (y == 0) {
                prediction = x == 0 ? OPAQUE_BLACK : pixel[-1];
            } else if (x == 0) {
                prediction = pixel[-width];
            } else {
                int mode = channel_of(block_at(&transform->parameters, y, x), GREEN) & 15;
                prediction = predict(mode, pixel[-1], pixel - width);
            }
            *pixel = add_pixels(*pixel, prediction);
        }
    }
}

/* Returns what one channel adds to another. Both bytes are signed, and the factor counts 32nds. */
static inline int colour_delta(int factor, int value) {
    return (int8_t)factor * (int8_t)value >> 5;
}

/* Adds back to red and blue, in place, the parts of them that green and red predicted. */
static void undo_colour(const Transform *transform, uint32_t *pixels, int height) {
    int64_t width = transform->width;
    for (int64_t y = 0; y < height; y++) {
        for (int64_t x = 0; x < width; x++) {
            uint32_t *pixel = &pixels[y * width + x];
            uint32_t factors = block_at(&transform->parameters, y, x);
            int green_to_red = channel_of(factors, BLUE);
            int green_to_blue = channel_of(factors, GREEN);
            int red_to_blue = channel_of(factors, RED);
            int green = channel_of(*pixel, GREEN);
            int red = (channel_of(*pixel, RED) + colour_delta(green_to_red, green)) & 255;
            int blue = channel_of(*pixel, BLUE) + colour_delta(green_to_blue, green) +
                       colour_delta(red_to_blue, red);
            *pixel = (*pixel & ALPHA_AND_GREEN) | (uint32_t)(red << 16 | (blue & 255));
        }
    }
}

/* Adds green back to red and blue, in place. */
static void undo_subtract_green(uint32_t *pixels, int64_t count) {
    for (int64_t n = 0; n < count; n++) {
        uint32_t green = (uint32_t)channel_of(pixels[n], GREEN);
        pixels[n] = add_pixels(pixels[n], green << 16 | green);
    }
}

/* Returns new pixels of the palette's colours, from the indices in the green of `packed`. */
static uint32_t *undo_palette(Work *work, const Transform *transform, const uint32_t *packed,
                              int height) {
    int64_t width = transform->width;
    int packing_bits = transform->packing_bits;
    int indices_per_pixel = 1 << packing_bits;
    int index_bits = 8 >> packing_bits;
    int64_t packed_width = ceil_div(width, indices_per_pixel);
    uint32_t *pixels = ALLOCATE(uint32_t, height * width);
    for (int64_t y = 0; y < height; y++) {
        for (int64_t x = 0; x < width; x++) {
            int indices = channel_of(packed[y * packed_width + (x >> packing_bits)], GREEN);
            int shift = (int)(x & (indices_per_pixel - 1)) * index_bits;
            pixels[y * width + x] = transform->palette[indices >> shift & ((1 << index_bits) - 1)];
        }
    }
    return pixels;
}

/* Reads a palette, each of whose colours is given by its difference from the last. A small one lets
 * several indices share a pixel. */
static void read_palette(Work *work, BitReader *reader, Transform *transform) {
    int count = 1 + read_field(work, reader, 8);
    const uint32_t *differences = read_image(work, reader, 1, count, false);
    uint32_t colour = 0;
    for (int n = 0; n < count; n++) {
        colour = add_pixels(colour, differences[n]);
        transform->palette[n] = colour;
    }
    if (count <= 2) {
        transform->packing_bits = 3;
    } else if (count <= 4) {
        transform->packing_bits = 2;
    } else if (count <= 16) {
        transform->packing_bits = 1;
    }
}

/* Decodes a bitstream, without its signature and size, and returns its ARGB pixels in new memory.
 */
uint32_t *decode_webp(Work *work, Bytes data, int height, int width) {
    BitReader reader = {.data = data};
    Transform transforms[TRANSFORM_COUNT] = {0};
    bool has_kind[TRANSFORM_COUNT] = {0};
    int count = 0;
    while (read_field(work, &reader, 1)) {
        int kind = read_field(work, &reader, 2);
        if (has_kind[kind]) fail_invalid(work);
        has_kind[kind] = true;
        Transform *transform = &transforms[count];
        count++;
        transform->kind = kind;
        transform->width = width;
        if (kind == TRANSFORM_PALETTE) {
            read_palette(work, &reader, transform);
            width = (int)ceil_div(width, 1 << transform->packing_bits);
        } else if (kind != TRANSFORM_SUBTRACT_GREEN) {
            transform->parameters = read_block_image(work, &reader, height, width);
        }
    }

    uint32_t *pixels = read_image(work, &reader, height, width, true);
    for (int n = count - 1; n >= 0; n--) {
        const Transform *transform = &transforms[n];
        if (transform->kind == TRANSFORM_PREDICTOR) {
            undo_predictor(transform, pixels, height);
        } else if (transform->kind == TRANSFORM_COLOUR) {
            undo_colour(transform, pixels, height);
        } else if (transform->kind == TRANSFORM_SUBTRACT_GREEN) {
            undo_subtract_green(pixels, (int64_t)height * transform->width);
        } else {
            pixels = undo_palette(work, transform, pixels, height);
        }
    }
    return pixels;
}
