/* The `photo` codec: "The `photo` payload" in docs/format.md, and docs/format-photo.md.
 *
 * A picture is a wavelet pyramid, whose coefficients a learned context model predicts. A synthesis
 * network and a SIREN then refine the pixels that those give. The picture before that refinement is
 * its *exact planes*, which every decoder finds to the bit, so a later picture can be predicted
 * from them. */
#ifndef PHOTO_H
#define PHOTO_H

#include "canvas.h"
#include "prior.h"

/* The networks and tables of a `photo` prior. */
typedef struct Photo Photo;

/* The picture that a payload is predicted from: none, the page before, or the band before. */
typedef enum { TO_NOTHING, TO_PAGE, TO_BAND } Referred;

/* A payload's fields. */
typedef struct {
    int step_index;
    int trellis; /* It is from 0 to 4, for a quantiser of 1, 8, 32, 256 or 1,024 states. */
    Referred referred;
    bool has_step_map;
    bool has_texture;    /* This decoder reads past any texture, and does not draw it. */
    bool is_cut;         /* The latents may stop early. */
    Bytes siren_weights; /* These are blocks or a message, as the prior says. */
    Bytes latents;       /* This is the range-coded stream. */
} PhotoPayload;

/* Loads the networks of a `photo` prior. */
const Photo *load_photo(Work *work, const PriorFile *prior);

/* Parses a payload's fields. Returns false if it `is_cut` before its latents start. */
bool read_photo_payload(Work *work, Bytes data, bool is_cut, PhotoPayload *payload);

/* Decodes a payload of the canvas's size, and paints the canvas unless its samples are NULL.
 * Returns the exact planes, (height, width, 3), in new memory. `reference` is the exact planes of
 * the picture that the payload refers to, or NULL. */
float *decode_photo(Work *work, const Photo *photo, const PhotoPayload *payload,
                    const float *reference, const Canvas *canvas);

#endif
