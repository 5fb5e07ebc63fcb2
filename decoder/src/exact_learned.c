/* Decodes codes that a small network predicts: "The network" in docs/format-exact.md.
 *
 * - The decoder trains. It takes steps of Adam on the codes that it has just decoded, exactly as
 *   the encoder did, so every operation and its order are part of the format.
 * - Codes do not come row by row, but by *wavefronts* of equal x + 3y. No code on a wavefront is
 *   another's neighbour, so the network runs on many of them at once, as matrix products.
 * - Each channel of each slice is a *plane*, and is predicted from up to three earlier planes. */
#include "exact_network.h"

#define LAYER_COUNT 3
#define MIN_HIDDEN_UNITS 16
#define MAX_HIDDEN_UNITS 256

/* The prior has networks for green, red and blue, and a last one for every other plane. */
#define NETWORK_COUNT 4
#define GENERAL_NETWORK 3

/* If the planes repeat in a cycle of at most this many, each place in it has its own learner. */
#define MAX_SEPARATE_LEARNERS 4

/* A learner takes a step for each of its first batches, and then for every second one. */
#define EAGER_BATCHES 64

/* In a hidden layer, unit 0 is the constant 1. The units up to this one are linear, and the rest
 * are rectified. All are clamped. */
#define FIRST_RECTIFIED_UNIT 4
#define MAX_ACTIVATION 64

/* Adam's moving averages take this much of each new gradient, and of its square. */
#define MEAN_RATE 0.25f
#define VARIANCE_RATE (1.0f / 64)
#define VARIANCE_FLOOR 0x1p-20f

/* The learning rate warms up over the first steps. It has a lasting part, and one that fades. */
#define WARM_UP_STEPS 16
#define LASTING_RATE 0.0007
#define FADING_RATE 0.001
#define FADING_STEPS 200

/* The networks of an `exact` prior. */
struct Exact {
    int widths[LAYER_COUNT +
               1]; /* The first counts the inputs, and each other a layer's outputs. */
    float *weights[LAYER_COUNT]; /* Each is (networks, inputs, outputs). */
};

/* A copy of one network that learns as it decodes, with Adam's state for each weight. */
typedef struct {
    float *weights[LAYER_COUNT]; /* They are NULL until it is first used. */
    float *means[LAYER_COUNT];
    float *variances[LAYER_COUNT];
    int64_t batches;
    int64_t steps;
} Learner;

/* The codes that have been decoded since the last step. Each has a column of the inputs, and a
 * row in the other arrays. */
typedef struct {
    const int *widths;                   /* These are the network's. */
    int input_count;                     /* The current plane uses this many of the inputs. */
    int count;                           /* This many rows are filled. */
    float *activations[LAYER_COUNT + 1]; /* These are the inputs, and then each layer's outputs. */
    float *gradients[LAYER_COUNT];       /* These are of the cost, by each layer's sums. */
    float *scratch;                      /* It has room for any one layer's weights. */
} Batch;

/* What decoding one plane works with. */
typedef struct {
    const Codes *codes;
    RangeDecoder *coder;
    Batch batch;
    Learner *learner;
    Planes planes;
    Run *run;
    Mixtures *mixtures;
    int32_t *output; /* This is the plane's first code, among all the codes' values. */
} PlaneDecoder;

/* Rounds a tiny number to zero. Subnormal numbers are slow, and some machines flush them. */
static inline float flush_tiny(float x) {
    return (x + 0x1p-60f) - 0x1p-60f;
}

/* Starts a learner as a copy of one of the prior's networks. */
static void start_learner(Work *work, const Exact *exact, int network, Learner *learner) {
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        int count = exact->widths[layer] * exact->widths[layer + 1];
        float *memory = ALLOCATE(float, 3 * count);
        learner->weights[layer] = memory;
        learner->means[layer] = memory + count;
        learner->variances[layer] = memory + 2 * count;
        for (int n = 0; n < count; n++) {
            learner->weights[layer][n] = flush_tiny(exact->weights[layer][network * count + n]);
        }
    }
}

