/* From a `bayes` payload's weights to the planes that its SIREN reads. */
#include "bayes_parts.h"

#define PI 3.14159265358979323846
#define REACH 7 /* Of the blur that evens out flat places. */

/* Each tile's mean, plane by plane. */
static float *tile_means(Work *work, const Field *field) {
    const Depth *last = &field->depths[field->depth_count];
    float *means = ALLOCATE(float, 3);
    double cosines[COARSE_SIDE + 1][COARSE_SIDE][COARSE_SIDE];
    for (int size = 1; size <= COARSE_SIDE; size++) {
        for (int n = 0; n < size * size; n++) {
            cosines[size][n / size][n % size] = sqrt((n < size ? 1.0 : 2.0) / size) *
                                                cos(PI * (n / size) * (n % size + 0.5) / size);
        }
    }
    for (int plane = 0; plane < field->planes; plane++) {
        means[plane] = (float)(field->weights[last->start + plane] / sqrt((double)last->area));
    }
    for (const Depth *above = last; above > field->depths; above--) {
        const Depth *depth = above - 1;
        int count = depth->rows * depth->columns;
        float *finer = ALLOCATE(float, 3 * (int64_t)count);
        for (int n = 0; n < field->planes * count; n++) {
            int plane = n / count, row = n % count / depth->columns, column = n % depth->columns,
                y = row % 8, x = column % 8;
            int64_t height = min64(depth->rows - row + y, 8),
                    width = min64(depth->columns - column + x, 8);
            const float *weights = field->weights + depth->start + n - y * depth->columns - x;
            double sum = 0;
            for (int down = 0; down < height; down++) {
                for (int right = !down; right < width; right++) {
                    sum += weights[down * depth->columns + right] * cosines[height][down][y] *
                           cosines[width][right][x];
                }
            }
            finer[n] = means[(plane * above->rows + row / 8) * above->columns + column / 8] +
                       (float)(sum / sqrt((double)depth->area));
        }
        means = finer;
    }
    return means;
}

/* Where the turned square's place `at` comes from. */
static void turned(int turn, int side, int at, int *y, int *x) {
    int row = turn & 4 ? at % side : at / side, column = turn & 4 ? at / side : at % side;
    *y = turn & 2 ? side - 1 - row : row, *x = turn & 1 ? side - 1 - column : column;
}

static float from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, mantissa = bits & 1023;
    return ldexpf((float)(exponent ? mantissa + 1024 : mantissa), (int)max64(exponent, 1) - 25) *
           (bits >> 15 ? -1 : 1);
}

typedef struct {
    const Field *field;
    const float *means;
    float *planes;
    float variances[LOG_VARIANCE_ZERO + MOST_LOG_VARIANCE + 1];
} Tiles;

static void tilt(const Field *field, int tile, float *weights, int count) {
    static const float slopes[15] = {-1,    -0.62f, -0.4f, -0.26f, -0.16f, -0.09f, -0.04f, 0,
                                     0.04f, 0.09f,  0.16f, 0.26f,  0.4f,   0.62f,  1};
    float p = slopes[field->symbols[TILT_U][tile]], q = slopes[field->symbols[TILT_V][tile]];
    float c = 1 / sqrtf(1 + p * p + q * q), e = c * c / (1 + c);
    for (int n = 0; n < count; n++) {
        float y = weights[n], u = weights[count + n], v = weights[2 * count + n];
        weights[n] = c * y - p * c * u - q * c * v;
        weights[count + n] = p * c * y + (1 - p * p * e) * u - p * q * e * v;
        weights[2 * count + n] = q * c * y - p * q * e * u + (1 - q * q * e) * v;
    }
}

