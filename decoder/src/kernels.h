/* The loops that do nearly all the arithmetic: small networks at many places, matrix products, and
 * SIRENs. "Arithmetic" in docs/format-photo.md specifies the integer networks.
 *
 * - On x86 they are also compiled for AVX2 and for AVX-512, and `kernels()` picks at run time. All
 *   give the same bits, because no sum changes its order.
 * - An *integer* network has int16 weights and activations. Its sums are small enough to be exact
 *   in float32, so the kernels finish each layer in floats.
 * - Every row of activations is padded with zeros to a multiple of 16. */
#ifndef KERNELS_H
#define KERNELS_H

#include "work.h"

/* An integer activation stands for itself over ACTIVATION_ONE, and is clamped to
 * +-ACTIVATION_LIMIT. */
#define ACTIVATION_ONE 128
#define ACTIVATION_LIMIT 2047

/* A layer has at most this many inputs, and this many outputs. */
#define MAX_LAYER_WIDTH 512

/* A depthwise filter reads a place and its four neighbours, or else 3 by 3 places. */
#define CROSS_TAPS 5
#define SQUARE_TAPS 9

/* A matrix product works on this many rows at once, so its operands are padded to a multiple. */
#define TILE_ROWS 4

/* A SIREN is run on this many pixels at once. It has three outputs, which are Y, U and V. */
#define SIREN_BATCH 64
#define SIREN_OUTPUTS 3
#define MAX_SIREN_LAYERS 16

/* A fully connected layer. Each output is its weighted sum times `scale`, plus `bias`. */
typedef struct {
    int inputs; /* This is rounded up to an even number. */
    int width;  /* This counts the outputs, with their padding. */
    /* Floats are (inputs, width). Integers are (inputs / 2, width, 2), so that one instruction
     * multiplies and adds each pair. */
    void *weights;
    float *scale;
    float *bias;
} Layer;

/* A small network: a depthwise filter over neighbouring places, and then up to three layers with
 * ReLUs between them. The first layer reads the filtered channels, and then some extra inputs. */
typedef struct {
    bool is_integer; /* Then its arrays are int16, and every stage is rounded and clamped. */
    int channels;    /* It reads this many from the source, with their padding. It may be 0. */
    int extras;      /* It reads this many extra inputs, with their padding. It may be 0. */
    int tap_count;   /* It is CROSS_TAPS or SQUARE_TAPS, if there is a filter. */
    /* It is NULL to take a place's channels as they are. Floats are (taps, channels). Integers are
     * ((taps + 1) / 2, channels, 2), as a layer's are, and each channel's sum is then scaled. */
    void *filter;
    float *filter_scale;
    int layer_count;
    Layer layers[3];
} Network;

/* The arrays for running a network at a list of places. A *place* is a row of `source`. Each
 * array's rows are as wide as the network reads or writes them, and are of its type. */
typedef struct {
    const void *source;
    const int32_t *places;        /* If this is NULL, the places are 0, 1, 2 and so on. */
    const ptrdiff_t *tap_offsets; /* Each tap of the filter lies so many places away. */
    const void *extras;           /* It has a row for each entry in the list. */
    const void *residual;         /* If this is not NULL, its row at each place is added. */
    const float *offset;          /* If this is not NULL, this one row is added too. */
    void *target;
    bool writes_at_places; /* Otherwise the target has a row for each entry in the list. */
    bool writes_floats;    /* The outputs are then neither rounded nor clamped. */
} NetworkCall;

/* A network of sine layers, and a last linear one. That also reads the last `skipped` features,
 * after its own inputs. */
typedef struct {
    int features;
    int hidden;
    int skipped;
    int layer_count;
    /* Each is (outputs, inputs + 1) with the bias last, and has padding rows. The sine layers' sums
     * count whole turns, and not radians. */
    float *layers[MAX_SIREN_LAYERS];
} Siren;

/* One compilation of the kernels. */
typedef struct {
    /* Runs a network at `count` places. */
    void (*run_network)(const Network *network, const NetworkCall *call, int64_t count);

    /* Writes the product of `left`, (rows, inner), and `right`, (inner, width). Each sum is added
     * in order, with nothing fused. `rows` is a multiple of TILE_ROWS, and `width` of 16. The
     * strides are those of `left`, so that it can be transposed. */
    void (*multiply)(const float *left, ptrdiff_t row_stride, ptrdiff_t inner_stride, int rows,
                     int inner, const float *right, int width, float *product);

    /* Runs a SIREN. The workspace has `siren_workspace_size` floats, and starts with the features,
     * as (features, SIREN_BATCH). Returns the outputs, (3, SIREN_BATCH), which lie in it too. */
    const float *(*run_siren)(const Siren *siren, float *workspace);

    /* Writes a row of a photo's SIREN's features: each of SIREN_BATCH neighbours' difference from
     * its pixel, times its factor, and softly limited to +-2. */
    void (*soften_differences)(const float *neighbours, const float *pixels, const float *factors,
                               float *output);
} Kernels;

/* Rounds a count of rows up to what a matrix product works on. */
static inline int pad_to_tile_rows(int rows) {
    return (rows + TILE_ROWS - 1) & ~(TILE_ROWS - 1);
}

/* Returns how many floats a SIREN works in: its features, two hidden layers that each have room for
 * the skipped features, and its outputs. */
static inline int siren_workspace_size(const Siren *siren) {
    int hidden_rows = pad_to_16(siren->hidden) + siren->skipped;
    return (siren->features + 2 * hidden_rows + pad_to_tile_rows(SIREN_OUTPUTS)) * SIREN_BATCH;
}

/* Returns the fastest kernels that this processor can run. */
const Kernels *kernels(void);

#endif