/* Returns an empty batch for the prior's networks. */
static Batch new_batch(Work *work, const Exact *exact) {
    const int *widths = exact->widths;
    Batch batch = {.widths = widths};
    for (int n = 0; n <= LAYER_COUNT; n++) {
        batch.activations[n] = ALLOCATE(float, BATCH_CAPACITY *widths[n]);
    }
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        batch.gradients[layer] = ALLOCATE(float, BATCH_CAPACITY *widths[layer + 1]);
    }
    batch.scratch = ALLOCATE(float, widths[1] * max64(widths[2], MAX_INPUTS));
    return batch;
}

/* Returns the lowest values that the vector of hidden units from `first` on can have. */
INLINE FloatVector min_activations(int first) {
    static const float first_floors[16] = {-MAX_ACTIVATION, -MAX_ACTIVATION, -MAX_ACTIVATION,
                                           -MAX_ACTIVATION};
    _Static_assert(FIRST_RECTIFIED_UNIT == 4, "the table has one floor for each linear unit");
    return first == 0 ? load_floats(first_floors) : in_every_lane(0);
}

/* How far apart a layer's inputs lie, from one code to the next and from one unit to the next. */
typedef struct {
    ptrdiff_t code;
    ptrdiff_t unit;
} Strides;

/* Returns the strides of a layer's inputs. */
static Strides input_strides(const Batch *batch, int layer) {
    if (layer == 0) return (Strides){.code = 1, .unit = BATCH_CAPACITY};
    return (Strides){.code = batch->widths[layer], .unit = 1};
}

/* Returns how many of a layer's inputs the current plane uses. */
static int used_inputs(const Batch *batch, int layer) {
    return layer == 0 ? batch->input_count : batch->widths[layer];
}

/* Runs the network on the `count` codes that follow those in the batch. */
static void run_forward(const Batch *batch, const Learner *learner, int count) {
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        Strides strides = input_strides(batch, layer);
        int width = batch->widths[layer + 1];
        const float *inputs = batch->activations[layer] + batch->count * strides.code;
        float *outputs = batch->activations[layer + 1] + batch->count * width;
        kernels()->multiply(inputs, strides.code, strides.unit, pad_to_tile_rows(count),
                            used_inputs(batch, layer), learner->weights[layer], width, outputs);
        if (layer == LAYER_COUNT - 1) break;
        for (int row = 0; row < count; row++) {
            float *units = outputs + row * width;
            for (int unit = 0; unit < width; unit += VECTOR_LANES) {
                FloatVector floored =
                    larger_lanes(load_floats(units + unit), min_activations(unit));
                store_floats(units + unit, smaller_lanes(floored, in_every_lane(MAX_ACTIVATION)));
            }
            units[0] = 1;
        }
    }
}

/* Finds the gradient by the sums of the layer before this one, from the gradient by this one's. A
 * unit that is constant, or is at either of its limits, passes none. */
static void propagate_back(const Batch *batch, const Learner *learner, int layer) {
    int input_width = batch->widths[layer];
    int output_width = batch->widths[layer + 1];
    const float *weights = learner->weights[layer];
    float *transposed = batch->scratch;
    for (int input = 0; input < input_width; input++) {
        for (int output = 0; output < output_width; output++) {
            transposed[output * input_width + input] = weights[input * output_width + output];
        }
    }
    kernels()->multiply(batch->gradients[layer], output_width, 1, pad_to_tile_rows(batch->count),
                        output_width, transposed, input_width, batch->gradients[layer - 1]);

    for (int row = 0; row < batch->count; row++) {
        const float *units = batch->activations[layer] + row * input_width;
        float *gradient = batch->gradients[layer - 1] + row * input_width;
        for (int unit = 0; unit < input_width; unit++) {
            gradient[unit] = snap_gradient(gradient[unit]);
        }
        for (int unit = 0; unit < input_width; unit += VECTOR_LANES) {
            FloatVector values = load_floats(units + unit);
            IntVector is_free = (values > min_activations(unit)) & (values < MAX_ACTIVATION);
            store_floats(gradient + unit,
                         select_lanes(is_free, load_floats(gradient + unit), in_every_lane(0)));
        }
        gradient[0] = 0;
    }
}