/* Four rows for the field, of which the last is spare, and four for the further planes. */
static void tile_weights(const Tiles *tiles, int tile, const float *predictor, float *weights) {
    const Field *field = tiles->field;
    int count = field->bayes->tile * field->bayes->tile - 1;
    float *further = weights + 4 * count;
    memset(weights, 0, sizeof *weights * 8 * (size_t)count);
    for (int plane = 0; plane < field->planes; plane++) {
        for (int n = 0; n < count; n++) {
            int64_t at =
                field->tiles_start + ((int64_t)tile * field->planes + plane) * (count + 1) + 1 + n;
            float variance = tiles->variances[LOG_VARIANCE_ZERO + field->log_variances[at]];
            weights[plane * count + n] = field->weights[at];
            further[(plane > 0) * count + n] += fminf(variance, 1) / (plane ? 2 : 1);
            if (!plane && field->log_variances[at] >= LEAST_CODED) {
                further[2 * count + n] = variance - 1;
            }
        }
    }
    if (field->planes > 1) tilt(field, tile, weights, count);
    for (int plane = 0; plane < field->planes; plane++) {
        for (int near = 0, y, x; near < 8; near++) {
            const float *means = tiles->means + (ptrdiff_t)plane * field->rows * field->columns;
            turned(field->symbols[TURN][tile], 3, near + (near > 3), &y, &x);
            int64_t row = clamp64(tile / field->columns + y - 1, 0, field->rows - 1),
                    column = clamp64(tile % field->columns + x - 1, 0, field->columns - 1);
            float gap = means[row * field->columns + column] - means[tile];
            for (int n = 0; n < count; n++) {
                weights[plane * count + n] += gap * predictor[near * count + n];
            }
        }
    }
}

static void draw_bases(Work *work, void *context, int64_t first, int64_t stop) {
    const Tiles *tiles = context;
    const Field *field = tiles->field;
    const Bayes *bayes = field->bayes;
    int side = bayes->tile, area = side * side, count = area - 1,
        every = field->rows * field->columns;
    float *functions = ALLOCATE(float, 2 * count * area), *squares = functions + count * area;
    float *predictor = ALLOCATE(float, 8 * count), *weights = ALLOCATE(float, 8 * count),
          *sums = ALLOCATE(float, 8 * area);
    for (int64_t basis = first; basis < stop; basis++) {
        bool is_ready = false;
        for (int tile = 0; tile < every; tile++) {
            if (field->symbols[BASIS][tile] != basis) continue;
            for (int slot = 0; !is_ready && slot < count; slot++) {
                const int8_t *own = bayes->functions + (basis * count + slot) * area;
                int sum = 0, square = 0;
                for (int n = 0; n < area; n++) {
                    sum += own[n], square += own[n] * own[n];
                }
                float mean = (float)sum / (float)area,
                      length = (float)sqrt(fmax(square - (double)sum * sum / area, 1));
                for (int n = 0, at = slot * area; n < area; n++, at++) {
                    functions[at] = (own[n] - mean) / length,
                    squares[at] = functions[at] * functions[at];
                }
                for (int n = 8 * slot; n < 8 * slot + 8; n++) {
                    predictor[n] = from_half(bayes->predictors[8 * basis * count + n]);
                }
            }
            is_ready = true;
            tile_weights(tiles, tile, predictor, weights);
            for (int n = 0; n < 2; n++) {
                kernels()->multiply(weights + 4 * n * count, count, 1, 4, count,
                                    n ? squares : functions, area, sums + 4 * n * area);
            }
            for (int at = 0, y, x; at < area; at++) {
                turned(field->symbols[TURN][tile], side, at, &y, &x);
                float *out = tiles->planes +
                             ((ptrdiff_t)(tile / field->columns * side + y) * field->columns +
                              tile % field->columns) *
                                 side +
                             x;
                for (ptrdiff_t plane = 0; plane < 6; plane++) {
                    out[plane * every * area] =
                        plane < 3 ? sums[plane * area + at] + tiles->means[plane * every + tile]
                                  : sums[(plane + 1) * area + at];
                }
            }
        }
    }
}

static void lap(const Field *field, float *plane, bool is_squared) {
    int side = field->bayes->tile, overlap = field->bayes->overlap, taps = 2 * overlap;
    ptrdiff_t height = field->rows * side, width = field->columns * side;
    float filter[32][32], old[32];
    for (int row = 0; row < taps; row++) {
        const float *own = field->bayes->lap + row * taps;
        float total = 0;
        for (int n = 0; n < taps; n++) {
            total += own[n] * own[n];
        }
        for (int n = 0; n < taps; n++) {
            filter[row][n] = is_squared ? own[n] * own[n] / total : own[n];
        }
    }
    for (int is_across = 0; is_across < 2; is_across++) {
        ptrdiff_t stride = is_across ? 1 : width;
        for (ptrdiff_t y = is_across ? 0 : side; y < height; y += is_across ? 1 : side) {
            for (ptrdiff_t x = is_across ? side : 0; x < width; x += is_across ? side : 1) {
                float *start = plane + y * width + x - overlap * stride;
                for (int n = 0; n < taps; n++) {
                    old[n] = start[n * stride];
                }
                for (int row = 0; row < taps; row++) {
                    float sum = 0;
                    for (int n = 0; n < taps; n++) {
                        sum += filter[row][n] * old[n];
                    }
                    start[row * stride] = sum;
                }
            }
        }
    }
}

