/* Turns a `bayes` payload's weights into the planes that its SIREN reads: the first half of
 * "Drawing" in docs/format-bayes.md. `render_field`, at the end, is the way in.
 *
 * - There are six planes. Y, U and V are sums of each tile's functions under its weights. The other
 *   three are sums of the squared functions under variances, and say how uncertain a pixel is.
 * - Tiles are rendered basis by basis, and not in their own order, so that each basis is converted
 *   to floats once and stays in the cache.
 * - A filter across the tiles' borders then hides them, and flat areas are smoothed. */
#include "bayes_parts.h"

/* The bits of a tile's turn. The transposition comes after the two reversals. */
#define TURN_REVERSES_COLUMNS 1
#define TURN_REVERSES_ROWS 2
#define TURN_TRANSPOSES 4

/* The blur that finds flat areas is a triangle of 15 taps, whose weights add up to 64. */
#define BLUR_REACH 7
#define BLUR_TAPS (2 * BLUR_REACH + 1)
#define BLUR_TOTAL ((BLUR_REACH + 1) * (BLUR_REACH + 1))

/* An area whose detail has this mean square, in squared noises, loses half of that detail. */
#define FLAT_ENERGY 0.008f

/* Threads are only worth starting for planes of this many pixels. */
#define MIN_PARALLEL_PIXELS (1 << 16)

/* A row and a column. */
typedef struct {
    int y;
    int x;
} Point;

/* The orthonormal DCT-II of each size, as [size][frequency][position]. */
typedef struct {
    double cosines[COARSE_SIDE + 1][COARSE_SIDE][COARSE_SIDE];
} DctTables;

/* What the threads share. */
typedef struct {
    const Field *field;
    const Canvas *canvas;
    const float *means; /* They are (3, tiles). */
    float *planes;
    float variances[LOG_VARIANCE_OFFSET + MAX_LOG_VARIANCE +
                    1]; /* They are by offset log variance. */
} RenderJob;

/* One thread's buffers. Those for a tile have a row for each of three planes, and a fourth of zeros
 * that the matrix product needs. */
typedef struct {
    float *functions;         /* These are the current basis's, as (functions, pixels). */
    float *squared_functions; /* These are their squares. */
    float *predictor;         /* It is (8 neighbours, functions). */
    float *weights;           /* These are the current tile's, for Y, U and V. */
    float *variances;         /* These are its weights for the three further planes. */
    float *colour_sums;       /* These are its pixels in Y, U and V, not yet turned back. */
    float *variance_sums;     /* These are its pixels in the three further planes. */
} TileBuffers;

/* Fills in the DCT's tables. */
static void fill_dct_tables(DctTables *tables) {
    for (int size = 1; size <= COARSE_SIDE; size++) {
        for (int frequency = 0; frequency < size; frequency++) {
            double norm = sqrt((frequency == 0 ? 1.0 : 2.0) / size);
            for (int position = 0; position < size; position++) {
                tables->cosines[size][frequency][position] =
                    norm * cos(M_PI * frequency * (position + 0.5) / size);
            }
        }
    }
}

/* Returns how far one mean of a depth lies from its block's, by the inverse DCT of the block's
 * weights. `weights` are those of its plane at this depth. */
static float offset_from_block_mean(const DctTables *tables, const Depth *depth,
                                    const float *weights, int row, int column) {
    int y = row % COARSE_SIDE;
    int x = column % COARSE_SIDE;
    int height = coarse_block_side(row, depth->rows);
    int width = coarse_block_side(column, depth->columns);
    const float *block = weights + (row - y) * depth->columns + (column - x);
    double sum = 0;
    for (int down = 0; down < height; down++) {
        for (int across = down == 0 ? 1 : 0; across < width; across++) {
            sum += block[down * depth->columns + across] * tables->cosines[height][down][y] *
                   tables->cosines[width][across][x];
        }
    }
    return (float)(sum / sqrt((double)depth->area));
}