/* Takes a step of Adam on those of one layer's weights that the current plane uses. */
static void update_layer(const Batch *batch, Learner *learner, int layer, float rate) {
    int inputs = used_inputs(batch, layer);
    int outputs = batch->widths[layer + 1];
    float *slopes = batch->scratch;
    Strides strides = input_strides(batch, layer);
    /* The strides transpose the activations, so each sum runs over the batch. */
    kernels()->multiply(batch->activations[layer], strides.unit, strides.code,
                        pad_to_tile_rows(inputs), batch->count, batch->gradients[layer], outputs,
                        slopes);

    float *weights = learner->weights[layer];
    float *means = learner->means[layer];
    float *variances = learner->variances[layer];
    for (int n = 0; n < inputs * outputs; n++) {
        float slope = slopes[n];
        means[n] = flush_tiny(means[n] + (slope - means[n]) * MEAN_RATE);
        variances[n] =
            variances[n] + (slope * slope + VARIANCE_FLOOR - variances[n]) * VARIANCE_RATE;
        weights[n] = weights[n] - rate * means[n] / sqrtf(variances[n]);
    }
}

/* Trains the learner on the batch. All the gradients are found before any weight moves. */
static void take_step(const Batch *batch, Learner *learner) {
    for (int layer = LAYER_COUNT - 1; layer > 0; layer--) {
        propagate_back(batch, learner, layer);
    }
    learner->steps++;
    double steps = (double)learner->steps;
    double full_rate = LASTING_RATE + FADING_RATE * FADING_STEPS / (FADING_STEPS + steps);
    float rate = (float)(full_rate * fmin(steps / WARM_UP_STEPS, 1));
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        update_layer(batch, learner, layer, rate);
    }
}

/* Stores a decoded value in the current plane. One at an edge also goes to the margin, where later
 * codes will look for their neighbours. */
static inline void store_value(const Planes *planes, int columns, int y, int x, float value) {
    ptrdiff_t pitch = planes->pitch;
    float *here = planes->current.values + y * pitch + x;
    *here = value;
    if (x == 0) {
        for (int n = 1; n <= MARGIN; n++) {
            here[-n] = value;
            here[pitch - n] = value;
        }
    }
    if (x == columns - 1) {
        for (int n = 1; n <= MARGIN; n++) {
            here[n] = value;
        }
    }
    if (y == 0) {
        for (int up = 1; up <= MARGIN; up++) {
            for (int right = x == 0 ? -MARGIN : 0; right <= MARGIN; right++) {
                here[right - up * pitch] = value;
            }
        }
    }
}

/* Decodes the codes of one wavefront in `count` rows from `top`. If that fills the batch, the
 * learner may take a step. */
