/* Decodes a `bayes` payload, and runs its SIREN over its field: the second half of "Drawing" in
 * docs/format-bayes.md. `decode_bayes`, at the end, is the way in.
 *
 * - The SIREN does not read a pixel's coordinates, as an implicit representation usually does. It
 *   reads the field around the pixel, and gives what to add to it there.
 * - It runs on a batch of neighbouring pixels in one row. So each feature is a row of values, one
 *   for each pixel of the batch. Their order is that of the SIREN's inputs, and is part of the
 *   format. */
#include "bayes_parts.h"

/* A thread is only worth starting for this many rows. */
#define ROWS_PER_TASK 16

/* The features reach this far from a pixel. */
#define REACH 3

/* The noise, in levels, is the step of eight times its index, over this. */
#define STEP_INDICES_PER_NOISE_INDEX 8
#define STEPS_PER_NOISE 2.1

/* The feature for the noise is its index within these limits, from their middle, over the divisor.
 */
#define MIN_NOISE_INDEX 64
#define MAX_NOISE_INDEX 208
#define NOISE_FEATURE_DIVISOR 48

/* The first features describe the pixel itself, and the next one its contrast. Then come the
 * differences to its two nearest rings in Y, scaled by that contrast. */
#define PIXEL_FEATURES 9
#define SCALED_DIFFERENCES 16

/* Differences of less than about three noises are kept in proportion, and larger ones are limited.
 */
#define SOFT_LIMIT_SQUARED 9

/* What the threads share. */
typedef struct {
    const Field *field;
    const Canvas *canvas;
    const float *planes; /* These are the field's six. */
    Siren siren;
    float noise;
    float phases[MAX_TILE_SIDE]
                [2]; /* These are half the cosine and sine of each position in a tile. */
} PaintJob;

/* The field's Y, U and V around a batch of pixels, with the picture's edges repeated. */
typedef struct {
    float samples[COLOURS][2 * REACH + 1][SIREN_BATCH + 2 * REACH];
} Window;

/* Returns one colour of the pixels that lie at an offset from those of the batch. */
static inline const float *window_at(const Window *window, int colour, int down, int right) {
    return &window->samples[colour][REACH + down][REACH + right];
}

/* Fills the window for the batch that starts at column `left` of row `y`. */
static void fill_window(const PaintJob *job, int y, int left, Window *window) {
    const Canvas *canvas = job->canvas;
    for (int colour = 0; colour < COLOURS; colour++) {
        const float *plane = job->planes + colour * field_plane_size(job->field);
        for (int down = -REACH; down <= REACH; down++) {
            const float *row =
                plane + clamp64(y + down, 0, canvas->height - 1) * field_pitch(job->field);
            float *output = window->samples[colour][REACH + down];
            for (int n = 0; n < SIREN_BATCH + 2 * REACH; n++) {
                output[n] = row[clamp64(left + n - REACH, 0, canvas->width - 1)];
            }
        }
    }
}

/* Writes the features of each pixel itself: how uncertain the field is there, where it lies in its
 * tile, how bright it is, and the file's noise. Returns where the next feature goes. */
static float *write_pixel_features(const PaintJob *job, const Window *window, int y, int left,
                                   float *output) {
    const Field *field = job->field;
    int side = field->bayes->tile_side;
    int64_t plane_size = field_plane_size(field);
    const float *row = job->planes + y * field_pitch(field);
    const float *luma = window_at(window, 0, 0, 0);
    const float *row_phase = job->phases[y % side];
    int64_t noise_index = clamp64(field->noise_index, MIN_NOISE_INDEX, MAX_NOISE_INDEX);
    float noise_feature =
        (float)(noise_index - (MIN_NOISE_INDEX + MAX_NOISE_INDEX) / 2) / NOISE_FEATURE_DIVISOR;
    for (int n = 0; n < SIREN_BATCH; n++) {
        const float *pixel = row + min64(left + n, job->canvas->width - 1);
        const float *column_phase = job->phases[(left + n) % side];
        const float features[PIXEL_FEATURES] = {
            2 * sqrtf(pixel[LUMA_UNCERTAINTY * plane_size]) - 1,
            2 * sqrtf(pixel[CHROMA_UNCERTAINTY * plane_size]) - 1,
            logf(pixel[LUMA_ENERGY * plane_size] + 1.0f / 16) / 4,
            row_phase[0],
            row_phase[1],
            column_phase[0],
            column_phase[1],
            luma[n] * job->noise / 256,
            noise_feature,
        };
        for (int feature = 0; feature < PIXEL_FEATURES; feature++) {
            output[feature * SIREN_BATCH + n] = features[feature];
        }
    }
    return output + PIXEL_FEATURES * SIREN_BATCH;
}

/* Writes one feature: a colour at an offset, less that at the pixel. Returns where the next goes.
 */
static float *write_difference(const Window *window, int colour, int down, int right,
                               float *restrict output) {
    const float *pixels = window_at(window, colour, 0, 0);
    const float *neighbours = window_at(window, colour, down, right);
    for (int n = 0; n < SIREN_BATCH; n++) {
        output[n] = neighbours[n] - pixels[n];
    }
    return output + SIREN_BATCH;
}

