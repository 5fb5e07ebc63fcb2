/* A `bayes` prior, and the SIREN that reads its field. */
#include "bayes_parts.h"

#define PI 3.14159265358979323846
#define BORDER 3
#define SPAN (SIREN_POINTS + 2 * BORDER)

static Counts counts_of(Work *work, const PriorFile *prior, const char *name, int givens, int nears,
                        int symbols) {
    return (Counts){
        givens, nears, symbols,
        load_tensor(work, prior, "U16", (int64_t)givens * nears * symbols, "counts.%s", name)};
}

static uint8_t *activities_of(Work *work, const Bayes *bayes) {
    static const int edges[15] = {1, 2, 4, 7, 11, 16, 24, 34, 48, 66, 92, 128, 180, 260, 400};
    int classes = bayes->bases * bayes->profiles, count = bayes->tile * bayes->tile - 1;
    uint8_t *activities = ALLOCATE(uint8_t, classes);
    for (int number = 0; number < classes; number++) {
        int sum = 0;
        for (int n = 0; n < count; n++) {
            int level = bayes->luma_levels[number * count + n] - LOG_VARIANCE_ZERO;
            sum += level < LEAST_CODED ? 0 : level;
        }
        for (int n = 0; n < 15; n++) {
            activities[number] = (uint8_t)(activities[number] + (edges[n] <= sum / 16));
        }
    }
    return activities;
}

const Bayes *load_bayes(Work *work, const PriorFile *prior) {
    check_network_keys(
        work, prior,
        "tile overlap bases profiles chroma_profiles siren_hidden siren_layers hyperprior_hidden ");
    Bayes *own = ALLOCATE(Bayes, 1);
    int side = own->tile = network_setting(work, prior, "tile", 16, 8, 32), count = side * side - 1;
    int bases = own->bases = network_setting(work, prior, "bases", 24, 1, 128);
    int profiles = own->profiles = network_setting(work, prior, "profiles", 32, 2, 256);
    int chromas = own->chroma_profiles = network_setting(work, prior, "chroma_profiles", 12, 2, 64);
    if (side % 4) fail_damaged_prior(work, "a setting is out of range");
    own->overlap = network_setting(work, prior, "overlap", 3, 1, side / 2);
    memcpy(own->values, (int[]){bases, 8, profiles, 16, chromas, chromas, 15, 15},
           sizeof own->values);
    own->lap = LOAD_FLOATS(4 * own->overlap * own->overlap, "lap");
    own->functions = load_tensor(work, prior, "I8", (int64_t)bases * count * (count + 1), "bases");
    own->predictors = load_tensor(work, prior, "F16", bases * 8 * count, "predictors");
    own->luma_levels = load_tensor(work, prior, "U8", bases * profiles * count, "luma_levels");
    own->chroma_levels = load_tensor(work, prior, "U8", bases * chromas * count, "chroma_levels");
    own->activities = activities_of(work, own);
    own->scale = counts_of(work, prior, "scale", 6, 1, 40);
    own->classes = counts_of(work, prior, "class", 1, 16, bases * profiles);
    own->grids[TURN] = counts_of(work, prior, "turn", bases * profiles, 1, 8);
    own->grids[BOOST] = counts_of(work, prior, "boost", 1, 16, 16);
    own->grids[CHROMA_U] = counts_of(work, prior, "u", 8, chromas, chromas);
    own->grids[CHROMA_V] = counts_of(work, prior, "v", chromas, chromas, chromas);
    own->grids[TILT_U] = counts_of(work, prior, "tilt_u", 8, 15, 15);
    own->grids[TILT_V] = counts_of(work, prior, "tilt_v", 15, 15, 15);
    if ((own->hidden = network_setting(work, prior, "hyperprior_hidden", 0, 0, 256))) {
        int heads = bases * (1 + 8 + profiles + 2 * chromas) + 16 + 30,
            neighbour = 6 + 8 * bases + 16 + 2 * chromas + 30;
        own->heads = load_tensor(work, prior, "I16", heads * (own->hidden + 1), "hyperprior.heads");
        own->embeddings =
            load_tensor(work, prior, "I16", (32 + heads + 6 * neighbour) * own->hidden,
                        "hyperprior.embeddings");
    }
    own->siren = siren_prior_of(
        work, prior, BAYES_FEATURES, network_setting(work, prior, "siren_hidden", 64, 1, 128),
        network_setting(work, prior, "siren_layers", 4, 2, 8), BAYES_SKIPPED, 1);
    own->siren.mean = LOAD_FLOATS(own->siren.size, "prior_mu");
    return own;
}

typedef struct {
    const Field *field;
    const Canvas *canvas;
    const float *planes;
    Siren siren;
    float noise, phases[32][2];
} Drawing;

typedef float Window[3][2 * BORDER + 1][SPAN];

static float *differences(Window window, int colour, int down, int right, float *out) {
    for (int n = 0; n < SIREN_POINTS; n++) {
        out[n] =
            window[colour][BORDER + down][BORDER + right + n] - window[colour][BORDER][BORDER + n];
    }
    return out + SIREN_POINTS;
}