static void decode_run(Work *work, PlaneDecoder *decoder, int wavefront, int top, int count) {
    const Codes *codes = decoder->codes;
    const Planes *planes = &decoder->planes;
    Batch *batch = &decoder->batch;
    Learner *learner = decoder->learner;
    bool will_learn = learner->batches < EAGER_BATCHES || learner->batches % 2 == 1;

    Run *run = decoder->run;
    run->top = top;
    run->left = wavefront - MARGIN * top;
    run->count = count;
    run->padded_count = (int)ceil_div(count, VECTOR_LANES) * VECTOR_LANES;
    gather_inputs(planes, codes, run, batch->activations[0] + batch->count);
    run_forward(batch, learner, count);
    int first_output = batch->count * OUTPUT_COUNT;
    decode_from_mixtures(work, decoder->coder, codes,
                         batch->activations[LAYER_COUNT] + first_output, decoder->mixtures, run);
    if (will_learn) {
        find_gradients(decoder->mixtures, run, batch->gradients[LAYER_COUNT - 1] + first_output);
    }

    for (int n = 0; n < count; n++) {
        int y = top + n;
        int x = wavefront - MARGIN * y;
        planes->current.residuals[y * planes->pitch + x] = run->residuals[n];
        store_value(planes, (int)codes->columns, y, x, (float)run->codes[n]);
        decoder->output[(y * codes->columns + x) * codes->channels] = run->codes[n];
    }

    batch->count += count;
    if (batch->count >= RUN_LENGTH) {
        if (will_learn) take_step(batch, learner);
        learner->batches++;
        batch->count = 0;
    }
}

/* Fills the margin of a finished plane with the nearest value inside it, for use as a reference. */
static void extend_edges(float *values, ptrdiff_t pitch, int rows, int columns) {
    for (int y = 0; y < rows; y++) {
        float *row = values + y * pitch;
        for (int n = 1; n <= MARGIN; n++) {
            row[-n] = row[0];
            row[columns - 1 + n] = row[columns - 1];
        }
    }
    float *first_row = values - MARGIN;
    float *last_row = first_row + (rows - 1) * pitch;
    for (int n = 1; n <= MARGIN; n++) {
        memcpy(first_row - n * pitch, first_row, sizeof *values * (size_t)pitch);
        memcpy(last_row + n * pitch, last_row, sizeof *values * (size_t)pitch);
    }
}

/* Decodes the current plane, wavefront by wavefront. Codes that the last plane left in the batch
 * are dropped. */
static void decode_plane(Work *work, PlaneDecoder *decoder) {
    static const int input_counts[MAX_REFERENCES + 1] = {37, 63, 78, MAX_INPUTS};
    int rows = (int)decoder->codes->rows;
    int columns = (int)decoder->codes->columns;
    decoder->batch.input_count = input_counts[decoder->planes.reference_count];
    decoder->batch.count = 0;
    for (int wavefront = 0; wavefront < columns + MARGIN * (rows - 1); wavefront++) {
        int first_row = (int)max64(floor_div(wavefront - columns, MARGIN) + 1, 0);
        int stop_row = (int)min64(wavefront / MARGIN + 1, rows);
        for (int top = first_row; top < stop_row; top += RUN_LENGTH) {
            decode_run(work, decoder, wavefront, top, (int)min64(stop_row - top, RUN_LENGTH));
        }
        check_range_decoder(work, decoder->coder);
    }
    extend_edges(decoder->planes.current.values, decoder->planes.pitch, rows, columns);
}

/* The planes that may still be referred to. Each new one takes the place of the oldest. */
typedef struct {
    float *memory;
    int64_t capacity; /* It holds this many planes. */
    int64_t
        floats; /* A plane's values take this many, with their margins, and so do its residuals. */
    ptrdiff_t pitch;
} PlaneRing;

/* Returns the start of a plane's memory in the ring. */
static float *plane_memory(const PlaneRing *ring, int64_t plane) {
    return ring->memory + 2 * (plane % ring->capacity) * ring->floats;
}

/* Returns a plane in the ring. */
static Plane plane_in_ring(const PlaneRing *ring, int64_t plane) {
    float *values = plane_memory(ring, plane) + MARGIN * ring->pitch + MARGIN;
    return (Plane){.values = values, .residuals = values + ring->floats};
}

/* Clears a new plane in the ring, and returns it with its references. The neighbours of its first
 * code are set to a guess: the first reference's first code, or else the middle of the range. */
