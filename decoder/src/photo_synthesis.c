/* Turns the finest level of a `photo` picture into pixels: "Synthesis" in docs/format-photo.md.
 * `synthesise`, at the end, is the way in.
 *
 * - A convolutional network reads the context model's last state and the picture's detail, on the
 *   level's grid of half the size. It gives each pixel a change and some features. The file's own
 *   SIREN reads those and the pixel's neighbours, and gives a further change.
 * - No stage of the network is held whole. Each keeps its last three rows, and runs one row behind
 *   the stage before it. A thread takes a strip of rows, and works out again the few beyond it that
 *   it needs.
 * - This is ordinary floating point. Nothing that is decoded later depends on it. */
#include "photo_level.h"

/* A thread is only worth starting for this many rows of the grid, since strips overlap. */
#define ROWS_PER_TASK 32

/* A block's filter reads three rows of the stage before it. */
#define STAGE_ROWS 3

/* The SIREN reads a pixel's neighbours this far away in Y, and in U and V. */
#define LUMA_REACH 2
#define CHROMA_REACH 1
#define WINDOW_ROWS (2 * LUMA_REACH + 1)

/* The head's change of a colour is divided by this, which gives local steps. */
#define CHANGE_DIVISOR 10

/* What the threads share. */
typedef struct {
    const Level *level;
    const float *picture; /* It is (height, width, 3), in the file's steps. */
    const Siren *siren;
    const Canvas *canvas;
} SynthesisJob;

/* One thread's buffers. */
typedef struct {
    const SynthesisJob *job;
    const Level *level;

    /* A row of zeros, and then three rows for the stem and for each block. A row has a place of
     * zeros at each end. The activations are int16 or floats, as the prior says. */
    char *activations;
    ptrdiff_t place_bytes;
    ptrdiff_t row_bytes;

    /* The picture around one row of pixels, as (3 colours, 5 rows, pitch), with its edges repeated.
     */
    float *window;
    int window_pitch;

    /* The detail of four rows of pixels, by their numbers modulo 4. Each is (pixels, 3 colours),
     * with a pixel of zeros at each end. */
    float *details;
    int detail_pitch;

    void *patches;       /* These are the stem's patches of detail, for one row of the grid. */
    float *float_states; /* This is one row of the state, if the stem needs it as floats. */
    float *head_outputs; /* These are for one row of the grid. */
    float *siren_workspace;
} Strip;

/* Returns the first place in row `y` of a stage's activations. Stage 0 is the stem's, and each
 * later one is a block's. A row outside the grid is zeros. */
static char *stage_row(const Strip *strip, int stage, int y) {
    bool is_outside = y < 0 || y >= strip->level->rows;
    ptrdiff_t row = is_outside ? 0 : 1 + STAGE_ROWS * stage + y % STAGE_ROWS;
    return strip->activations + row * strip->row_bytes + strip->place_bytes;
}

/* Returns the first pixel of one colour in the window's row that lies `down` from its middle. */
static inline float *window_row(const Strip *strip, int colour, int down) {
    int row = WINDOW_ROWS * colour + LUMA_REACH + down;
    return strip->window + row * strip->window_pitch + LUMA_REACH;
}

/* Fills the window with the rows of the picture that lie within `reach` of row `y`. */
static void fill_window(const Strip *strip, int y, int reach) {
    const Level *level = strip->level;
    int width = level->width;
    int stop = strip->window_pitch - LUMA_REACH;
    for (int down = -reach; down <= reach; down++) {
        const float *pixels =
            strip->job->picture + COLOURS * clamp64(y + down, 0, level->height - 1) * width;
        for (int colour = 0; colour < COLOURS; colour++) {
            float *row = window_row(strip, colour, down);
            for (int x = 0; x < width; x++) {
                row[x] = pixels[COLOURS * x + colour];
            }
            for (int x = -LUMA_REACH; x < 0; x++) {
                row[x] = row[0];
            }
            for (int x = width; x < stop; x++) {
                row[x] = row[width - 1];
            }
        }
    }
}

/* Returns the ratio of a pixel's step to the file's. A pixel beyond the right edge takes the last.
 */
