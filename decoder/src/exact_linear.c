/* Decodes codes that an adaptive linear filter predicts: "The linear filter" in
 * docs/format-exact.md. The filter learns as it goes, by normalised least mean squares, and the
 * error of each prediction is coded through adaptive contexts.
 *
 * - The encoder made the same predictions in float64. So every sum here must keep its order, and
 *   nothing may be fused.
 * - The volume is cut into *pictures* of up to four channels. After the first, each has the picture
 *   before it put ahead of its own channels, as *known* channels that help to predict it.
 * - Only three rows are held at a time, with their channels interleaved. */
#include "exact_context.h"
#include "exact_parts.h"

/* The filter reads this many neighbours in each channel, within three rows and a margin. */
#define TAP_COUNT 10
#define HELD_ROWS 3
#define MARGIN 4

/* With more channels than this, each is a picture by itself. */
#define MAX_CODED_CHANNELS 4
#define MAX_CHANNELS (2 * MAX_CODED_CHANNELS)

/* Each channel gives its taps as inputs, and then its own value to the channels after it. */
#define MAX_INPUTS (MAX_CHANNELS * (TAP_COUNT + 1))

/* A channel starts by following the channel before it with this weight. */
#define FIRST_CROSS_CHANNEL_WEIGHT 0.4

/* A weight's step is the rate times the error, over the inputs' energy. The floor, in squared
 * steps, is added to that energy so that flat areas do not make steps huge. */
#define LEARNING_RATE 0.035
#define ENERGY_FLOOR 24

/* Residuals and energies are made whole numbers in quarters. */
#define QUARTERS 4

/* A set of contexts is chosen by how large the nearby errors were, and how rough the picture is. */
#define ACTIVITY_LEVELS 64
#define TEXTURE_LEVELS 12

/* In a set, one context codes whether the index is 0, one its sign, and the rest its size in unary.
 */
enum { ZERO_CONTEXT, SIGN_CONTEXT, FIRST_UNARY_CONTEXT, CONTEXTS_PER_SET = 16 };
#define MAX_UNARY_COUNT (CONTEXTS_PER_SET - FIRST_UNARY_CONTEXT)

/* A context remembers about this many bits. The format calls it `N`. */
#define CONTEXT_MEMORY 500

/* A larger index would leave the range of codes anyway. The limit keeps products from overflowing.
 */
#define MAX_INDEX (2 * MAX_CODE)

/* The taps, as (up, right). */
static const int8_t TAPS[TAP_COUNT][2] = {{0, -1}, {1, 0}, {1, -1}, {1, 1}, {0, -2},
                                          {2, 0},  {2, 1}, {1, -2}, {1, 2}, {2, -1}};

/* All that is learned while pictures are decoded. */
typedef struct {
    int known_channels;
    int coded_channels;
    double weights[MAX_CHANNELS][MAX_INPUTS];
    /* Each coded channel has its own contexts. */
    Context (*contexts)[ACTIVITY_LEVELS][TEXTURE_LEVELS][CONTEXTS_PER_SET];
} Filter;

/* Pointers to the first channel of one pixel, and of the two pixels above it. */
typedef struct {
    int32_t *values[HELD_ROWS];
    int32_t *residuals[HELD_ROWS]; /* Each is the size of a prediction's error, in quarters. */
} Window;

/* Returns a logarithm of `x` that rises by 2 each time it doubles, and is `x` itself below 4. */
static int half_octaves(int64_t x) {
    if (x < 4) return (int)x;
    int dropped_bits = bit_length((uint64_t)x) - 2;
    return 2 * dropped_bits + (int)(x >> dropped_bits);
}

/* Decodes an index: the signed number of steps from the prediction to the code. At a high activity,
 * its low bits are noise, and bypass the contexts. */
