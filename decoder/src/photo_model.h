/* A loaded `photo` prior, and the exact arithmetic of its context model: "The tensors" and
 * "Arithmetic" in docs/format-photo.md.
 *
 * The context model keeps a *state* of integer activations at each place of each level of the
 * pyramid. Its networks update that state as coefficients are decoded, and read from it the
 * distribution of the next ones. Every decoder must get the same bits, so each function that needs
 * `exp` or `log` is a table. */
#ifndef PHOTO_MODEL_H
#define PHOTO_MODEL_H

#include "message.h"
#include "photo.h"
#include "range.h"

/* The colours are Y, U and V. */
#define COLOURS 3

/* A level has three bands to decode, and each takes a pass for either half of a chequerboard. */
#define PHASES 2
#define PASS_COUNT 6

/* A pass reads known coefficients at some *taps*. In the second phase it also has the four
 * neighbours in its own band. */
#define FIRST_PHASE_TAPS 8
#define MAX_TAPS 12

/* This many of the finest levels have their own embeddings and weights. Coarser ones share the
 * last. */
#define LEVEL_KINDS 6

#define MAX_OPENINGS 8
#define MAX_SYNTHESIS_BLOCKS 16

/* The numbers of extra inputs that the context model's networks read. */
#define ENTRY_FEATURES 57
#define ENTRY_FEATURES_WITH_MAP 61
#define REFERENCE_ENTRY_FEATURES 42
#define REFERENCE_PASS_FEATURES 4 /* The taps follow these. */

/* A decoded coefficient is described to the networks by five features. `absorb` reads those of Y,
 * then those of U and V interleaved, and then the product of Y with each of U and V. */
#define SEEN_FEATURES 5
#define ABSORB_FEATURES (COLOURS * SEEN_FEATURES + 2)

/* The outputs of a pass's networks for one colour. */
enum {
    HEAD_SCALE,          /* This is the log of the coefficient's scale. */
    HEAD_ZERO_LOGITS,    /* For each of the two quantisers, this is the logit that the size is 0. */
    HEAD_ONE_LOGITS = 3, /* For each, this is the logit that the size is 1, if it is not 0. */
    HEAD_SHARE = 5,      /* The mean includes this share of the scale. */
    HEAD_WEIGHTS, /* Y has a weight for each tap. U and V have two, for Y's value and offset. */
    CHROMA_HEAD_SIZE = 8,
};

/* A place has a correction for each colour of each of its four bands. */
#define CORRECTIONS (4 * COLOURS)

/* A block's skip flag has a logit, and two more that count if its left or upper neighbour is
 * skipped. */
#define SKIP_LOGITS 3

/* The synthesis reads a patch of 4 by 4 pixels around each place. For each of the place's 2 by 2
 * pixels it gives a change of each colour, and some learned features. */
#define PATCH_SIDE 4
#define PATCH_SIZE (PATCH_SIDE * PATCH_SIDE * COLOURS)
#define PIXELS_PER_PLACE 4
#define LEARNED_FEATURES 16
#define SYNTHESIS_OUTPUTS (PIXELS_PER_PLACE * (COLOURS + LEARNED_FEATURES))

/* The SIREN reads those, and then this many features of the pixel's neighbours. */
#define LOCAL_FEATURES 43

/* Coefficients are multiples of 1/32 of a step, within this many steps of zero. */
#define GRID_DIVISIONS 32
#define MAX_COEFFICIENT (1 << 24)

/* The sizes of the tables. */
#define SQUASH_ENTRIES 65536
#define LOGIT_ENTRIES 512
#define SCALE_CLASSES 129
#define QUANTISERS 2
#define UNARY_GROUPS 32
#define MAX_STEP_SHIFT 256

/* The networks of one pass. */
typedef struct {
    Network refer;  /* With a reference, it first tells the state how that differs here. */
    Network block;  /* It updates the state from its neighbours and the taps. */
    Network luma;   /* It gives the outputs for Y. */
    Network trust;  /* With a reference, it says how far to follow that, for Y and for U and V. */
    Network chroma; /* It gives the outputs for U and V, once Y is decoded. */
    Network absorb; /* It tells the state what was decoded. */
} PassNetworks;

