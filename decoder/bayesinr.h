/* Decodes bayesinr's files. docs/decoder.md says what it opens, and has an example. */
#ifndef BAYESINR_H
#define BAYESINR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BAYESINR_MOST_AXES 32
#define BAYESINR_PRIOR_ID_BYTES 2
#define BAYESINR_FILE_ID_BYTES 6

typedef enum {
    BAYESINR_OK,
    BAYESINR_DAMAGED,     /* Or cut, or not one of ours. */
    BAYESINR_UNSUPPORTED, /* The message says what it is, and what opens it. */
    BAYESINR_NO_PRIOR,
    BAYESINR_NO_REFERENCE,
    BAYESINR_LIMIT,
    BAYESINR_NO_PAGE
} bayesinr_status;

typedef struct {
    const uint8_t *data;
    size_t size;
} bayesinr_bytes;

/* Gives candidate number `attempt`, from 0, for the id, or false if there are no more. The decoder
 * checks each, so a wrong one does no harm. Its bytes must last until `bayesinr_decode` returns. */
typedef bool (*bayesinr_finder)(void *user, const uint8_t *id, int attempt, bayesinr_bytes *found);

/* All zeros are the defaults. */
typedef struct {
    int page;                       /* From 1, or 0 for all. */
    bool partial;                   /* Draw what a cut or damaged file holds. */
    int threads;                    /* 1 if it is 0. */
    uint64_t max_pixels;            /* Of all bands and pages: 250 million. */
    uint64_t max_bytes;             /* Of memory: 4 GiB, or half the address space. */
    bayesinr_finder find_prior;     /* Asked after the built-in priors. */
    bayesinr_finder find_reference; /* For the file that one was coded against. */
    void *user;
} bayesinr_options;

typedef struct {
    char kind; /* 'u'nsigned, signed 'i', 'f'loat or 'b'oolean. */
    int bytes;
} bayesinr_type;

/* Its samples are (height, width, channels), in this machine's byte order. The channels are 1 or 3
 * colours, then any alpha, and then any further bands. */
typedef struct {
    int height, width, channels, colours;
    bool has_alpha;
    bayesinr_type type;
    void *samples;
} bayesinr_page;

/* The shape of the array that all the pages make. Each axis is of 'd' pages, 'h' rows, 'w' columns
 * or 'c' channels, and those of one role run from the slowest to the fastest. */
typedef struct {
    int axes;
    uint64_t shape[BAYESINR_MOST_AXES];
    char roles[BAYESINR_MOST_AXES + 1], names[BAYESINR_MOST_AXES + 1];
    bool is_big_endian; /* As the array was. */
} bayesinr_form;

typedef struct {
    int page_count; /* Those that were decoded, */
    bayesinr_page *pages;
    int pages_in_file; /* of these. */
    bool has_form;     /* Not if the pages differ in shape or type. */
    bayesinr_form form;
    /* The first decoded page's colour space: an ICC profile, and the contents of PNG's chunks. */
    bool is_srgb;
    bayesinr_bytes profile, gamma, primaries, code_points;
    /* Its metadata. Keys and texts take turns, and should be UTF-8. */
    bayesinr_bytes exif, xmp, *texts;
    int text_count;        /* Of the pairs. */
    const char *codec;     /* "photo", "bayes" or "exact". */
    double max_error;      /* Of an exact file. */
    char source[12];       /* The extension of the file that it can restore, if any. */
    bool has_reference;    /* Whether it needed another file. */
    bool has_texture;      /* Which is not drawn. */
    bool has_later_frames; /* Of an animation, which are not drawn either. */
    bool is_incomplete;    /* With `partial`: whether anything was missing. */
} bayesinr_image;

/* It keeps priors and recent references between calls. Give each thread its own. */
typedef struct bayesinr_decoder bayesinr_decoder;

bayesinr_decoder *bayesinr_new(void);
void bayesinr_free(bayesinr_decoder *decoder);

/* `image` lasts until the decoder's next call. `options` may be NULL. */
bayesinr_status bayesinr_decode(bayesinr_decoder *decoder, bayesinr_bytes file,
                                const bayesinr_options *options, const bayesinr_image **image);

/* One line on why the last call failed. */
const char *bayesinr_message(const bayesinr_decoder *decoder);

/* The ids that a finder is asked for. */
void bayesinr_prior_id(bayesinr_bytes prior, uint8_t id[BAYESINR_PRIOR_ID_BYTES]);
void bayesinr_file_id(bayesinr_bytes file, uint8_t id[BAYESINR_FILE_ID_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
