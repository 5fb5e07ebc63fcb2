/* The two methods that code bits through adaptive contexts: two colours, and the linear filter. */
#include "exact_parts.h"

#define MARGIN 4
#define TAPS 10
#define MOST_CHANNELS 8 /* With the known ones. */
#define MOST_WEIGHTS (MOST_CHANNELS * (TAPS + 1))

/* Zeros are its start, since it holds the probability less a half. */
typedef struct {
    int32_t lean, count;
} Context;

static void adapt(Context *context, int bit, int patience) {
    context->count += context->count < patience;
    context->lean += (int32_t)floor_div(2 * ((bit ? 1 << 23 : -(1 << 23)) - context->lean),
                                        2 * context->count + 1);
}

static int read_adapting(Range *coder, Context *context, int patience) {
    int bit = decode_bit(coder, clamp64(((1 << 23) + context->lean) >> 8, 2, 65534));
    adapt(context, bit, patience);
    return bit;
}

void read_two_colours(Work *work, Bytes data, const Volume *volume) {
    static const int8_t near[16][2] = {{0, -4},  {0, -3}, {-1, -3}, {-1, 3}, {-2, -2}, {-2, 2},
                                       {-2, -1}, {-2, 1}, {-1, -2}, {-1, 2}, {-2, 0},  {0, -2},
                                       {-1, -1}, {-1, 1}, {-1, 0},  {0, -1}};
    size_t size = (size_t)(volume->sides[CHANNELS] * volume->type.bytes);
    int64_t width = volume->sides[COLUMNS], pitch = width + 2 * MARGIN;
    Bytes colours = read_bytes(work, &data, 2 * (uint64_t)size);
    uint8_t *out = volume->samples;
    if (!data.size) {
        for (int64_t n = 0; n < sample_count(volume) / volume->sides[CHANNELS]; n++, out += size) {
            memcpy(out, colours.data, size);
        }
        return;
    }
    Range coder = range_of(data, false);
    Context *contexts = ALLOCATE(Context, 65536), coarse[64] = {0};
    uint8_t *rows = ALLOCATE(uint8_t, 3 * pitch);
    for (int64_t y = 0; y < volume->sides[SLICES] * volume->sides[ROWS];
         y++, check_range(work, &coder)) {
        for (int64_t x = 0; x < width; x++, out += size) {
            int number = 0;
            for (int n = 0; n < 16; n++) {
                number =
                    2 * number + rows[(y + 3 + near[n][0]) % 3 * pitch + MARGIN + x + near[n][1]];
            }
            if (!contexts[number].count) contexts[number] = (Context){coarse[number % 64].lean, 1};
            int bit = read_adapting(&coder, &contexts[number], 2000);
            adapt(&coarse[number % 64], bit, 2000);
            rows[y % 3 * pitch + MARGIN + x] = (uint8_t)bit;
            memcpy(out, colours.data + (bit ? size : 0), size);
        }
    }
    end_range(work, &coder);
}

typedef struct {
    int known, own;
    double weights[MOST_CHANNELS][MOST_WEIGHTS];
    Context (*contexts)[64][12][16]; /* For each of its own channels. */
} Filter;

static int half_octaves(int64_t x) {
    return x < 4 ? (int)x
                 : 2 * bit_length((uint64_t)x) - 4 + (int)(x >> (bit_length((uint64_t)x) - 2));
}

static int64_t read_index(Range *coder, Context *contexts, int activity) {
    if (read_adapting(coder, &contexts[0], 500)) return 0;
    int sign = read_adapting(coder, &contexts[1], 500) ? -1 : 1,
        shift = (int)max64(activity / 2 - 5, 0);
    int64_t count = 0;
    while (count < 14 && read_adapting(coder, &contexts[2 + count], 500)) {
        count++;
    }
    if (count == 14) count += decode_golomb(coder);
    return sign * (1 + (count << shift) + decode_bits(coder, shift));
}