/* The networks of the context model. A prior may have one tier for level 0, and another for the
 * rest. */
typedef struct {
    int width;               /* A place's state has this many activations, with their padding. */
    float *level_embeddings; /* They are (LEVEL_KINDS, width). */
    Network inherit;         /* It starts the state from that of the coarser level. */
    Network enter;           /* It adds features of the low band. */
    Network refer;           /* It adds features of the reference. */
    int opening_count;
    Network openings[MAX_OPENINGS]; /* They mix neighbouring states before the passes. */
    Network skip_flag;              /* It gives the logits that a block is skipped. */
    Network skip;                   /* It updates a skipped place's state, instead of the passes. */
    PassNetworks passes[PASS_COUNT];
    Network closing[PHASES]; /* They mix neighbouring states after the passes. */
    Network correct[PHASES]; /* They give small corrections to the decoded coefficients. */
} Tier;

/* A loaded prior. */
struct Photo {
    /* These say what its payloads may have. */
    bool allows_step_map;
    bool allows_texture;
    bool allows_references;
    bool has_skip_flags;
    bool has_siren_message; /* Otherwise the SIREN's weights are coded as blocks. */

    Tier fine;
    Tier coarse;

    /* The synthesis is a stem, some residual blocks and a head, and then the SIREN. */
    Network stem;
    int block_count;
    Network blocks[MAX_SYNTHESIS_BLOCKS];
    Network head;
    SirenPrior siren;

    /* The functions below look up these four tables. */
    int16_t squashed[SQUASH_ENTRIES];
    double scales[2 * ACTIVATION_LIMIT + 1];
    uint16_t probabilities[LOGIT_ENTRIES];
    float ratios[2 * MAX_STEP_SHIFT + 1];

    /* A size of 2 or more is coded as a group, in unary, and then some plain bits. For each class
     * of scale these give the number of bits, and the probability of going on past each group. */
    uint8_t group_bits[SCALE_CLASSES];
    uint16_t beyond_group[SCALE_CLASSES][QUANTISERS][UNARY_GROUPS];
};

/* Returns how many taps a pass has. */
static inline int tap_count_of_pass(int pass) {
    return pass % PHASES == 0 ? FIRST_PHASE_TAPS : MAX_TAPS;
}

/* Returns the range coder's probability for a logit, which counts 128ths. The table has an entry
 * for every eighth of those, from -16 to 16. */
static inline int probability_of_logit(const Photo *photo, int64_t logit) {
    return photo->probabilities[clamp64((logit >> 3) + LOGIT_ENTRIES / 2, 0, LOGIT_ENTRIES - 1)];
}

/* Returns the scale, in steps, that an activation is the log of. */
static inline double scale_of_activation(const Photo *photo, int16_t log_scale) {
    return photo->scales[log_scale + ACTIVATION_LIMIT];
}

/* Returns the ratio of a local step to the file's. It doubles for every 32 of the shift. */
static inline float ratio_of_shift(const Photo *photo, int shift) {
    return photo->ratios[MAX_STEP_SHIFT + shift];
}

/* Rounds a coefficient to the nearest value that the format allows. */
static inline float round_to_grid(double x) {
    return (float)(round_even(clampd(x, -MAX_COEFFICIENT, MAX_COEFFICIENT) * GRID_DIVISIONS) /
                   GRID_DIVISIONS);
}

/* Compresses a coefficient into an activation: log(1 + |x|), with the sign of `x`. It has no
 * branch, since signs are unpredictable. Floats that are not negative are in the order of their
 * bits. */
static inline int16_t squash(const Photo *photo, float x) {
    union {
        float number;
        int32_t bits;
    } value = {x * GRID_DIVISIONS}, last_entry = {SQUASH_ENTRIES - 1};
    int32_t sign = value.bits >> 31;
    value.bits &= INT32_MAX;
    value.bits = value.bits < last_entry.bits ? value.bits : last_entry.bits;
    return (int16_t)((photo->squashed[(int)value.number] ^ sign) - sign);
}

/* Clamps and rounds a number to an integer activation. */
static inline int16_t to_activation(double x) {
    return (int16_t)round_even(clampd(x, -ACTIVATION_LIMIT, ACTIVATION_LIMIT));
}

#endif