/* Returns each tile's mean, as (3, tiles). It refines each plane's average, one depth at a time. */
static float *find_tile_means(Work *work, const Field *field) {
    DctTables tables;
    fill_dct_tables(&tables);
    const Depth *averages = &field->depths[field->depth_count];
    float *means = ALLOCATE(float, COLOURS);
    for (int plane = 0; plane < field->plane_count; plane++) {
        means[plane] =
            (float)(field->weights[averages->first_weight + plane] / sqrt((double)averages->area));
    }

    for (int number = field->depth_count - 1; number >= 0; number--) {
        const Depth *depth = &field->depths[number];
        const Depth *blocks = depth + 1;
        int count = depth->rows * depth->columns;
        float *finer_means = ALLOCATE(float, COLOURS *(int64_t)count);
        float *output = finer_means;
        for (int plane = 0; plane < field->plane_count; plane++) {
            const float *weights = field->weights + depth->first_weight + plane * count;
            for (int row = 0; row < depth->rows; row++) {
                const float *block_means =
                    means + (plane * blocks->rows + row / COARSE_SIDE) * blocks->columns;
                for (int column = 0; column < depth->columns; column++) {
                    *output++ = block_means[column / COARSE_SIDE] +
                                offset_from_block_mean(&tables, depth, weights, row, column);
                }
            }
        }
        means = finer_means;
    }
    return means;
}

/* Returns where a point of a turned square lies in the square as it was. */
static inline Point undo_turn(int turn, int side, int y, int x) {
    Point point = turn & TURN_TRANSPOSES ? (Point){x, y} : (Point){y, x};
    if (turn & TURN_REVERSES_ROWS) point.y = side - 1 - point.y;
    if (turn & TURN_REVERSES_COLUMNS) point.x = side - 1 - point.x;
    return point;
}

/* Returns the value of a finite float16, which has a sign, 5 bits of exponent and 10 of mantissa.
 */
static float float_from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31;
    int mantissa = bits & 1023;
    if (exponent > 0) mantissa += 1024;
    float magnitude = ldexpf((float)mantissa, (int)max64(exponent, 1) - 15 - 10);
    return bits >> 15 ? -magnitude : magnitude;
}

/* Converts a basis to floats in the buffers. Each function gets a mean of 0 and a length of 1. */
static void prepare_basis(const Bayes *bayes, int64_t basis, const TileBuffers *buffers) {
    int count = bayes->function_count;
    int pixels = bayes->tile_side * bayes->tile_side;
    for (int number = 0; number < count; number++) {
        const int8_t *stored = bayes->functions + (basis * count + number) * pixels;
        int sum = 0;
        int sum_of_squares = 0;
        for (int n = 0; n < pixels; n++) {
            sum += stored[n];
            sum_of_squares += stored[n] * stored[n];
        }
        float mean = (float)sum / (float)pixels;
        float length = (float)sqrt(fmax(sum_of_squares - (double)sum * sum / pixels, 1));
        float *restrict function = buffers->functions + number * pixels;
        float *restrict squared = buffers->squared_functions + number * pixels;
        for (int n = 0; n < pixels; n++) {
            function[n] = (stored[n] - mean) / length;
            squared[n] = function[n] * function[n];
        }
    }
    int predictor_size = NEIGHBOUR_MEANS * count;
    for (int n = 0; n < predictor_size; n++) {
        buffers->predictor[n] = float_from_half(bayes->predictors[basis * predictor_size + n]);
    }
}

/* Copies a tile's weights to the buffers, and finds those of the further planes. A weight's
 * posterior variance is its prior's or the noise's, whichever is less. The last plane has the
 * variance that was coded in Y. */
static void gather_tile_weights(const RenderJob *job, int tile, const TileBuffers *buffers) {
    const Field *field = job->field;
    int count = field->bayes->function_count;
    const float *variance_of = job->variances + LOG_VARIANCE_OFFSET;
    memset(buffers->weights, 0, sizeof(float) * TILE_ROWS * (size_t)count);
    memset(buffers->variances, 0, sizeof(float) * TILE_ROWS * (size_t)count);
    float *luma_uncertainty = buffers->variances;
    float *chroma_uncertainty = buffers->variances + count;
    float *luma_energy = buffers->variances + 2 * count;

    for (int plane = 0; plane < field->plane_count; plane++) {
        int64_t first = field->first_tile_weight +
                        ((int64_t)tile * field->plane_count + plane) * (count + 1) + 1;
        const int16_t *log_variances = field->log_variances + first;
        memcpy(buffers->weights + plane * count, field->weights + first,
               sizeof(float) * (size_t)count);
        for (int n = 0; n < count; n++) {
            float variance = variance_of[log_variances[n]];
            float posterior_variance = variance < 1 ? variance : 1;
            if (plane > 0) {
                chroma_uncertainty[n] += posterior_variance / 2;
            } else {
                luma_uncertainty[n] = posterior_variance;
                luma_energy[n] = log_variances[n] >= MIN_CODED_LOG_VARIANCE ? variance - 1 : 0;
            }
        }
    }
}