static float *ring(Window window, int colour, int reach, float *out) {
    for (int n = 0; n < 9; n++) {
        out = n == 4 ? out
                     : differences(window, colour, (n / 3 - 1) * reach, (n % 3 - 1) * reach, out);
    }
    return out;
}

static void near_features(Window window, float *stack) {
    float *scaled = stack + 10 * SIREN_POINTS,
          *soft = ring(window, 0, 2, ring(window, 0, 1, scaled)), *out = soft;
    float factors[SIREN_POINTS] = {0};
    for (int row = 0; row < 16; row++) {
        for (int n = 0; n < SIREN_POINTS; n++) {
            factors[n] += scaled[row * SIREN_POINTS + n] * scaled[row * SIREN_POINTS + n];
        }
    }
    for (int n = 0; n < SIREN_POINTS; n++) {
        stack[9 * SIREN_POINTS + n] = 4 * sqrtf(factors[n] = 1 / sqrtf(9 + factors[n] / 16)) - 1.5f;
    }
    for (int row = 0; row < 16; row++) {
        for (int n = 0; n < SIREN_POINTS; n++) {
            scaled[row * SIREN_POINTS + n] *= factors[n] / 2;
        }
    }
    for (int n = 0; n < 25; n++) {
        out = n == 12 ? out : differences(window, 0, n / 5 - 2, n % 5 - 2, out);
    }
    out = ring(window, 0, 3, out);
    for (int colour = 1; colour < 3; colour++) {
        out = ring(window, colour, 1, out);
        for (int n = 1; n < 9; n += 2) {
            out = differences(window, colour, 2 * (n / 3 - 1), 2 * (n % 3 - 1), out);
        }
    }
    for (int n = 0; n < BAYES_SKIPPED * SIREN_POINTS; n++) {
        soft[n] /= sqrtf(9 + soft[n] * soft[n]);
    }
}

static void draw_rows(Work *work, void *context, int64_t first, int64_t stop) {
    const Drawing *drawing = context;
    const Canvas *canvas = drawing->canvas;
    int side = drawing->field->bayes->tile;
    int64_t pitch = drawing->field->columns * side, size = drawing->field->rows * side * pitch;
    float *stack = ALLOCATE(float, siren_rows(&drawing->siren) * SIREN_POINTS),
          planes[3][SIREN_POINTS];
    Window window;
    for (int y = (int)first; y < stop; y++) {
        for (int left = 0; left < canvas->width; left += SIREN_POINTS) {
            for (int colour = 0; colour < 3; colour++) {
                for (int down = 0; down <= 2 * BORDER; down++) {
                    const float *row = drawing->planes + colour * size +
                                       clamp64(y + down - BORDER, 0, canvas->height - 1) * pitch;
                    for (int n = 0; n < SPAN; n++) {
                        window[colour][down][n] =
                            row[clamp64(left + n - BORDER, 0, canvas->width - 1)];
                    }
                }
            }
            for (int n = 0; n < SIREN_POINTS; n++) {
                const float *further =
                    drawing->planes + 3 * size + y * pitch + min64(left + n, canvas->width - 1);
                const float *down = drawing->phases[y % side],
                            *across = drawing->phases[(left + n) % side];
                const float own[9] = {
                    2 * sqrtf(further[0]) - 1,
                    2 * sqrtf(further[size]) - 1,
                    logf(further[2 * size] + 0.0625f) / 4,
                    down[0],
                    down[1],
                    across[0],
                    across[1],
                    window[0][BORDER][BORDER + n] * drawing->noise / 256,
                    (float)(clamp64(drawing->field->noise_index, 64, 208) - 136) / 48};
                for (int row = 0; row < 9; row++) {
                    stack[row * SIREN_POINTS + n] = own[row];
                }
            }
            near_features(window, stack);
            const float *added = kernels()->siren(&drawing->siren, stack);
            for (int colour = 0; colour < 3; colour++) {
                for (int n = 0; n < SIREN_POINTS; n++) {
                    planes[colour][n] = drawing->noise * (window[colour][BORDER][BORDER + n] +
                                                          added[colour * SIREN_POINTS + n]);
                }
            }
            paint_row(canvas, y, left, (int)min64(SIREN_POINTS, canvas->width - left),
                      (const float *)planes, SIREN_POINTS);
        }
    }
}

void decode_bayes(Work *work, const Bayes *bayes, Bytes payload, const Canvas *canvas) {
    void *start = mark_memory(work);
    Field field = read_field(work, bayes, payload, canvas);
    Drawing drawing = {.field = &field,
                       .canvas = canvas,
                       .planes = field_planes(work, &field, canvas),
                       .siren = siren_of(work, &bayes->siren, field.siren_weights),
                       .noise = (float)(step_size(8 * field.noise_index) / 2.1)};
    for (int n = 0; n < bayes->tile; n++) {
        double angle = 2 * PI * (n + 0.5) / bayes->tile;
        drawing.phases[n][0] = (float)cos(angle) / 2, drawing.phases[n][1] = (float)sin(angle) / 2;
    }
    run_in_parallel(work, canvas->height, 16, draw_rows, &drawing);
    release_since(work, start);
}