static int64_t decode_index(RangeDecoder *coder, Context *contexts, int activity) {
    if (decode_in_context(coder, &contexts[ZERO_CONTEXT], CONTEXT_MEMORY)) return 0;
    bool is_negative = decode_in_context(coder, &contexts[SIGN_CONTEXT], CONTEXT_MEMORY);
    int64_t count = 0;
    while (count < MAX_UNARY_COUNT &&
           decode_in_context(coder, &contexts[FIRST_UNARY_CONTEXT + count], CONTEXT_MEMORY)) {
        count++;
    }
    if (count == MAX_UNARY_COUNT) count += decode_golomb(coder);
    int plain_bits = (int)max64(activity / 2 - 5, 0);
    int64_t size = min64(1 + (count << plain_bits) + decode_bits(coder, plain_bits), MAX_INDEX);
    return is_negative ? -size : size;
}

/* Returns the level of activity at a channel of the window's pixel: how badly, in steps, its
 * neighbours were predicted. The nearest three count twice. */
static int activity_level(const Window *window, int channel, int channels, int64_t step) {
    const int32_t *here = window->residuals[0] + channel;
    const int32_t *above = window->residuals[1] + channel;
    int64_t nearest = (int64_t)here[-channels] + above[0] + (channel > 0 ? here[-1] : 0);
    int64_t further = (int64_t)above[-channels] + above[channels] + here[-2 * channels] +
                      window->residuals[2][channel];
    return (int)min64(half_octaves((2 * nearest + further) / step), ACTIVITY_LEVELS - 1);
}

/* Returns the level of texture, from the energy of the filter's inputs for each channel. */
static int texture_level(double energy, int channels, int64_t step) {
    int64_t scaled_energy = (int64_t)(QUARTERS * energy) / (step * step * channels);
    return (int)min64(half_octaves(scaled_energy) / 3, TEXTURE_LEVELS - 1);
}

/* The filter's inputs for one pixel. They grow by one as each channel becomes known. */
typedef struct {
    double values[MAX_INPUTS];
    int count;
    double energy; /* This is the sum of their squares. */
} Inputs;

/* Appends one input. */
static inline void add_input(Inputs *inputs, double value) {
    inputs->values[inputs->count] = value;
    inputs->count++;
    inputs->energy += value * value;
}

/* Predicts and decodes one channel of the window's pixel, stores its value and its residual, and
 * moves the channel's weights to lessen the error. */
static inline void decode_sample(RangeDecoder *coder, Filter *filter, const Codes *codes,
                                 const Window *window, int channel, double base,
                                 const Inputs *inputs) {
    int channels = filter->known_channels + filter->coded_channels;
    int64_t step = code_step(codes);
    int count = inputs->count;
    double *weights = filter->weights[channel];
    double prediction = base;
    for (int n = 0; n < count; n++) {
        prediction += weights[n] * inputs->values[n];
    }
    prediction = clampd(prediction, 0, codes->max_code);
    int64_t centre = (int64_t)(prediction + 0.5);

    int activity = activity_level(window, channel, channels, step);
    int texture = texture_level(inputs->energy, channels, step);
    Context *contexts = filter->contexts[channel - filter->known_channels][activity][texture];
    int64_t index = decode_index(coder, contexts, activity);
    /* A positive index points to the side of the centre that the prediction lies on. */
    if (prediction < (double)centre) index = -index;
    int32_t value = (int32_t)clamp64(centre + index * step, 0, codes->max_code);

    double error = value - prediction;
    window->values[0][channel] = value;
    window->residuals[0][channel] = (int32_t)(QUARTERS * fabs(error));
    double gain = LEARNING_RATE * error / (inputs->energy + ENERGY_FLOOR * (double)(step * step));
    for (int n = 0; n < count; n++) {
        weights[n] += inputs->values[n] * gain;
    }
}

/* Decodes the coded channels of the window's pixel, whose known channels are already there. Every
 * input is measured from its channel's *base*: the mean of the values to the left and above. */
static void decode_pixel(RangeDecoder *coder, Filter *filter, const Codes *codes,
                         const Window *window) {
    int channels = filter->known_channels + filter->coded_channels;
    double bases[MAX_CHANNELS];
    Inputs inputs;
    inputs.count = 0;
    inputs.energy = 0;
    for (int channel = 0; channel < channels; channel++) {
        bases[channel] = (window->values[0][channel - channels] + window->values[1][channel]) / 2.0;
        for (int tap = 0; tap < TAP_COUNT; tap++) {
            const int32_t *row = window->values[TAPS[tap][0]];
            add_input(&inputs, row[channel + TAPS[tap][1] * channels] - bases[channel]);
        }
    }
    for (int channel = 0; channel < channels; channel++) {
        if (channel >= filter->known_channels) {
            decode_sample(coder, filter, codes, window, channel, bases[channel], &inputs);
        }
        add_input(&inputs, 2 * (window->values[0][channel] - bases[channel]));
    }
}