/* Rotates a tile's weights in colour space, so that its Y axis points along (1, p, q). Those two
 * slopes are what its tilts pick. */
static void tilt_colours(const Field *field, int tile, float *weights) {
    static const float slopes[TILT_COUNT] = {-1,     -0.62f, -0.4f, -0.26f, -0.16f,
                                             -0.09f, -0.04f, 0,     0.04f,  0.09f,
                                             0.16f,  0.26f,  0.4f,  0.62f,  1};
    int count = field->bayes->function_count;
    float p = slopes[field->symbols[TILT_U][tile]];
    float q = slopes[field->symbols[TILT_V][tile]];
    float cosine = 1 / sqrtf(1 + p * p + q * q);
    float bend = cosine * cosine / (1 + cosine);
    for (int n = 0; n < count; n++) {
        float y = weights[n];
        float u = weights[count + n];
        float v = weights[2 * count + n];
        weights[n] = cosine * y - p * cosine * u - q * cosine * v;
        weights[count + n] = p * cosine * y + (1 - p * p * bend) * u - p * q * bend * v;
        weights[2 * count + n] = q * cosine * y - p * q * bend * u + (1 - q * q * bend) * v;
    }
}

/* Adds to a tile's weights what the basis predicts from the means of the eight tiles around it.
 * Those are turned as the tile is, and repeat at the picture's edges. */
static void add_prediction(const RenderJob *job, int tile, const TileBuffers *buffers) {
    const Field *field = job->field;
    int count = field->bayes->function_count;
    for (int neighbour = 0; neighbour < NEIGHBOUR_MEANS; neighbour++) {
        int cell =
            neighbour < NEIGHBOUR_MEANS / 2 ? neighbour : neighbour + 1; /* It skips the middle. */
        Point point = undo_turn(field->symbols[TURN][tile], 3, cell / 3, cell % 3);
        int64_t row = clamp64(tile / field->tile_columns + point.y - 1, 0, field->tile_rows - 1);
        int64_t column =
            clamp64(tile % field->tile_columns + point.x - 1, 0, field->tile_columns - 1);
        const float *predictor = buffers->predictor + neighbour * count;
        for (int plane = 0; plane < field->plane_count; plane++) {
            const float *means = job->means + (ptrdiff_t)plane * tile_count(field);
            float difference = means[row * field->tile_columns + column] - means[tile];
            float *weights = buffers->weights + plane * count;
            for (int n = 0; n < count; n++) {
                weights[n] += difference * predictor[n];
            }
        }
    }
}

/* Turns a tile's sums back, adds its means, and writes it to all six planes. */
static void store_tile(const RenderJob *job, int tile, const TileBuffers *buffers) {
    const Field *field = job->field;
    int side = field->bayes->tile_side;
    int turn = field->symbols[TURN][tile];
    ptrdiff_t pitch = field_pitch(field);
    ptrdiff_t corner = (tile / field->tile_columns * pitch + tile % field->tile_columns) * side;
    for (int plane = 0; plane < COLOURS; plane++) {
        const float *colour_sums = buffers->colour_sums + plane * side * side;
        const float *variance_sums = buffers->variance_sums + plane * side * side;
        float mean = job->means[(ptrdiff_t)plane * tile_count(field) + tile];
        float *colours = job->planes + plane * field_plane_size(field) + corner;
        float *variances = colours + COLOURS * field_plane_size(field);
        for (int y = 0; y < side; y++) {
            for (int x = 0; x < side; x++) {
                Point point = undo_turn(turn, side, y, x);
                colours[point.y * pitch + point.x] = colour_sums[y * side + x] + mean;
                variances[point.y * pitch + point.x] = variance_sums[y * side + x];
            }
        }
    }
}

