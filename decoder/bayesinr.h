/* A library that decodes bayesinr's files. docs/decoder.md says what it opens, and has an example.
 * docs/format.md specifies the files.
 *
 * - It opens no file and prints nothing. It asks your finders for any prior or reference that it
 *   lacks.
 * - It does not draw a JPEG that a file holds. `bayesinr_restore_jpeg` gives that back as it was.
 * - A decoder owns what it returns, which lasts only until that decoder's next call.
 * - It is safe to give it a stranger's file. The options limit its pixels and its memory. */
#ifndef BAYESINR_H
#define BAYESINR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An array has at most this many axes. */
#define BAYESINR_MOST_AXES 32

/* A file names its prior, and any file that it was coded against, by ids of these sizes. */
#define BAYESINR_PRIOR_ID_BYTES 2
#define BAYESINR_FILE_ID_BYTES 6

/* How a call ended. For each failure, `bayesinr_message` says more. */
typedef enum {
    BAYESINR_OK,
    BAYESINR_DAMAGED,      /* The file is damaged or cut, or is not a bayesinr file. */
    BAYESINR_UNSUPPORTED,  /* It is of a kind that this library leaves out, or is too new. */
    BAYESINR_NO_PRIOR,     /* Its prior was not found. */
    BAYESINR_NO_REFERENCE, /* The file that it was coded against was not found. */
    BAYESINR_LIMIT,        /* It needs more pixels or memory than are allowed. */
    BAYESINR_NO_PAGE,      /* It does not have the page that was asked for. */
    BAYESINR_NO_JPEG       /* A JPEG was asked for, and it holds none. */
} bayesinr_status;

/* A view of some bytes. One that is absent has a size of 0. */
typedef struct {
    const uint8_t *data;
    size_t size;
} bayesinr_bytes;

/* A finder sets `*found` to its candidate number `attempt`, from 0, for an id. It returns false if
 * it has no more. The decoder checks each candidate, so a wrong one does no harm. Its bytes must
 * last until the decoder's call returns. */
typedef bool (*bayesinr_finder)(void *user, const uint8_t *id, int attempt, bayesinr_bytes *found);

/* How to decode a file. A field that is zero takes its default. */
typedef struct {
    int page;            /* Decode only this page, from 1. The default is all pages. */
    bool partial;        /* Decode what a cut or damaged file holds, and do not fail. */
    int threads;         /* Use up to this many threads. The default is 1. */
    uint64_t max_pixels; /* This limits all bands and pages. The default is 250 million. */
    uint64_t max_bytes;  /* This limits memory. The default is 4 GiB, or half the address space. */
    bayesinr_finder find_prior;     /* This is asked for a prior that is not built in. */
    bayesinr_finder find_reference; /* This is asked for a file that one was coded against. */
    void *user;                     /* This is passed to both finders. */
    bool prefers_thumbnail; /* Restore only a JPEG's own thumbnail, if it has one. That is quick. */
} bayesinr_options;

/* The type of a sample. */
typedef struct {
    char kind; /* It is 'u' for unsigned, 'i' for signed, 'f' for float or 'b' for boolean. */
    int bytes; /* It is 1, 2, 4 or 8. */
} bayesinr_type;

/* One decoded picture. Its channels are its colours, then any alpha, and then any further bands. */
typedef struct {
    int height;
    int width;
    int channels;
    int colours; /* It is 1 for grey, or 3 for RGB. */
    bool has_alpha;
    bayesinr_type type;
    void *samples; /* They are (height, width, channels), in this machine's byte order. */
} bayesinr_page;

/* The shape of the array that all the pages make. */
typedef struct {
    int axes; /* This counts them. */
    uint64_t shape[BAYESINR_MOST_AXES];
    /* Each axis runs through pages ('d'), rows ('h'), columns ('w') or channels ('c'). Several that
     * have one role run from the slowest to the fastest. */
    char roles[BAYESINR_MOST_AXES + 1];
    char names[BAYESINR_MOST_AXES +
               1];      /* This has the source's letter for each axis, or is empty. */
    bool is_big_endian; /* The source's array was big-endian. */
} bayesinr_form;

/* A decoded file. Its colour space and its metadata are those of the first page that was decoded.
 */
typedef struct {
    int page_count; /* This many pages were decoded. */
    bayesinr_page *pages;
    int pages_in_file;
    bool has_form; /* This is false if the pages differ in shape or type. */
    bayesinr_form form;

    bool is_srgb;
    bayesinr_bytes profile;     /* This is an ICC profile. */
    bayesinr_bytes gamma;       /* This is the content of PNG's gAMA chunk. */
    bayesinr_bytes primaries;   /* This is the content of PNG's cHRM chunk. */
    bayesinr_bytes code_points; /* This is the content of PNG's cICP chunk. */

    bayesinr_bytes exif; /* It starts at its TIFF header. */
    bayesinr_bytes xmp;
    bayesinr_bytes *texts; /* Each pair is a key and then a text. They should be UTF-8. */
    int text_count;        /* This counts the pairs. */

    const char *codec;     /* It is "photo", "bayes" or "exact". */
    double max_error;      /* No sample of an exact file differs from its source by more. */
    double max_noise;      /* Nor, unless this is 0, by more deviations of its noise than this. */
    char source[12];       /* This is the extension of the file that it can restore, or is empty. */
    bool has_reference;    /* It was coded against another file. */
    bool has_texture;      /* It has a texture, which this library does not draw. */
    bool has_later_frames; /* It is an animation, of which this library gives the first frame. */
    bool is_incomplete;    /* Some of it was missing, which only `partial` allows. */
} bayesinr_image;

/* A restored JPEG. */
typedef struct {
    bayesinr_bytes file; /* These are the original's very bytes, unless it `is_thumbnail`. */
    bool is_thumbnail;   /* Then its EXIF has the orientation of the whole picture. */
    int height;          /* The whole picture is shown at this size. It is 1 by 1 if unknown. */
    int width;
    char source[12]; /* This is the original's extension, or is empty. */
} bayesinr_jpeg;

/* A decoder keeps priors, recent references, and the pages that were decoded along with a recent
 * one, between calls. Give each thread its own. */
typedef struct bayesinr_decoder bayesinr_decoder;

/* Returns a new decoder, or NULL if there is no memory for one. */
bayesinr_decoder *bayesinr_new(void);

/* Frees a decoder and its last image. It may be NULL. */
void bayesinr_free(bayesinr_decoder *decoder);

/* Decodes a file. On success `*image` points to the result, which lasts until the decoder's next
 * call. On failure it is NULL. `options` may be NULL. */
bayesinr_status bayesinr_decode(bayesinr_decoder *decoder, bayesinr_bytes file,
                                const bayesinr_options *options, const bayesinr_image **image);

/* Restores the JPEG that a lossless file holds, for which `bayesinr_decode` gives
 * BAYESINR_UNSUPPORTED. `*jpeg` and `options` are as `*image` and `options` are there. */
bayesinr_status bayesinr_restore_jpeg(bayesinr_decoder *decoder, bayesinr_bytes file,
                                      const bayesinr_options *options, const bayesinr_jpeg **jpeg);

/* Returns one line on why the last call failed. */
const char *bayesinr_message(const bayesinr_decoder *decoder);

/* Writes the id by which files name a prior. A finder of priors is asked for such an id. */
void bayesinr_prior_id(bayesinr_bytes prior, uint8_t id[BAYESINR_PRIOR_ID_BYTES]);

/* Writes the id by which files name a reference. A finder of references is asked for such an id. */
void bayesinr_file_id(bayesinr_bytes file, uint8_t id[BAYESINR_FILE_ID_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