/* Returns the window at the start of row `y`. `ring` holds three rows of values and then three of
 * residuals, each of `pitch`. The margins that this row reads are filled from the row above. */
static Window start_row(int32_t *ring, int64_t pitch, int64_t y, int64_t columns, int channels) {
    Window window;
    int margin = MARGIN * channels;
    for (int up = 0; up < HELD_ROWS; up++) {
        window.values[up] = ring + (y + HELD_ROWS - up) % HELD_ROWS * pitch + margin;
        window.residuals[up] = window.values[up] + HELD_ROWS * pitch;
    }
    int32_t *above = window.values[1];
    for (int n = 0; n < margin; n++) {
        window.values[0][n - margin] = above[n % channels];
        above[columns * channels + n] = above[(columns - 1) * channels + n % channels];
    }
    return window;
}

/* Decodes one picture. `planes` points to the first code of each channel, the known ones first. */
static void decode_picture(Work *work, RangeDecoder *coder, Filter *filter, const Codes *codes,
                           int32_t *const *planes) {
    int channels = filter->known_channels + filter->coded_channels;
    int64_t pitch = (codes->columns + 2 * MARGIN) * channels;
    int32_t *ring = ALLOCATE(int32_t, 2 * HELD_ROWS * pitch);
    for (int64_t y = 0; y < codes->rows; y++) {
        Window window = start_row(ring, pitch, y, codes->columns, channels);
        for (int64_t x = 0; x < codes->columns; x++) {
            int64_t offset = (y * codes->columns + x) * codes->channels;
            for (int channel = 0; channel < filter->known_channels; channel++) {
                window.values[0][channel] = planes[channel][offset];
            }
            decode_pixel(coder, filter, codes, &window);
            for (int channel = filter->known_channels; channel < channels; channel++) {
                planes[channel][offset] = window.values[0][channel];
            }
            for (int up = 0; up < HELD_ROWS; up++) {
                window.values[up] += channels;
                window.residuals[up] += channels;
            }
        }
        check_range_decoder(work, coder);
    }
    release(work, ring);
}

/* Returns a filter that has learned nothing yet. */
static Filter *new_filter(Work *work, int known_channels, int coded_channels) {
    Filter *filter = ALLOCATE(Filter, 1);
    filter->known_channels = known_channels;
    filter->coded_channels = coded_channels;
    filter->contexts = allocate(work, (uint64_t)coded_channels, sizeof *filter->contexts);
    int channels = known_channels + coded_channels;
    for (int channel = 1; channel < channels; channel++) {
        filter->weights[channel][TAP_COUNT * channels + channel - 1] = FIRST_CROSS_CHANNEL_WEIGHT;
    }
    return filter;
}

/* Fills in the codes' values, picture by picture. The first picture has a filter to itself, since
 * it has no known channels. All the later ones share a second. */
void decode_linear(Work *work, RangeDecoder *coder, const Codes *codes) {
    int coded_channels = codes->channels > MAX_CODED_CHANNELS ? 1 : (int)codes->channels;
    int64_t picture_count = codes->slices * codes->channels / coded_channels;
    Filter *filter = NULL;
    for (int64_t picture = 0; picture < picture_count; picture++) {
        int known_channels = picture == 0 ? 0 : coded_channels;
        if (picture < 2) filter = new_filter(work, known_channels, coded_channels);
        int64_t first_plane = picture * coded_channels - known_channels;
        int32_t *planes[MAX_CHANNELS];
        for (int channel = 0; channel < known_channels + coded_channels; channel++) {
            planes[channel] = plane_start(codes, first_plane + channel);
        }
        decode_picture(work, coder, filter, codes, planes);
    }
}
