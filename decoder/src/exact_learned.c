/* The exact network: its planes and wavefronts, and the steps that it takes as it decodes. */
#include "exact_parts.h"
#include "kernels.h"

#define MARGIN 3
#define RUN 128
#define NETWORKS 4
#define EAGER_BATCHES 64
#define TINY 0x1p-60f

struct Exact {
    int widths[4]; /* Of the inputs, and of each layer. */
    float *layers[3];
};

const Exact *load_exact(Work *work, const PriorFile *prior) {
    check_keys(work, prior, "first_hidden second_hidden ");
    Exact *own = ALLOCATE(Exact, 1);
    *own = (Exact){.widths = {MOST_INPUTS, setting(work, prior, "first_hidden", 64, 16, 256),
                              setting(work, prior, "second_hidden", 32, 16, 256), OUTPUTS}};
    if (own->widths[1] % 16 || own->widths[2] % 16) {
        fail_damaged_prior(work, "a setting is out of range");
    }
    for (int n = 0; n < 3; n++) {
        own->layers[n] = FLOATS(NETWORKS * own->widths[n] * own->widths[n + 1], "layers.%d", n);
    }
    return own;
}

typedef struct {
    float *weights[3], *means[3], *variances[3];
    int64_t batches, steps;
} Learner;

typedef struct {
    const Exact *exact;
    const Codes *codes;
    Range *coder;
    ptrdiff_t pitch;
    /* For the samples since the last batch: each layer's inputs, and the gradient by its sums. */
    int waiting;
    float *activations[4], *gradients[3], *spare;
} Coding;

static void start_learner(Work *work, const Exact *exact, int network, Learner *learner) {
    for (int number = 0; number < 3; number++) {
        int count = exact->widths[number] * exact->widths[number + 1];
        float *weights = learner->weights[number] = ALLOCATE(float, 3 * count);
        learner->means[number] = weights + count, learner->variances[number] = weights + 2 * count;
        for (int n = 0; n < count; n++) {
            weights[n] = (exact->layers[number][network * count + n] + TINY) - TINY;
        }
    }
}

static float lowest(int unit) {
    return unit < 4 ? -64 : 0;
}

static void predict(const Coding *own, const Learner *learner, int inputs, int count) {
    const int *widths = own->exact->widths;
    for (int number = 0; number < 3; number++) {
        int width = widths[number + 1];
        float *sums = own->activations[number + 1] + own->waiting * width;
        kernels()->multiply(own->activations[number] + own->waiting * widths[number],
                            widths[number], 1, (count + 3) & ~3, number ? widths[number] : inputs,
                            learner->weights[number], width, sums);
        for (int row = 0; number < 2 && row < count; row++, sums += width) {
            for (int n = 0; n < width; n++) {
                sums[n] = clampf(sums[n], lowest(n), 64);
            }
            sums[0] = 1;
        }
    }
}

static void take_step(const Coding *own, Learner *learner, int inputs) {
    const int *widths = own->exact->widths;
    int count = own->waiting;
    for (int number = 2; number > 0; number--) {
        int width = widths[number], after = widths[number + 1];
        float *gradient = own->gradients[number - 1];
        for (int n = 0; n < width * after; n++) {
            own->spare[n % after * width + n / after] = learner->weights[number][n];
        }
        kernels()->multiply(own->gradients[number], after, 1, (count + 3) & ~3, after, own->spare,
                            width, gradient);
        for (int row = 0; row < count; row++, gradient += width) {
            for (int n = 0; n < width; n++) {
                float value = own->activations[number][row * width + n];
                gradient[n] = n && value > lowest(n) && value < 64 ? snapped(gradient[n]) : 0;
            }
        }
    }
    double step = (double)++learner->steps;
    float rate = (float)((0.0007 + 0.001 * 200 / (200 + step)) * fmin(step / 16, 1));
    for (int number = 0; number < 3; number++) {
        int rows = number ? widths[number] : inputs, width = widths[number + 1];
        float *weights = learner->weights[number], *means = learner->means[number],
              *variances = learner->variances[number];
        kernels()->multiply(own->activations[number], 1, widths[number], (rows + 3) & ~3, count,
                            own->gradients[number], width, own->spare);
        for (int n = 0; n < rows * width; n++) {
            float slope = own->spare[n];
            means[n] = (means[n] + (slope - means[n]) * 0.25f + TINY) - TINY;
            variances[n] = variances[n] + (slope * slope + 0x1p-20f - variances[n]) * (1.0f / 64);
            weights[n] = weights[n] - rate * means[n] / sqrtf(variances[n]);
        }
    }
}

static void put_value(const Coding *own, float *values, int y, int x, float value) {
    float *here = values + y * own->pitch + x;
    *here = value;
    for (int n = 1; n <= MARGIN; n++) {
        if (!x) here[-n] = here[own->pitch - n] = value;
        if (x + 1 == own->codes->columns) here[n] = value;
        for (int right = x ? 0 : -MARGIN; !y && right <= MARGIN; right++) {
            here[right - n * own->pitch] = value;
        }
    }
}

