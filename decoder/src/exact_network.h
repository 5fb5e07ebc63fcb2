/* What the three files of the exact codec's network share: "The network" in docs/format-exact.md.
 *
 * For each code, exact_inputs.c describes its neighbourhood, exact_learned.c runs the network on
 * that, and exact_mixture.c decodes the code under the distribution that the outputs give. */
#ifndef EXACT_NETWORK_H
#define EXACT_NETWORK_H

#include "exact_parts.h"

/* A plane that is predicted from MAX_REFERENCES earlier planes has the most inputs. */
#define MAX_INPUTS 88
#define OUTPUT_COUNT 16

/* A code is likely to equal one of these many values from its neighbourhood exactly. */
#define CANDIDATE_COUNT 6

/* One channel of one slice. Both arrays point to its first sample, and have margins all round. */
typedef struct {
    float *values;    /* These are its codes. */
    float *residuals; /* Each is a code less the mean that was predicted for it. */
} Plane;

/* The plane that is being decoded, and the earlier ones that it is predicted from. */
typedef struct {
    Plane current;
    Plane references[MAX_REFERENCES];
    int reference_count;
    ptrdiff_t pitch; /* A row has this many floats, with its margins. */
} Planes;

/* What is known around one code. The network's inputs and outputs are measured against these. */
typedef struct {
    float base;   /* This is the mean of the codes to the left and above. */
    float size;   /* Neighbouring codes differ by about this much. */
    float spread; /* Neighbouring codes were mispredicted by about this much. */
    float candidates[CANDIDATE_COUNT];
} Neighbourhood;

/* Writes the network's inputs for the code at (y, x), and returns its neighbourhood. */
Neighbourhood gather_inputs(const Planes *planes, const Codes *codes, int y, int x, float *inputs);

/* Decodes one code, given the network's outputs for it, and writes its residual. Unless `gradient`
 * is NULL, it also writes the gradient of the code's cost by the outputs. */
int decode_from_mixture(Work *work, RangeDecoder *coder, const Codes *codes,
                        Neighbourhood neighbourhood, const float *raw_outputs, float *residual,
                        float *gradient);

/* Clamps a gradient to +-8, and rounds it to a multiple of 2^-15, which is all that a float near
 * 384 can hold. No product of gradients is then a subnormal number. */
static inline float snap_gradient(float x) {
    return (clampf(x, -8, 8) + 384) - 384;
}

#endif