/* In place, by a triangle. The result starts where the plane does, and is `2 * REACH` smaller. */
static void blur(float *plane, ptrdiff_t height, ptrdiff_t width, ptrdiff_t pitch,
                 float *restrict line) {
    for (int is_across = 0; is_across < 2; is_across++) {
        for (ptrdiff_t y = 0, count = width - is_across * 2 * REACH; y < height - 2 * REACH; y++) {
            memset(line, 0, sizeof *line * (size_t)count);
            for (int tap = 0; tap <= 2 * REACH; tap++) {
                const float *own = plane + y * pitch + tap * (is_across ? 1 : pitch);
                float weight = (float)min64(tap + 1, 2 * REACH + 1 - tap) / 64;
                for (ptrdiff_t x = 0; x < count; x++) {
                    line[x] += weight * own[x];
                }
            }
            memcpy(plane + y * pitch, line, sizeof *line * (size_t)count);
        }
    }
}

static void even_out(Work *work, float *plane, ptrdiff_t pitch, const Canvas *canvas) {
    ptrdiff_t height = canvas->height + 4 * REACH, width = canvas->width + 4 * REACH;
    float *wide = ALLOCATE(float, (int64_t)height *width),
          *gaps = ALLOCATE(float, (int64_t)height *width), *line = ALLOCATE(float, width);
    for (ptrdiff_t y = 0; y < height; y++) {
        for (ptrdiff_t x = 0; x < width; x++) {
            gaps[y * width + x] = wide[y * width + x] =
                plane[clamp64(y - 2 * REACH, 0, canvas->height - 1) * pitch +
                      clamp64(x - 2 * REACH, 0, canvas->width - 1)];
        }
    }
    blur(wide, height, width, width, line);
    for (ptrdiff_t y = 0; y < height - 2 * REACH; y++) {
        for (ptrdiff_t x = 0, at = y * width; x < width - 2 * REACH; x++, at++) {
            float gap = gaps[at + REACH * width + REACH] -= wide[at];
            wide[at] = gap * gap;
        }
    }
    blur(wide, height - 2 * REACH, width - 2 * REACH, width, line);
    for (ptrdiff_t y = 0; y < canvas->height; y++) {
        for (ptrdiff_t x = 0; x < canvas->width; x++) {
            float busy = wide[y * width + x] / 0.008f;
            plane[y * pitch + x] -=
                gaps[(y + 2 * REACH) * width + x + 2 * REACH] / (1 + busy * busy);
        }
    }
    release(work, wide), release(work, gaps), release(work, line);
}

typedef struct {
    const Field *field;
    const Canvas *canvas;
    float *planes;
} Finishing;

static void finish_colours(Work *work, void *context, int64_t first, int64_t stop) {
    const Finishing *own = context;
    ptrdiff_t side = own->field->bayes->tile, pitch = own->field->columns * side,
              size = own->field->rows * side * pitch;
    for (ptrdiff_t plane = (ptrdiff_t)first; plane < stop; plane++) {
        lap(own->field, own->planes + plane * size, false);
        lap(own->field, own->planes + (3 + plane) * size, true);
        even_out(work, own->planes + plane * size, pitch, own->canvas);
    }
}

float *field_planes(Work *work, const Field *field, const Canvas *canvas) {
    int64_t size = (int64_t)field->rows * field->columns * field->bayes->tile * field->bayes->tile;
    Tiles tiles = {
        .field = field, .means = tile_means(work, field), .planes = ALLOCATE(float, 6 * size)};
    for (int n = -LOG_VARIANCE_ZERO; n <= MOST_LOG_VARIANCE; n++) {
        tiles.variances[LOG_VARIANCE_ZERO + n] = (float)exp2(n / 8.0);
    }
    run_in_parallel(work, field->bayes->bases, size < 1 << 16 ? field->bayes->bases : 1, draw_bases,
                    &tiles);
    run_in_parallel(work, 3, size < 1 << 16 ? 3 : 1, finish_colours,
                    &(Finishing){field, canvas, tiles.planes});
    return tiles.planes;
}