static void read_plane(Work *work, Coding *own, Learner *learner, const Plane *planes,
                       int references, int32_t *out) {
    static const int input_counts[4] = {37, 63, 78, 88};
    int rows = (int)own->codes->rows, columns = (int)own->codes->columns,
        inputs = input_counts[references];
    Surroundings around[RUN];
    own->waiting = 0;
    for (int front = 0; front < columns + 3 * (rows - 1); front++, check_range(work, own->coder)) {
        for (int top = (int)max64(floor_div(front - columns, 3) + 1, 0),
                 stop = (int)min64(front / 3 + 1, rows);
             top < stop; top += RUN) {
            int count = (int)min64(stop - top, RUN);
            bool learns = learner->batches < EAGER_BATCHES || learner->batches % 2;
            for (int n = 0; n < count; n++) {
                around[n] =
                    read_inputs(planes, references, own->pitch, top + n, front - 3 * (top + n),
                                own->codes, own->activations[0] + (own->waiting + n) * MOST_INPUTS);
            }
            predict(own, learner, inputs, count);
            for (int n = 0; n < count; n++, own->waiting++) {
                int y = top + n, x = front - 3 * y, at = own->waiting * OUTPUTS;
                int code = read_code(
                    work, own->coder, own->codes, around[n], own->activations[3] + at,
                    &planes->residuals[y * own->pitch + x], learns ? own->gradients[2] + at : NULL);
                put_value(own, planes->values, y, x, (float)code);
                out[((int64_t)y * columns + x) * own->codes->channels] = code;
            }
            if (own->waiting < RUN) continue;
            if (learns) take_step(own, learner, inputs);
            learner->batches++, own->waiting = 0;
        }
    }
    for (int y = -MARGIN; y < rows + MARGIN; y++) {
        for (int x = -MARGIN; x < columns + MARGIN;
             x += x == -1 && y >= 0 && y < rows ? columns + 1 : 1) {
            planes->values[y * own->pitch + x] =
                planes->values[clamp64(y, 0, rows - 1) * own->pitch + clamp64(x, 0, columns - 1)];
        }
    }
}

/* How far back each of a plane's references is. Gives their number. */
static int references_of(int64_t number, const Codes *codes, int64_t back[3]) {
    int64_t cycle = codes->channels * codes->period;
    const int64_t choices[4][3] = {
        {1, 2, 3}, {cycle, 2 * cycle, number + 1}, {cycle, 1, cycle + 1}, {1, cycle, cycle + 1}};
    const int64_t *own = choices[cycle == 1 || number < cycle ? 0
                                 : number % cycle == 0        ? 1
                                 : codes->channels == 1       ? 2
                                                              : 3];
    int count = 0;
    for (int n = 0; n < 3; n++) {
        if (own[n] <= number) back[count++] = own[n];
    }
    return count;
}

void read_learned(Work *work, const Exact *exact, Range *coder, const Codes *codes) {
    if (max64(codes->rows, codes->columns) > MAX_TILE_SAMPLES) {
        fail_damaged(work, "its method does not suit its samples");
    }
    Coding own = {.exact = exact,
                  .codes = codes,
                  .coder = coder,
                  .pitch = (ptrdiff_t)codes->columns + 2 * MARGIN};
    for (int n = 0; n < 4; n++) {
        own.activations[n] = ALLOCATE(float, (2 * RUN + 4) * exact->widths[n]);
    }
    for (int n = 0; n < 3; n++) {
        own.gradients[n] = ALLOCATE(float, (2 * RUN + 4) * exact->widths[n + 1]);
    }
    own.spare = ALLOCATE(float, exact->widths[1] * max64(exact->widths[2], MOST_INPUTS));
    int64_t total = codes->slices * codes->channels, cycle = codes->channels * codes->period;
    int64_t size = (codes->rows + 2 * MARGIN) * own.pitch, held = min64(total, 2 * cycle + 2),
            back[3];
    float *memory = ALLOCATE(float, 2 * held * size);
    Learner learners[NETWORKS][4] = {0};
    for (int64_t number = 0; number < total; number++) {
        int network =
            (codes->channels == 3 || codes->channels == 4) && number < 3 ? (int)number : 3;
        int references = references_of(number, codes, back);
        Learner *learner = &learners[network][cycle <= 4 ? number % cycle : 0];
        if (!learner->weights[0]) start_learner(work, exact, network, learner);
        Plane planes[4];
        memset(memory + 2 * (number % held) * size, 0, 2 * sizeof *memory * (size_t)size);
        for (int n = 0; n <= references; n++) {
            planes[n].values = memory + 2 * ((number - (n ? back[n - 1] : 0)) % held) * size +
                               MARGIN * own.pitch + MARGIN;
            planes[n].residuals = planes[n].values + size;
        }
        for (int y = -MARGIN; y <= 0; y++) {
            for (int x = -MARGIN; x <= MARGIN; x++) {
                planes->values[y * own.pitch + x] =
                    references ? planes[1].values[0] : (float)(codes->top / 2);
            }
        }
        read_plane(work, &own, learner, planes, references,
                   codes->values +
                       number / codes->channels * codes->rows * codes->columns * codes->channels +
                       channel_in_order(number % codes->channels, codes->channels));
    }
}