/* Renders one tile, whose basis is in the buffers. */
static void render_tile(const RenderJob *job, int tile, const TileBuffers *buffers) {
    const Field *field = job->field;
    int count = field->bayes->function_count;
    int pixels = count + 1;
    gather_tile_weights(job, tile, buffers);
    if (field->plane_count > 1) tilt_colours(field, tile, buffers->weights);
    add_prediction(job, tile, buffers);
    kernels()->multiply(buffers->weights, count, 1, TILE_ROWS, count, buffers->functions, pixels,
                        buffers->colour_sums);
    kernels()->multiply(buffers->variances, count, 1, TILE_ROWS, count, buffers->squared_functions,
                        pixels, buffers->variance_sums);
    store_tile(job, tile, buffers);
}

/* Renders every tile that uses one of some bases. The context is a RenderJob. */
static void render_bases_task(Work *work, void *context, int64_t first, int64_t stop) {
    const RenderJob *job = context;
    const Field *field = job->field;
    int count = field->bayes->function_count;
    int pixels = count + 1;
    TileBuffers buffers;
    buffers.functions = ALLOCATE(float, (int64_t)count *pixels);
    buffers.squared_functions = ALLOCATE(float, (int64_t)count *pixels);
    buffers.predictor = ALLOCATE(float, NEIGHBOUR_MEANS *count);
    buffers.weights = ALLOCATE(float, TILE_ROWS *count);
    buffers.variances = ALLOCATE(float, TILE_ROWS *count);
    buffers.colour_sums = ALLOCATE(float, TILE_ROWS *pixels);
    buffers.variance_sums = ALLOCATE(float, TILE_ROWS *pixels);

    for (int64_t basis = first; basis < stop; basis++) {
        bool is_prepared = false;
        for (int tile = 0; tile < tile_count(field); tile++) {
            if (field->symbols[BASIS][tile] != basis) continue;
            if (!is_prepared) prepare_basis(field->bayes, basis, &buffers);
            is_prepared = true;
            render_tile(job, tile, &buffers);
        }
    }
}

/* Writes the filter across a border for a plane of variances: the prior's, squared entry by entry,
 * with each row scaled to add up to 1. */
static void square_filter(const float *filter, int taps, float *squared) {
    for (int row = 0; row < taps; row++) {
        const float *weights = filter + row * taps;
        float total = 0;
        for (int n = 0; n < taps; n++) {
            total += weights[n] * weights[n];
        }
        for (int n = 0; n < taps; n++) {
            squared[row * taps + n] = weights[n] * weights[n] / total;
        }
    }
}

/* Multiplies `taps` pixels, which lie `stride` apart, by a square filter in place. */
static inline void filter_pixels(const float *filter, int taps, float *pixels, ptrdiff_t stride) {
    float inputs[MAX_TILE_SIDE];
    for (int n = 0; n < taps; n++) {
        inputs[n] = pixels[n * stride];
    }
    for (int row = 0; row < taps; row++) {
        float sum = 0;
        for (int n = 0; n < taps; n++) {
            sum += filter[row * taps + n] * inputs[n];
        }
        pixels[row * stride] = sum;
    }
}

/* Applies a filter across every border between two tiles of a plane: first down the columns, and
 * then along the rows. */
static void filter_borders(const Field *field, const float *filter, float *plane) {
    int side = field->bayes->tile_side;
    int overlap = field->bayes->overlap;
    ptrdiff_t height = field->tile_rows * side;
    ptrdiff_t width = field_pitch(field);
    for (ptrdiff_t border = side; border < height; border += side) {
        for (ptrdiff_t x = 0; x < width; x++) {
            filter_pixels(filter, 2 * overlap, plane + (border - overlap) * width + x, width);
        }
    }
    for (ptrdiff_t y = 0; y < height; y++) {
        for (ptrdiff_t border = side; border < width; border += side) {
            filter_pixels(filter, 2 * overlap, plane + y * width + border - overlap, 1);
        }
    }
}

/* Replaces each of `count` values with the blur of itself and the 14 that follow it, `stride`
 * apart. So the result is shifted by the blur's reach. */
static void blur_line(float *values, ptrdiff_t count, ptrdiff_t stride, float *restrict scratch) {
    memset(scratch, 0, sizeof *scratch * (size_t)count);
    for (int tap = 0; tap < BLUR_TAPS; tap++) {
        const float *shifted = values + tap * stride;
        float weight = (float)min64(tap + 1, BLUR_TAPS - tap) / BLUR_TOTAL;
        for (ptrdiff_t n = 0; n < count; n++) {
            scratch[n] += weight * shifted[n];
        }
    }
    memcpy(values, scratch, sizeof *scratch * (size_t)count);
}

