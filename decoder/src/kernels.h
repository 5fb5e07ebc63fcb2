/* The loops that do nearly all the work. On x86 they are compiled twice, and chosen at run time. */
#ifndef KERNELS_H
#define KERNELS_H

#include "work.h"

#define UNIT 128   /* An activation stands for itself over this, */
#define LIMIT 2047 /* and is at most this. */
#define WIDEST 512 /* Of a layer's inputs, or its outputs. */
#define SIREN_POINTS 64
#define MOST_SIREN_LAYERS 16

#define TILE_ROWS 4
static inline int pad_to_tile_rows(int rows) {
    return (rows + TILE_ROWS - 1) & ~(TILE_ROWS - 1);
}
/* Its outputs are sums times `scale`, plus `bias`. Whole weights have each two rows interleaved. */
typedef struct {
    int inputs, width;
    void *weights;
    float *scale, *bias;
} Layer;

/* A depthwise mix, and one layer or two. In int16 every stage is rounded and clamped. */
typedef struct {
    bool is_whole;
    int channels, taps, extras, depth; /* Channels and extras are padded. */
    float *mix;                        /* (taps, channels), or NULL for the channels as they are. */
    Layer layers[2];
} Network;

/* A network at some places. Each array's rows are as wide as the network reads or writes them. */
typedef struct {
    const void *source;
    const int32_t *places; /* NULL for the first ones. */
    const ptrdiff_t *near; /* For each tap, in places. */
    const void *extra;     /* A row a site. */
    const void *added;     /* At the places. */
    const float *offset;   /* It is added too. */
    void *target;
    bool to_places, to_floats; /* Otherwise it has a row a site, in the network's type. */
} Call;

/* Each layer is (rows, inputs + 1) with the bias last, and rows are a multiple of four. The sines'
 * layers count in turns. The last layer reads the last `skipped` features too, after its own. */
typedef struct {
    int features, hidden, skipped, depth;
    float *layers[MOST_SIREN_LAYERS];
} Siren;

typedef struct {
    void (*run)(const Network *network, const Call *call, int64_t count);
    /* (rows, inner) times (inner, width), each sum in order with nothing fused. Rows are a multiple
     * of four and the width of sixteen, and `left` may be given by its transpose's strides. */
    void (*multiply)(const float *left, ptrdiff_t row_stride, ptrdiff_t inner_stride, int rows,
                     int inner, const float *right, int width, float *sums);
    /* `stack` starts with (features, SIREN_POINTS), and has `siren_rows`. Gives the three outputs.
     */
    const float *(*siren)(const Siren *siren, float *stack);
} Kernels;

static inline int siren_rows(const Siren *siren) {
    return siren->features + 2 * (pad_to_16(siren->hidden) + siren->skipped) + 4;
}

const Kernels *kernels(void);

#endif
