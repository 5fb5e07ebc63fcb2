/* Decodes a picture that has only two different pixels, such as a mask or a scan of text: "Two
 * colours" in docs/format-exact.md.
 *
 * Each pixel is one bit, coded in the context that its 16 nearest decoded neighbours name. Most of
 * those 65,536 contexts are rare, so each starts from a coarse one that only six neighbours name.
 */
#include "exact_context.h"
#include "exact_parts.h"

#define NEIGHBOUR_COUNT 16
#define CONTEXT_COUNT (1 << NEIGHBOUR_COUNT)
#define COARSE_CONTEXT_COUNT (1 << 6)

/* A context remembers about this many bits. The format calls it `N`. */
#define CONTEXT_MEMORY 2000

/* The neighbours lie within this many rows, and this many columns to either side. */
#define HELD_ROWS 3
#define MARGIN 4

/* The neighbours as (down, right), from the context's highest bit to its lowest. */
static const int8_t NEIGHBOURS[NEIGHBOUR_COUNT][2] = {
    {0, -4},  {0, -3}, {-1, -3}, {-1, 3}, {-2, -2}, {-2, 2}, {-2, -1}, {-2, 1},
    {-1, -2}, {-1, 2}, {-2, 0},  {0, -2}, {-1, -1}, {-1, 1}, {-1, 0},  {0, -1}};

/* Returns the number of the context for column `x`. `rows` has the bits of the current row, and
 * then those of the two above it. */
static int context_number(uint8_t *const rows[HELD_ROWS], int64_t x) {
    int number = 0;
    for (int n = 0; n < NEIGHBOUR_COUNT; n++) {
        int up = -NEIGHBOURS[n][0];
        number = 2 * number + rows[up][x + NEIGHBOURS[n][1]];
    }
    return number;
}

/* Decodes the volume's samples from its two pixels and a stream of bits that choose between them.
 * With no stream, every pixel is the first. */
void decode_two_colours(Work *work, Bytes data, const Volume *volume) {
    size_t pixel_bytes = (size_t)(volume->sides[CHANNELS] * volume->type.bytes);
    int64_t height = volume->sides[SLICES] * volume->sides[ROWS];
    int64_t width = volume->sides[COLUMNS];
    const uint8_t *colours = read_bytes(work, &data, 2 * (uint64_t)pixel_bytes).data;
    uint8_t *output = volume->samples;
    if (data.size == 0) {
        for (int64_t pixel = 0; pixel < height * width; pixel++) {
            memcpy(output + (size_t)pixel * pixel_bytes, colours, pixel_bytes);
        }
        return;
    }

    RangeDecoder coder = start_range_decoder(data, false);
    Context *contexts = ALLOCATE(Context, CONTEXT_COUNT);
    Context coarse_contexts[COARSE_CONTEXT_COUNT] = {0};
    int64_t pitch = width + 2 * MARGIN;
    uint8_t *ring = ALLOCATE(uint8_t, HELD_ROWS * pitch);
    for (int64_t y = 0; y < height; y++) {
        uint8_t *rows[HELD_ROWS];
        for (int up = 0; up < HELD_ROWS; up++) {
            rows[up] = ring + (y + HELD_ROWS - up) % HELD_ROWS * pitch + MARGIN;
        }
        for (int64_t x = 0; x < width; x++) {
            int number = context_number(rows, x);
            Context *context = &contexts[number];
            Context *coarse = &coarse_contexts[number % COARSE_CONTEXT_COUNT];
            if (context->count == 0) *context = (Context){.bias = coarse->bias, .count = 1};
            int bit = decode_in_context(&coder, context, CONTEXT_MEMORY);
            adapt_context(coarse, bit, CONTEXT_MEMORY);
            rows[0][x] = (uint8_t)bit;
            memcpy(output, bit ? colours + pixel_bytes : colours, pixel_bytes);
            output += pixel_bytes;
        }
        check_range_decoder(work, &coder);
    }
    finish_range_decoder(work, &coder);
}