static inline float ratio_at_pixel(const Level *level, int y, int x) {
    int place = place_at(level, y / 2, (int)min64(x / 2, level->columns - 1));
    return ratio_of_shift(level->photo, level->shifts[place]);
}

/* Returns the buffer for the detail of a row of pixels, which may be the row above the first. */
static float *detail_row(const Strip *strip, int y) {
    return strip->details + (y + PATCH_SIDE) % PATCH_SIDE * strip->detail_pitch;
}

/* Finds the detail of a row of pixels: how far each is from the mean of its 3 by 3, in local steps,
 * with large values compressed. A row outside the grid is zeros. */
static void find_detail(const Strip *strip, int y) {
    const Level *level = strip->level;
    float *details = detail_row(strip, y);
    memset(details, 0, sizeof(float) * (size_t)strip->detail_pitch);
    if (y < 0 || y >= 2 * level->rows) return;
    fill_window(strip, y, 1);
    for (int colour = 0; colour < COLOURS; colour++) {
        const float *above = window_row(strip, colour, -1);
        const float *middle = window_row(strip, colour, 0);
        const float *below = window_row(strip, colour, 1);
        for (int x = 0; x < 2 * level->columns; x++) {
            float sum = 0;
            for (int n = x - 1; n <= x + 1; n++) {
                sum += above[n] + middle[n] + below[n];
            }
            float detail = (middle[x] - sum / SQUARE_TAPS) / ratio_at_pixel(level, y, x);
            details[COLOURS * (x + 1) + colour] = detail / sqrtf(fabsf(detail) + 1);
        }
    }
}

/* Writes the patch of detail around each place in row `y` of the grid, as (4 rows, 4 columns, 3
 * colours). Each reaches one pixel beyond its place's 2 by 2. */
static void gather_patches(const Strip *strip, int y, bool is_integer) {
    const int patch_row_size = PATCH_SIDE * COLOURS;
    for (int row = 0; row < PATCH_SIDE; row++) {
        const float *details = detail_row(strip, 2 * y - 1 + row);
        for (int x = 0; x < strip->level->columns; x++) {
            const float *input = details + 2 * COLOURS * x;
            int start = PATCH_SIZE * x + patch_row_size * row;
            if (is_integer) {
                int16_t *output = (int16_t *)strip->patches + start;
                for (int n = 0; n < patch_row_size; n++) {
                    output[n] = (int16_t)round_evenf(
                        clampf(ACTIVATION_ONE * input[n], -ACTIVATION_LIMIT, ACTIVATION_LIMIT));
                }
            } else {
                memcpy((float *)strip->patches + start, input,
                       sizeof(float) * (size_t)patch_row_size);
            }
        }
    }
}

/* Runs the stem on row `y` of the grid. Unless that is the strip's first, the upper two of its four
 * rows of detail are there already. */
static void run_stem(const Strip *strip, int y, bool is_first_row) {
    const Level *level = strip->level;
    const Network *stem = &level->photo->stem;
    for (int row = is_first_row ? 0 : 2; row < PATCH_SIDE; row++) {
        find_detail(strip, 2 * y - 1 + row);
    }
    gather_patches(strip, y, stem->is_integer);

    const int16_t *states = state_at(level, place_at(level, y, 0));
    NetworkCall call = {
        .source = states, .extras = strip->patches, .target = stage_row(strip, 0, y)};
    if (!stem->is_integer) {
        for (int n = 0; n < level->columns * stem->channels; n++) {
            strip->float_states[n] = (float)states[n] / ACTIVATION_ONE;
        }
        call.source = strip->float_states;
    }
    kernels()->run_network(stem, &call, level->columns);
}

/* Runs a residual block on row `y` of the grid. The stage before it has rows y - 1 to y + 1. */
static void run_block(const Strip *strip, int block, int y) {
    const char *input = stage_row(strip, block, y);
    ptrdiff_t tap_offsets[3][3];
    for (int down = -1; down <= 1; down++) {
        ptrdiff_t row_offset = (stage_row(strip, block, y + down) - input) / strip->place_bytes;
        for (int right = -1; right <= 1; right++) {
            tap_offsets[1 + down][1 + right] = row_offset + right;
        }
    }
    NetworkCall call = {.source = input,
                        .tap_offsets = (const ptrdiff_t *)tap_offsets,
                        .residual = input,
                        .target = stage_row(strip, block + 1, y)};
    kernels()->run_network(&strip->level->photo->blocks[block], &call, strip->level->columns);
}

