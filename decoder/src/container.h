/* A file's header, sections, parts and index of tiles: docs/format.md. */
#ifndef CONTAINER_H
#define CONTAINER_H

#include "exact.h"

#define MOST_PARTS 16384
#define OVERLAP 16

enum {
    ALPHA = 1,
    ICC_PROFILE,
    RANGE,
    GAMMA,
    PRIMARIES,
    CODE_POINTS,
    RESOLUTION,
    EXACT_SAMPLES,
    EXTREMES,
    WHITE,
    BLACK,
    METADATA,
    BANDS,
    PAGES,
    SOURCE,
    TAGS,
    NO_DATA,
    FORM,
    SCALE,
    REFERENCE,
    CURVE,
    SECTIONS
};
enum { RGB, GREY, NEUTRAL };

/* A lossy part's. One that is not in tiles has one, with no layers. */
typedef struct {
    int layers, pitches[2], counts[2]; /* Down, and across. */
    int64_t first;                     /* Of its entries in the index. */
} Tiling;

/* One band of one page. A section that it lacks has no data. */
typedef struct {
    int height, width, colour, page, band;
    bool is_srgb, is_cut;
    Bytes sections[SECTIONS], payload;
    Tiling tiling;
} Part;

typedef struct {
    int64_t volumes, count, (*shapes)[4];
    uint64_t *starts; /* And last, the end of all. */
    Bytes checksums, data;
} Index;

typedef struct {
    int count, page_count;
    Part *parts;
    int *firsts; /* Each page's first part, and last their count. */
    bool has_index, has_exact_tiles;
    Index index;
} Container;

static inline bool has(const Part *part, int section) { return part->sections[section].data; }

/* What the file's checksum covers, and ends. */
Bytes head_of(Bytes file);
bool is_intact(Bytes head, const uint8_t prior_hash[HASH_BYTES]);
/* Also refuses what is not one of our files. */
const uint8_t *prior_id_of(Work *work, Bytes file);

Container container_of(Work *work, Bytes file, uint64_t max_pixels);
/* What the start of a file holds of its first part. */
Container start_of(Work *work, Bytes file, uint64_t max_pixels);

/* With no data if it is cut or damaged. */
Bytes intact_tile(const Index *index, int64_t number);

Type type_of(Work *work, int64_t code);

typedef struct {
    bayesinr_form axes;
    Volume volume; /* With no samples. */
    bool is_shown; /* Whether a viewer would leave its values as they are. */
} Form;

Form form_of(Work *work, Bytes section);

#endif
