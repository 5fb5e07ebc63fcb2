/* The decoder's state, an opened file, and the steps that turn a file into an image.
 *
 * bayesinr.c opens a file, and then calls `read_parts`, or `read_source` if the file holds a whole
 * source file. Both fill the decoder's image, and `restore_jpeg` fills its JPEG instead. The other
 * functions here are steps of those, grouped by the file that defines them. docs/format.md
 * specifies them all. */
#ifndef FILE_H
#define FILE_H

#include "bayes.h"
#include "container.h"
#include "jpeg.h"
#include "photo.h"
#include "tile_cache.h"

/* A prior that has been loaded. The decoder keeps a list of them until it is freed. */
typedef struct Prior {
    uint8_t hash[HASH_BYTES];
    Kind kind;
    const void *model; /* It is a Photo, a Bayes, an Exact or a Jpeg, as `kind` says. */
    struct Prior *next;
} Prior;

/* What the library keeps between calls, and the state of the call in progress. */
struct bayesinr_decoder {
    Work work;                  /* Its pool holds the last image. */
    _Atomic int64_t bytes_left; /* This is the budget that `work` points to. */
    Pool prior_memory;
    Prior *priors;
    TileCache tile_cache;
    bayesinr_options options; /* Their defaults have been filled in. */
    bayesinr_image image;
    bayesinr_jpeg jpeg;
    PreviewSink show_preview; /* Only a browser sets this. */
    double counted_pixels; /* The exact volumes, or a JPEG's frames, have had this many so far. */
};
typedef bayesinr_decoder Decoder;

/* A file that has been parsed, and whose prior has been found. */
typedef struct File {
    Decoder *decoder;
    Container container;
    const Prior *prior;
    uint8_t hash[HASH_BYTES]; /* This is the SHA-256 of its head. */
    int depth;                /* It is 0 for the file asked for, 1 for its reference, and so on. */
    struct File *reference;   /* This is NULL until it is first needed. */
} File;

/* The numbers from `first` up to, but not including, `stop`. It is empty unless `first < stop`. */
typedef struct {
    int64_t first;
    int64_t stop;
} Span;

/* What a call of the library does with its file, once that is open. */
typedef void (*FileAction)(Work *work, File *file);

/* bayesinr.c */

/* Frees the last result, and gives the decoder these options, which may be NULL. */
void start_call(Decoder *decoder, const bayesinr_options *options);

/* Frees the last result, opens a file, and runs an action on it. Returns how that ended. */
bayesinr_status run_on_file(Decoder *decoder, Bytes data, const bayesinr_options *options,
                            FileAction action);

/* Decodes a file into the decoder's image. */
void decode_image(Work *work, File *file);

/* Points a view at a copy of its bytes, so that it outlives the caller's file. */
void detach_from_file(Work *work, Bytes *view);

/* Returns the pages that the caller asked for, of `count`, and makes room for them in the image. */
Span choose_pages(Work *work, Decoder *decoder, int64_t count);

/* Adds a volume's pixels to those of the image, and fails if they pass the caller's limit. */
void count_pixels(Work *work, Decoder *decoder, const int64_t sides[AXIS_COUNT]);

/* file.c */

/* Builds the model in a prior's file, unless the decoder has it, and keeps it for later files. */
void preload_prior(Work *work, Decoder *decoder, Bytes data);

/* Finds a file's prior, and parses the file. If `partial` is set, it may be cut or damaged. */
File *open_file(Work *work, Decoder *decoder, Bytes data, bool partial);

/* Returns the file that this one was coded against, or NULL if it names none. */
File *open_reference(Work *work, File *file);

/* Returns the network that some exact samples of this file need, or NULL if they need none. */
const Exact *exact_network_for(Work *work, const File *file, Bytes coded_samples);

/* parts.c and source.c */

/* Fills the decoder's image from a file of bands and pages. */
void read_parts(Work *work, File *file);

/* Fills the decoder's image from a file that holds a whole source file. */
void read_source(Work *work, File *file);

/* source_jpeg.c */

/* Returns whether a file holds a JPEG that `restore_jpeg` gives back. */
bool holds_jpeg(Work *work, const File *file);

/* Fills the decoder's JPEG with the one that a file holds, or fails if it holds none. */
void restore_jpeg(Work *work, File *file);

/* lossy.c and overrides.c */

/* Decodes the payload or the tiles of a lossy part onto a canvas of its size. */
void decode_lossy(Work *work, File *file, int part_number, const Canvas *canvas);

/* Replaces those samples of a lossy part that its sections give exactly. */
void apply_overrides(Work *work, const File *file, const Part *part, const Canvas *canvas);

/* tiles.c */

/* Decodes exact samples of a part's height and width, and returns them in new memory. */
uint8_t *read_exact_picture(Work *work, const File *file, const Part *part, Bytes coded_samples,
                            int channels, Type type);

/* Decodes some slices of the only volume of a file that has no index, and returns them as a new
 * volume. `whole` gives its shape and type, and must not be empty. */
Volume read_only_tile(Work *work, File *file, Bytes coded_samples, Volume whole, Span slices);

/* Decodes some slices of a volume of exact tiles, whose shape and type `whole` gives. `*next_entry`
 * is the volume's first entry in the index, and is moved past its last, even if `slices` is empty.
 */
Volume read_exact_tiles(Work *work, File *file, int64_t volume_number, Volume whole, Span slices,
                        int64_t *next_entry);

#endif