/* Writes the differences at the offsets within `reach` that are multiples of `spacing`, row by row.
 * If the two are equal, those eight make a *ring*. Returns where the next feature goes. */
static float *write_differences(const Window *window, int colour, int reach, int spacing,
                                float *output) {
    for (int down = -reach; down <= reach; down += spacing) {
        for (int right = -reach; right <= reach; right += spacing) {
            if (down != 0 || right != 0) {
                output = write_difference(window, colour, down, right, output);
            }
        }
    }
    return output;
}

/* Writes a feature for each pixel's contrast, and then the differences to its two nearest rings in
 * Y, divided by that contrast. Returns where the next feature goes. */
static float *write_contrast_features(const Window *window, float *output) {
    float *differences = output + SIREN_BATCH;
    float *end = write_differences(window, 0, 1, 1, differences);
    end = write_differences(window, 0, 2, 2, end);

    float energies[SIREN_BATCH] = {0};
    for (int feature = 0; feature < SCALED_DIFFERENCES; feature++) {
        const float *row = differences + feature * SIREN_BATCH;
        for (int n = 0; n < SIREN_BATCH; n++) {
            energies[n] += row[n] * row[n];
        }
    }
    float inverse_contrasts[SIREN_BATCH];
    for (int n = 0; n < SIREN_BATCH; n++) {
        inverse_contrasts[n] = 1 / sqrtf(SOFT_LIMIT_SQUARED + energies[n] / SCALED_DIFFERENCES);
        output[n] = 4 * sqrtf(inverse_contrasts[n]) - 1.5f;
    }
    for (int feature = 0; feature < SCALED_DIFFERENCES; feature++) {
        float *row = differences + feature * SIREN_BATCH;
        for (int n = 0; n < SIREN_BATCH; n++) {
            row[n] *= inverse_contrasts[n] / 2;
        }
    }
    return end;
}

/* Writes the features that the skip reads too: differences in each colour, softly limited to +-1.
 */
static void write_soft_features(const Window *window, float *features) {
    static const int far_chroma_offsets[4][2] = {{-2, 0}, {0, -2}, {0, 2}, {2, 0}};
    float *output = write_differences(window, 0, 2, 1, features);
    output = write_differences(window, 0, REACH, REACH, output);
    for (int colour = 1; colour < COLOURS; colour++) {
        output = write_differences(window, colour, 1, 1, output);
        for (int n = 0; n < 4; n++) {
            output = write_difference(window, colour, far_chroma_offsets[n][0],
                                      far_chroma_offsets[n][1], output);
        }
    }
    for (int n = 0; n < SIREN_SKIPPED_FEATURES * SIREN_BATCH; n++) {
        features[n] /= sqrtf(SOFT_LIMIT_SQUARED + features[n] * features[n]);
    }
}

/* Runs the SIREN on the batch that starts at column `left` of row `y`, and paints its pixels. */
static void paint_batch(const PaintJob *job, int y, int left, float *workspace) {
    Window window;
    fill_window(job, y, left, &window);
    float *features = write_pixel_features(job, &window, y, left, workspace);
    features = write_contrast_features(&window, features);
    write_soft_features(&window, features);
    const float *changes = kernels()->run_siren(&job->siren, workspace);

    float planes[COLOURS * SIREN_BATCH];
    for (int colour = 0; colour < COLOURS; colour++) {
        const float *pixels = window_at(&window, colour, 0, 0);
        for (int n = 0; n < SIREN_BATCH; n++) {
            planes[colour * SIREN_BATCH + n] =
                job->noise * (pixels[n] + changes[colour * SIREN_BATCH + n]);
        }
    }
    int count = (int)min64(SIREN_BATCH, job->canvas->width - left);
    paint_row(job->canvas, y, left, count, planes, SIREN_BATCH);
}

/* Paints some rows of the canvas. The context is a PaintJob. */
static void paint_rows_task(Work *work, void *context, int64_t first, int64_t stop) {
    const PaintJob *job = context;
    float *workspace = ALLOCATE(float, siren_workspace_size(&job->siren));
    for (int y = (int)first; y < stop; y++) {
        for (int left = 0; left < job->canvas->width; left += SIREN_BATCH) {
            paint_batch(job, y, left, workspace);
        }
    }
}

/* Decodes a payload of the canvas's size, paints the canvas, and frees all that it needed to do so.
 */
void decode_bayes(Work *work, const Bayes *bayes, Bytes payload, const Canvas *canvas) {
    void *mark = mark_memory(work);
    Field field = decode_field(work, bayes, payload, canvas);
    PaintJob job = {.field = &field, .canvas = canvas};
    job.planes = render_field(work, &field, canvas);
    job.siren = build_siren(work, &bayes->siren, field.siren_weights);
    job.noise =
        (float)(step_size(STEP_INDICES_PER_NOISE_INDEX * field.noise_index) / STEPS_PER_NOISE);
    for (int n = 0; n < bayes->tile_side; n++) {
        double angle = 2 * M_PI * (n + 0.5) / bayes->tile_side;
        job.phases[n][0] = (float)cos(angle) / 2;
        job.phases[n][1] = (float)sin(angle) / 2;
    }
    run_in_parallel(work, canvas->height, ROWS_PER_TASK, paint_rows_task, &job);
    release_since(work, mark);
}