/* `values` and `residuals` have this pixel's, and then those of the two rows above. */
static void read_pixel(Range *coder, Filter *filter, const Codes *codes, int32_t *const values[3],
                       int32_t *const residuals[3]) {
    static const int8_t taps[TAPS][2] = {{0, -1}, {1, 0}, {1, -1}, {1, 1}, {0, -2},
                                         {2, 0},  {2, 1}, {1, -2}, {1, 2}, {2, -1}};
    int channels = filter->known + filter->own, count = 0;
    int64_t span = 2 * codes->error + 1;
    double inputs[MOST_WEIGHTS], bases[MOST_CHANNELS], energy = 0;
    for (int c = 0; c < channels; c++) {
        bases[c] = (values[0][c - channels] + values[1][c]) / 2.0;
        for (int n = 0; n < TAPS; n++, count++) {
            inputs[count] = values[taps[n][0]][c + taps[n][1] * channels] - bases[c];
            energy += inputs[count] * inputs[count];
        }
    }
    for (int c = 0; c < channels; c++, count++) {
        if (c >= filter->known) {
            double *weights = filter->weights[c], guess = bases[c];
            for (int n = 0; n < count; n++) {
                guess += weights[n] * inputs[n];
            }
            guess = clampd(guess, 0, codes->top);
            int64_t centre = (int64_t)(guess + 0.5);
            int64_t misses = 2 * ((int64_t)residuals[0][c - channels] + residuals[1][c] +
                                  (c ? residuals[0][c - 1] : 0)) +
                             residuals[1][c - channels] + residuals[1][c + channels] +
                             residuals[0][c - 2 * channels] + residuals[2][c];
            int activity = (int)min64(half_octaves(misses / span), 63);
            int64_t texture =
                min64(half_octaves((int64_t)(4 * energy) / (span * span * channels)) / 3, 11);
            int64_t index = clamp64(
                read_index(coder, filter->contexts[c - filter->known][activity][texture], activity),
                -(1 << 23), 1 << 23);
            values[0][c] = (int32_t)clamp64(
                centre + (guess < (double)centre ? -index : index) * span, 0, codes->top);
            residuals[0][c] = (int32_t)(4 * fabs(values[0][c] - guess));
            double gain = 0.035 * (values[0][c] - guess) / (energy + 24 * (double)(span * span));
            for (int n = 0; n < count; n++) {
                weights[n] += inputs[n] * gain;
            }
        }
        inputs[count] = 2 * (values[0][c] - bases[c]);
        energy += inputs[count] * inputs[count];
    }
}

/* `starts` has each channel's first code, the known ones first. */
static void read_picture(Work *work, Range *coder, Filter *filter, const Codes *codes,
                         int32_t *const *starts) {
    int channels = filter->known + filter->own;
    int64_t pitch = (codes->columns + 2 * MARGIN) * channels;
    int32_t *held = ALLOCATE(int32_t, 6 * pitch), *values[3], *residuals[3];
    for (int64_t y = 0; y < codes->rows; y++, check_range(work, coder)) {
        for (int n = 0; n < 3; n++) {
            residuals[n] =
                (values[n] = held + (y + 3 - n) % 3 * pitch + MARGIN * channels) + 3 * pitch;
        }
        for (int n = 0; n < MARGIN * channels; n++) {
            values[0][n - MARGIN * channels] = values[1][n % channels];
            values[1][codes->columns * channels + n] =
                values[1][(codes->columns - 1) * channels + n % channels];
        }
        for (int64_t x = 0, at = y * codes->columns * codes->channels; x < codes->columns;
             x++, at += codes->channels) {
            for (int c = 0; c < filter->known; c++) {
                values[0][c] = starts[c][at];
            }
            read_pixel(coder, filter, codes, values, residuals);
            for (int c = filter->known; c < channels; c++) {
                starts[c][at] = values[0][c];
            }
            for (int n = 0; n < 3; n++) {
                values[n] += channels, residuals[n] += channels;
            }
        }
    }
    release(work, held);
}

void read_linear(Work *work, Range *coder, const Codes *codes) {
    int own = codes->channels > 4 ? 1 : (int)codes->channels;
    int32_t *starts[MOST_CHANNELS] = {0};
    Filter *filter = NULL;
    for (int64_t number = 0; number < codes->slices * codes->channels / own; number++) {
        if (number < 2) {
            filter = ALLOCATE(Filter, 1);
            filter->own = own, filter->known = number ? own : 0,
            filter->contexts = allocate(work, (uint64_t)own, sizeof *filter->contexts);
            for (int c = 1, channels = own + filter->known; c < channels; c++) {
                filter->weights[c][TAPS * channels + c - 1] = 0.4;
            }
        }
        for (int c = 0; c < own; c++) {
            int64_t plane = number * own + c;
            starts[c] = starts[own + c];
            starts[own + c] =
                codes->values +
                plane / codes->channels * codes->rows * codes->columns * codes->channels +
                channel_in_order(plane % codes->channels, codes->channels);
        }
        read_picture(work, coder, filter, codes, starts + own - filter->known);
    }
}
