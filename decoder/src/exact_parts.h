/* What the parts of the exact decoder share. */
#ifndef EXACT_PARTS_H
#define EXACT_PARTS_H

#include "bytes.h"
#include "exact.h"
#include "range.h"

#define MOST_INPUTS 88
#define OUTPUTS 16
#define CANDIDATES 6

/* Whole numbers from 0 to `top`, in the volume's shape. */
typedef struct {
    int64_t slices, rows, columns, channels;
    int top, error, period;
    int32_t *values;
} Codes;

/* With three or four channels, the first two change places. */
static inline int64_t channel_in_order(int64_t number, int64_t channels) {
    return number < 2 && (channels == 3 || channels == 4) ? 1 - number : number;
}

void read_two_colours(Work *work, Bytes data, const Volume *volume);
void read_linear(Work *work, Range *coder, const Codes *codes);
void read_learned(Work *work, const Exact *exact, Range *coder, const Codes *codes);
void map_codes(Work *work, Bytes mapping, const Codes *codes, const Volume *volume);

/* From byte planes, the lowest first. */
static inline void unshuffle(const uint8_t *planes, int64_t count, int bytes, uint8_t *samples) {
    for (int byte = 0; byte < bytes; byte++) {
        for (int64_t n = 0; n < count; n++) {
            samples[n * bytes + byte] = planes[byte * count + n];
        }
    }
}

/* What the network is told of one sample, besides its inputs. */
typedef struct {
    float base, size, spread, candidates[CANDIDATES];
} Surroundings;

/* A plane's values and residuals, from its first sample. */
typedef struct {
    float *values, *residuals;
} Plane;

/* `planes` is the plane and its references. */
Surroundings read_inputs(const Plane *planes, int references, ptrdiff_t pitch, int y, int x,
                         const Codes *codes, float *inputs);

/* Decodes one code, and finds its residual and the gradient by the network's outputs. */
int read_code(Work *work, Range *coder, const Codes *codes, Surroundings around,
              const float *outputs, float *residual, float *gradient);

static inline float snapped(float x) {
    return (clampf(x, -8, 8) + 384) - 384;
}

#endif
