/* What the three files of the exact codec's network share: "The network" in docs/format-exact.md.
 *
 * For a *run* of codes that are not each other's neighbours, exact_inputs.c describes their
 * neighbourhoods, exact_learned.c runs the network on those, and exact_mixture.c decodes the codes
 * under the distributions that the outputs give.
 *
 * - Each array of a run has the codes along its last axis, so that vectors run across codes and no
 *   sum changes its order. A run is padded to whole vectors by repeating its last code.
 * - On x86 all three files are also compiled for AVX2 and for AVX-512. */
#ifndef EXACT_NETWORK_H
#define EXACT_NETWORK_H

#include "exact_parts.h"
#include "kernels.h"
#include "vectors.h"

#define gather_inputs FOR_THIS_BUILD(gather_inputs)
#define new_mixtures FOR_THIS_BUILD(new_mixtures)
#define decode_from_mixtures FOR_THIS_BUILD(decode_from_mixtures)
#define find_gradients FOR_THIS_BUILD(find_gradients)

/* The inputs reach this far. It is also how many columns each row of a wavefront lags the last. */
#define MARGIN 3

/* The network runs on at most this many codes at once, and learns once this many have gathered. So
 * a batch has fewer than twice as many, and then some padding. */
#define RUN_LENGTH 128
#define BATCH_CAPACITY (2 * RUN_LENGTH + 16)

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

/* Some codes of one wavefront, and what is known around each. The network's inputs and outputs are
 * measured against that. */
typedef struct {
    int top;  /* The first code is in this row, */
    int left; /* and this column. Each later one is a row down, and MARGIN columns to the left. */
    int count;
    int padded_count;
    float bases[RUN_LENGTH];   /* Each is the mean of the codes to the left and above. */
    float sizes[RUN_LENGTH];   /* Neighbouring codes differ by about this much. */
    float spreads[RUN_LENGTH]; /* Neighbouring codes were mispredicted by about this much. */
    float candidates[CANDIDATE_COUNT][RUN_LENGTH];
    int32_t codes[RUN_LENGTH]; /* Decoding fills in these last two. */
    float residuals[RUN_LENGTH];
} Run;

/* The distributions of a run's codes. */
typedef struct Mixtures Mixtures;

/* Fills in what is known around a run's codes, and writes the network's inputs for them, as
 * (inputs, codes) with rows BATCH_CAPACITY apart. */
void gather_inputs(const Planes *planes, const Codes *codes, Run *run, float *inputs);

/* Returns room for the distributions of one run at a time. */
Mixtures *new_mixtures(Work *work);

/* Decodes a run's codes, given the network's outputs for them as (codes, OUTPUT_COUNT). */
void decode_from_mixtures(Work *work, RangeDecoder *coder, const Codes *codes, const float *outputs,
                          Mixtures *mixtures, Run *run);

/* Writes the gradient of the cost of each code that was just decoded by the network's outputs, as
 * (codes, OUTPUT_COUNT). */
void find_gradients(Mixtures *mixtures, const Run *run, float *gradients);

/* Clamps a gradient to +-8, and rounds it to a multiple of 2^-15, which is all that a float near
 * 384 can hold. No product of gradients is then a subnormal number. */
static inline float snap_gradient(float x) {
    return (clampf(x, -8, 8) + 384) - 384;
}

#endif