/* A batch of neighbouring pixels in one row, on their way through the SIREN. */
typedef struct {
    int y;
    int left;
    float ratios[SIREN_BATCH]; /* These are of each pixel's step to the file's. */
    float inverse_ratios[SIREN_BATCH];
    float changes[COLOURS][SIREN_BATCH]; /* These are the head's, in local steps. */
} PixelBatch;

/* Fills in a batch's ratios and changes, and writes the SIREN's learned features for it. The head's
 * output 4c + 2j + k is channel c of the pixel j rows and k columns into its place. */
static void read_head_outputs(const Strip *strip, PixelBatch *batch, float *features) {
    const Level *level = strip->level;
    float unit = level->photo->head.is_integer ? 1.0f / ACTIVATION_ONE : 1;
    /* Both pixels of a place in this row have their outputs side by side. */
    for (int n = 0; n < SIREN_BATCH; n += 2) {
        int x = batch->left + n;
        int64_t column = min64(x / 2, level->columns - 1);
        const float *outputs = strip->head_outputs + column * pad_to_16(SYNTHESIS_OUTPUTS) +
                               band_of_pixel(batch->y, 0);
        batch->ratios[n] = ratio_at_pixel(level, batch->y, x);
        batch->ratios[n + 1] = batch->ratios[n];
        for (int colour = 0; colour < COLOURS; colour++) {
            memcpy(&batch->changes[colour][n], outputs + PIXELS_PER_PLACE * colour,
                   2 * sizeof(float));
        }
        for (int feature = 0; feature < LEARNED_FEATURES; feature++) {
            memcpy(features + feature * SIREN_BATCH + n,
                   outputs + PIXELS_PER_PLACE * (COLOURS + feature), 2 * sizeof(float));
        }
    }
    for (int n = 0; n < SIREN_BATCH; n++) {
        batch->inverse_ratios[n] = 1 / batch->ratios[n];
        for (int colour = 0; colour < COLOURS; colour++) {
            batch->changes[colour][n] *= unit / CHANGE_DIVISOR;
        }
    }
    for (int n = 0; n < LEARNED_FEATURES * SIREN_BATCH; n++) {
        features[n] *= unit;
    }
}

/* Writes a feature for each neighbour within `reach`, row by row, and for each of the colours from
 * `first_colour` to `last_colour`. Returns where the next feature goes. */
static float *write_neighbour_features(const Strip *strip, const PixelBatch *batch, int reach,
                                       int first_colour, int last_colour, float *output) {
    const Kernels *fastest = kernels();
    for (int down = -reach; down <= reach; down++) {
        for (int right = -reach; right <= reach; right++) {
            if (down == 0 && right == 0) continue;
            for (int colour = first_colour; colour <= last_colour; colour++) {
                const float *pixels = window_row(strip, colour, 0) + batch->left;
                const float *neighbours = window_row(strip, colour, down) + batch->left + right;
                fastest->soften_differences(neighbours, pixels, batch->inverse_ratios, output);
                output += SIREN_BATCH;
            }
        }
    }
    return output;
}

/* Runs the SIREN on a batch of pixels from column `left` of row `y`, and paints them. The window
 * and the head's outputs are those of that row. */
static void paint_batch(const Strip *strip, int y, int left) {
    const Level *level = strip->level;
    float step = (float)step_size(level->step_index);
    PixelBatch batch;
    batch.y = y;
    batch.left = left;

    float *features = strip->siren_workspace;
    read_head_outputs(strip, &batch, features);
    features += LEARNED_FEATURES * SIREN_BATCH;
    features = write_neighbour_features(strip, &batch, LUMA_REACH, 0, 0, features);
    features = write_neighbour_features(strip, &batch, CHROMA_REACH, 1, 2, features);
    for (int colour = 0; colour < COLOURS; colour++) {
        const float *pixels = window_row(strip, colour, 0) + left;
        for (int n = 0; n < SIREN_BATCH; n++) {
            features[colour * SIREN_BATCH + n] = pixels[n] * (step / MIDDLE_LEVEL);
        }
    }
    const float *siren_changes = kernels()->run_siren(strip->job->siren, strip->siren_workspace);

    float planes[COLOURS * SIREN_BATCH];
    for (int colour = 0; colour < COLOURS; colour++) {
        const float *pixels = window_row(strip, colour, 0) + left;
        for (int n = 0; n < SIREN_BATCH; n++) {
            float change = batch.changes[colour][n] + siren_changes[colour * SIREN_BATCH + n];
            planes[colour * SIREN_BATCH + n] = step * (pixels[n] + batch.ratios[n] * change);
        }
    }
    int count = (int)min64(SIREN_BATCH, level->width - left);
    paint_row(strip->job->canvas, y, left, count, planes, SIREN_BATCH);
}

