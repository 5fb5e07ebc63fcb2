/* The `jpeg` codec, which decodes the quantised coefficients of one JPEG picture:
 * docs/format-jpeg-coefficients.md. source_jpeg.c puts them back into the JPEG's file. */
#ifndef JPEG_H
#define JPEG_H

#include "prior.h"

/* A block has this many coefficients, each at a *position* of the zigzag order. */
#define POSITIONS 64
#define BLOCK_SIDE 8
#define MAX_COMPONENTS 4

/* One colour component of a picture. */
typedef struct {
    int rows; /* Both count blocks, with those that pad it to whole MCUs. */
    int columns;
    int vertical_sampling; /* Both are from 1 to 4. */
    int horizontal_sampling;
    uint16_t steps[POSITIONS]; /* This is its quantisation table. Each step is at least 1. */
    int16_t *coefficients;     /* They are (rows, columns, POSITIONS). */
} Component;

/* A `jpeg` prior's networks. */
typedef struct Jpeg Jpeg;

/* Builds the model in a `jpeg` prior. */
const Jpeg *load_jpeg(Work *work, const PriorFile *prior);

/* Fills the components' coefficients, which must be zeros, from one picture's payload. */
void decode_jpeg(Work *work, const Jpeg *model, Bytes payload, const Component *components,
                 int component_count);

#endif
