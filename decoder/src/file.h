/* An opened file, and the decoder that keeps priors and references between files. */
#ifndef FILE_H
#define FILE_H

#include "bayes.h"
#include "container.h"
#include "photo.h"

typedef struct Prior {
    uint8_t hash[HASH_BYTES];
    Kind kind;
    const void *model; /* A Photo, a Bayes or an Exact. */
    struct Prior *next;
} Prior;

/* A tile's exact planes, which a later picture may refer to. */
typedef struct Held {
    struct {
        uint8_t hash[HASH_BYTES];
        int32_t part, tile;
    } key;
    float *planes;
    int64_t bytes;
    struct Held *next; /* They run from the last used. */
    Pool pool;
} Held;

struct bayesinr_decoder {
    Work work; /* Its pool holds the last image. */
    _Atomic int64_t room;
    Pool kept;
    Prior *priors;
    Held *held;
    bayesinr_options options;
    bayesinr_image image;
    double pixels; /* Of the image's volumes so far. */
};
typedef bayesinr_decoder Decoder;

typedef struct File {
    Decoder *decoder;
    Container container;
    const Prior *prior;
    uint8_t hash[HASH_BYTES]; /* Of its head. */
    int depth;                /* How many files refer to it in turn. */
    struct File *reference;   /* Once it has been needed. */
} File;

File *open_file(Work *work, Decoder *decoder, Bytes data, bool partial);
/* NULL if it has none. */
File *reference_of(Work *work, File *file);
/* The network for a file's exact samples, if these need one. */
const Exact *network_for(Work *work, const File *file, Bytes samples);

/* A lossy part's samples. */
void draw_lossy(Work *work, File *file, int part, const Canvas *canvas);
void forget_planes(Decoder *decoder, int64_t most_bytes);

/* Some slices of one of the index's volumes. `whole` has its shape and type, and `first_tile` is
 * moved past it. With no slices it decodes nothing. */
Volume read_tiles(Work *work, File *file, int64_t volume, Volume whole, int64_t first, int64_t stop,
                  int64_t *first_tile);

/* Both fill the decoder's image. */
void read_parts(Work *work, File *file);
void read_source(Work *work, File *file);

/* The pages that are asked for, of these. It makes room for them in the image. */
void choose_pages(Work *work, Decoder *decoder, int64_t count, int *first, int *stop);
/* Adds a volume's pixels to the image's, and checks their limit. */
void count_pixels(Work *work, Decoder *decoder, const int64_t sides[4]);

/* How a viewer turns stored values into a picture, as TIFF's tags say. */
typedef struct {
    int bits, photometric, orientation; /* 0, -1 and 0 if they are not given. */
    int palette_size;
    uint16_t *palette; /* Its reds, then its greens, then its blues. */
} Display;

void show(Work *work, bayesinr_page *page, const Display *display);
void widen(bayesinr_page *page, int top);

#endif