/* Runs the head on row `y` of the grid, and paints the two rows of pixels that it covers. */
static void paint_grid_row(const Strip *strip, int y) {
    const Level *level = strip->level;
    NetworkCall call = {.source = stage_row(strip, level->photo->block_count, y),
                        .target = strip->head_outputs,
                        .writes_floats = true};
    kernels()->run_network(&level->photo->head, &call, level->columns);
    for (int row = 2 * y; row < min64(2 * y + 2, level->height); row++) {
        fill_window(strip, row, LUMA_REACH);
        for (int left = 0; left < level->width; left += SIREN_BATCH) {
            paint_batch(strip, row, left);
        }
    }
}

/* Returns one thread's buffers, all zero. */
static Strip new_strip(Work *work, const SynthesisJob *job) {
    const Level *level = job->level;
    const Photo *photo = level->photo;
    int columns = level->columns;
    Strip strip = {.job = job, .level = level};

    ptrdiff_t activation_bytes = photo->stem.is_integer ? sizeof(int16_t) : sizeof(float);
    strip.place_bytes = level->tier->width * activation_bytes;
    strip.row_bytes = (columns + 2) * strip.place_bytes;
    int row_count = 1 + STAGE_ROWS * (1 + photo->block_count);
    strip.activations = allocate(work, (uint64_t)row_count, (size_t)strip.row_bytes);

    strip.window_pitch = (int)ceil_div(2 * columns, SIREN_BATCH) * SIREN_BATCH + 2 * LUMA_REACH;
    strip.window = ALLOCATE(float, COLOURS *WINDOW_ROWS *strip.window_pitch);
    strip.detail_pitch = COLOURS * (2 * columns + 2);
    strip.details = ALLOCATE(float, PATCH_SIDE *strip.detail_pitch);
    strip.patches = ALLOCATE(float, PATCH_SIZE *columns);
    strip.float_states = ALLOCATE(float, level->tier->width *columns);
    strip.head_outputs = ALLOCATE(float, pad_to_16(SYNTHESIS_OUTPUTS) * columns);
    strip.siren_workspace = ALLOCATE(float, siren_workspace_size(job->siren));
    return strip;
}

/* Paints the pixels of some rows of the grid. The context is a SynthesisJob. The stem leads by one
 * row for each block, and so starts and stops that many rows beyond the strip. */
static void synthesise_rows_task(Work *work, void *context, int64_t first, int64_t stop) {
    Strip strip = new_strip(work, context);
    int rows = strip.level->rows;
    int block_count = strip.level->photo->block_count;
    int first_stem_row = (int)max64(first - block_count, 0);
    for (int stem_row = first_stem_row; stem_row < stop + block_count; stem_row++) {
        if (stem_row < rows) run_stem(&strip, stem_row, stem_row == first_stem_row);
        for (int block = 0; block < block_count; block++) {
            int y = stem_row - 1 - block;
            int later_blocks = block_count - 1 - block;
            if (y >= max64(first - later_blocks, 0) && y < rows) run_block(&strip, block, y);
        }
        int finished_row = stem_row - block_count;
        if (finished_row >= first) paint_grid_row(&strip, finished_row);
    }
}

/* Paints the canvas from the finest level's state and its merged picture, which counts steps. */
void synthesise(Work *work, const Level *level, const float *picture, const Siren *siren,
                const Canvas *canvas) {
    SynthesisJob job = {.level = level, .picture = picture, .siren = siren, .canvas = canvas};
    run_in_parallel(work, level->rows, ROWS_PER_TASK, synthesise_rows_task, &job);
}
