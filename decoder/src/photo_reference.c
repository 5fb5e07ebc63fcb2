/* Prepares the picture that a `photo` payload is predicted from: "The reference" in
 * docs/format-photo.md.
 *
 * The reference is not subtracted. It is split into a pyramid of its own, in this picture's steps,
 * and the context model decides at each place how far to trust it. A picture that is coded as grey
 * takes only the reference's Y. */
#include "photo_level.h"

/* The gain is coded as its difference from 1, in 1,024ths, by a code of this order. */
#define GAIN_ONE 1024
#define GAIN_ORDER 7
#define MAX_GAIN (32 * GAIN_ONE)

/* A block of this side counts as unchanged if all its samples are within this many steps. */
#define BLOCK_SIDE 8
#define UNCHANGED_STEPS 0.25f

/* Decodes the factor by which the reference is brightened. */
static float decode_gain(RangeDecoder *coder) {
    if (!decode_bits(coder, 1)) return 1;
    int64_t gain = clamp64(GAIN_ONE + decode_signed(coder, GAIN_ORDER), -MAX_GAIN, MAX_GAIN);
    return (float)gain / GAIN_ONE;
}

/* Returns whether a sample of interleaved Y, U and V is of a colour that the picture codes. */
static inline bool is_coded(ptrdiff_t index, bool has_colour) {
    return has_colour || index % COLOURS == 0;
}

/* Copies the low band of a split picture, which is its even rows and columns. */
static void copy_low_band(const float *split_picture, ptrdiff_t split_width, float *low_band,
                          ptrdiff_t rows, ptrdiff_t columns) {
    for (ptrdiff_t y = 0; y < rows; y++) {
        for (ptrdiff_t x = 0; x < columns; x++) {
            const float *pixel = split_picture + COLOURS * (2 * y * split_width + 2 * x);
            memcpy(low_band + COLOURS * (y * columns + x), pixel, COLOURS * sizeof(float));
        }
    }
}

/* Decodes the reference's gain, applies it, and writes each level's picture in new memory, split
 * into four interleaved bands. */
void split_reference(Work *work, RangeDecoder *coder, const float *reference,
                     const PyramidShape *shape, bool has_colour,
                     float *split_pictures[MAX_LEVELS]) {
    float gain = decode_gain(coder);
    for (int index = 0; index < shape->level_count; index++) {
        int height = shape->heights[index];
        int width = shape->widths[index];
        ptrdiff_t count = COLOURS * (ptrdiff_t)height * width;
        float *picture = ALLOCATE(float, count);
        if (index == 0) {
            for (ptrdiff_t n = 0; n < count; n++) {
                picture[n] = is_coded(n, has_colour) ? reference[n] * gain : 0;
            }
        } else {
            copy_low_band(split_pictures[index - 1], shape->widths[index - 1], picture, height,
                          width);
        }
        split_level(picture, height, width);
        split_pictures[index] = picture;
    }
}

/* Gives a level its reference's four bands. The low band counts the file's steps, and the others
 * count local steps, as the level's own do. */
void set_reference_bands(Work *work, Level *level, const float *split_picture) {
    float inverse_step = (float)(1 / step_size(level->step_index));
    level->reference_planes = ALLOCATE(float, COLOURS *PLANE_COUNT *(int64_t)level->place_count);
    const float *pixel = split_picture;
    for (int y = 0; y < level->height; y++) {
        for (int x = 0; x < level->width; x++) {
            int band = band_of_pixel(y, x);
            int place = place_at(level, y / 2, x / 2);
            float *coefficients = reference_at(level, band, place);
            for (int colour = 0; colour < COLOURS; colour++) {
                float steps = pixel[colour] * inverse_step;
                coefficients[colour] =
                    round_to_grid(band == LOW ? steps : steps / ratio_at(level, place, colour));
            }
            pixel += COLOURS;
        }
    }
}

/* A block of samples, within planes whose rows are `pitch` samples apart. */
typedef struct {
    float *samples;
    const float *reference; /* These are the reference's samples at the same position. */
    ptrdiff_t rows;
    ptrdiff_t row_size;
    ptrdiff_t pitch;
    bool has_colour;
} Block;

/* Returns the reference's value for one sample of a block, which is 0 for a colour that is not
 * coded. */
static inline float reference_sample(const Block *block, ptrdiff_t index) {
    return is_coded(index, block->has_colour) ? block->reference[index] : 0;
}

/* Returns whether every sample of a block differs from the reference's by less than `bound`. */
static bool is_unchanged(const Block *block, float bound) {
    for (ptrdiff_t y = 0; y < block->rows; y++) {
        for (ptrdiff_t n = y * block->pitch; n < y * block->pitch + block->row_size; n++) {
            if (!(fabsf(block->samples[n] - reference_sample(block, n)) < bound)) return false;
        }
    }
    return true;
}

/* Replaces a block's samples with the reference's. */
static void copy_from_reference(const Block *block) {
    for (ptrdiff_t y = 0; y < block->rows; y++) {
        for (ptrdiff_t n = y * block->pitch; n < y * block->pitch + block->row_size; n++) {
            block->samples[n] = reference_sample(block, n);
        }
    }
}

/* Gives each block of a picture's exact planes the reference's values, if it hardly differs from
 * them. Otherwise a still scene would drift a little with each picture of a chain. */
void restore_unchanged_blocks(float *planes, const float *reference, const Canvas *canvas,
                              float step) {
    ptrdiff_t pitch = COLOURS * (ptrdiff_t)canvas->width;
    for (int top = 0; top < canvas->height; top += BLOCK_SIDE) {
        for (int left = 0; left < canvas->width; left += BLOCK_SIDE) {
            ptrdiff_t corner = top * pitch + COLOURS * left;
            Block block = {.samples = planes + corner,
                           .reference = reference + corner,
                           .rows = (ptrdiff_t)min64(BLOCK_SIDE, canvas->height - top),
                           .row_size = COLOURS * (ptrdiff_t)min64(BLOCK_SIDE, canvas->width - left),
                           .pitch = pitch,
                           .has_colour = canvas->has_colour};
            if (is_unchanged(&block, UNCHANGED_STEPS * step)) copy_from_reference(&block);
        }
    }
}
