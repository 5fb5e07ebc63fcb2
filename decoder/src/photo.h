/* The `photo` payload: docs/format-photo.md. */
#ifndef PHOTO_H
#define PHOTO_H

#include "canvas.h"
#include "prior.h"

typedef struct Photo Photo;
typedef enum { TO_NOTHING, TO_PAGE, TO_BAND } Referred;

typedef struct {
    int step_index, states;
    Referred referred;
    bool has_map, has_texture, is_cut;
    Bytes blocks, latents;
} PhotoPayload;

const Photo *load_photo(Work *work, const PriorFile *prior);

/* False if a payload that `is_cut` has too little to draw from. */
bool read_photo_payload(Work *work, Bytes data, bool is_cut, PhotoPayload *payload);

/* Gives the exact planes, (height, width, 3), as `reference` is. It draws if the canvas has
 * samples. */
float *decode_photo(Work *work, const Photo *photo, const PhotoPayload *payload,
                    const float *reference, const Canvas *canvas);

#endif