/* Blurs a plane in place. The result leaves out the blur's reach on every side, and is moved up and
 * left to start where the plane does. `scratch` has room for a row. */
static void blur(float *plane, ptrdiff_t height, ptrdiff_t width, ptrdiff_t pitch, float *scratch) {
    for (ptrdiff_t y = 0; y < height - 2 * BLUR_REACH; y++) {
        blur_line(plane + y * pitch, width, pitch, scratch);
        blur_line(plane + y * pitch, width - 2 * BLUR_REACH, 1, scratch);
    }
}

/* Takes the detail out of a plane wherever there is very little, since that is only the noise of
 * the sample. The detail is the plane less its blur, and its energy is the blur of its square. */
static void smooth_flat_areas(Work *work, float *plane, ptrdiff_t pitch, const Canvas *canvas) {
    /* There are two blurs, so the plane is extended by twice their reach. */
    ptrdiff_t margin = 2 * BLUR_REACH;
    ptrdiff_t height = canvas->height + 2 * margin;
    ptrdiff_t width = canvas->width + 2 * margin;
    int64_t size = (int64_t)height * width;
    float *blurred = ALLOCATE(float, size);
    float *details = ALLOCATE(float, size);
    float *scratch = ALLOCATE(float, width);
    for (ptrdiff_t y = 0; y < height; y++) {
        const float *row = plane + clamp64(y - margin, 0, canvas->height - 1) * pitch;
        for (ptrdiff_t x = 0; x < width; x++) {
            details[y * width + x] = row[clamp64(x - margin, 0, canvas->width - 1)];
        }
    }
    memcpy(blurred, details, sizeof(float) * (size_t)size);
    blur(blurred, height, width, width, scratch);

    float *energies = blurred;
    for (ptrdiff_t y = 0; y < height - margin; y++) {
        float *detail_row = details + (y + BLUR_REACH) * width + BLUR_REACH;
        for (ptrdiff_t x = 0; x < width - margin; x++) {
            detail_row[x] -= blurred[y * width + x];
            energies[y * width + x] = detail_row[x] * detail_row[x];
        }
    }
    blur(energies, height - margin, width - margin, width, scratch);

    for (ptrdiff_t y = 0; y < canvas->height; y++) {
        const float *detail_row = details + (y + margin) * width + margin;
        for (ptrdiff_t x = 0; x < canvas->width; x++) {
            float busyness = energies[y * width + x] / FLAT_ENERGY;
            plane[y * pitch + x] -= detail_row[x] / (1 + busyness * busyness);
        }
    }
    release(work, blurred);
    release(work, details);
    release(work, scratch);
}

/* Filters the borders of some of Y, U and V, and of as many of the further planes, and smooths the
 * first. The context is a RenderJob. */
static void finish_planes_task(Work *work, void *context, int64_t first, int64_t stop) {
    const RenderJob *job = context;
    const Field *field = job->field;
    const Bayes *bayes = field->bayes;
    float squared_lap[MAX_TILE_SIDE * MAX_TILE_SIDE];
    square_filter(bayes->lap, 2 * bayes->overlap, squared_lap);
    for (int64_t plane = first; plane < stop; plane++) {
        float *colours = job->planes + plane * field_plane_size(field);
        filter_borders(field, bayes->lap, colours);
        filter_borders(field, squared_lap, colours + COLOURS * field_plane_size(field));
        smooth_flat_areas(work, colours, field_pitch(field), job->canvas);
    }
}

/* Returns the field's six planes, each of whole tiles, in new memory. */
float *render_field(Work *work, const Field *field, const Canvas *canvas) {
    RenderJob job = {.field = field, .canvas = canvas};
    job.means = find_tile_means(work, field);
    job.planes = ALLOCATE(float, FIELD_PLANES *field_plane_size(field));
    for (int n = -LOG_VARIANCE_OFFSET; n <= MAX_LOG_VARIANCE; n++) {
        job.variances[LOG_VARIANCE_OFFSET + n] = (float)exp2(n / 8.0);
    }

    bool is_small = field_plane_size(field) < MIN_PARALLEL_PIXELS;
    int bases = field->bayes->value_counts[BASIS];
    run_in_parallel(work, bases, is_small ? bases : 1, render_bases_task, &job);
    run_in_parallel(work, COLOURS, is_small ? COLOURS : 1, finish_planes_task, &job);
    return job.planes;
}