static Planes start_plane(const PlaneRing *ring, const Codes *codes, int64_t plane) {
    memset(plane_memory(ring, plane), 0, 2 * sizeof(float) * (size_t)ring->floats);
    Planes planes = {.current = plane_in_ring(ring, plane), .pitch = ring->pitch};
    References references = references_of(codes, plane);
    planes.reference_count = references.count;
    for (int n = 0; n < references.count; n++) {
        planes.references[n] = plane_in_ring(ring, plane - references.distances[n]);
    }

    float guess =
        planes.reference_count > 0 ? planes.references[0].values[0] : (float)(codes->max_code / 2);
    for (int y = -MARGIN; y <= 0; y++) {
        for (int x = -MARGIN; x <= MARGIN; x++) {
            planes.current.values[y * ring->pitch + x] = guess;
        }
    }
    return planes;
}

/* Fills in the codes' values, plane by plane. */
void FOR_THIS_BUILD(decode_planes)(Work *work, const Exact *exact, RangeDecoder *coder,
                                   const Codes *codes) {
    if (max64(codes->rows, codes->columns) > MAX_TILE_SAMPLES) {
        fail_damaged(work, UNSUITABLE_METHOD);
    }
    PlaneDecoder decoder = {.codes = codes, .coder = coder, .batch = new_batch(work, exact)};
    decoder.run = ALLOCATE(Run, 1);
    decoder.mixtures = new_mixtures(work);
    int64_t plane_count = codes->slices * codes->channels;
    int64_t cycle = cycle_length(codes);

    PlaneRing ring = {.capacity = min64(plane_count, held_plane_count(codes)),
                      .pitch = (ptrdiff_t)codes->columns + 2 * MARGIN};
    ring.floats = (codes->rows + 2 * MARGIN) * ring.pitch;
    ring.memory = ALLOCATE(float, 2 * ring.capacity * ring.floats);

    Learner learners[NETWORK_COUNT][MAX_SEPARATE_LEARNERS] = {0};
    for (int64_t plane = 0; plane < plane_count; plane++) {
        int network = is_colour(codes) && plane < GENERAL_NETWORK ? (int)plane : GENERAL_NETWORK;
        int64_t place_in_cycle = cycle <= MAX_SEPARATE_LEARNERS ? plane % cycle : 0;
        decoder.learner = &learners[network][place_in_cycle];
        if (!decoder.learner->weights[0]) start_learner(work, exact, network, decoder.learner);
        decoder.planes = start_plane(&ring, codes, plane);
        decoder.output = plane_start(codes, plane);
        decode_plane(work, &decoder);
    }
}

#ifndef WIDE_KERNELS

/* Loads the networks of an `exact` prior. */
const Exact *load_exact(Work *work, const PriorFile *prior) {
    check_network_keys(work, prior, "first_hidden second_hidden ");
    int first_hidden =
        network_setting(work, prior, "first_hidden", 64, MIN_HIDDEN_UNITS, MAX_HIDDEN_UNITS);
    int second_hidden =
        network_setting(work, prior, "second_hidden", 32, MIN_HIDDEN_UNITS, MAX_HIDDEN_UNITS);
    if (first_hidden != pad_to_16(first_hidden) || second_hidden != pad_to_16(second_hidden)) {
        fail_damaged_prior(work, "a setting is out of range");
    }
    Exact *exact = ALLOCATE(Exact, 1);
    *exact = (Exact){.widths = {MAX_INPUTS, first_hidden, second_hidden, OUTPUT_COUNT}};
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        int count = NETWORK_COUNT * exact->widths[layer] * exact->widths[layer + 1];
        exact->weights[layer] = LOAD_FLOATS(count, "layers.%d", layer);
    }
    return exact;
}

/* Fills in the codes' values, with the widest build that the processor can run. */
void decode_learned(Work *work, const Exact *exact, RangeDecoder *coder, const Codes *codes) {
    DECLARE_WIDE_BUILDS(decode_planes);
    (*WIDEST_BUILD(decode_planes))(work, exact, coder, codes);
}

#endif
