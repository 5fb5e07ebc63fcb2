/* A file's structure, parsed but not decoded: "The container" in docs/format.md.
 *
 * A file has one or more pages, and a page has one or more bands, of which the first holds its
 * colours. Each band of each page is a *part*, with sections and a payload of its own. The file
 * nests parts within sections, but a `Container` lists them flat. Every `Bytes` here points into
 * the file. */
#ifndef CONTAINER_H
#define CONTAINER_H

#include "exact.h"

#define MAX_PARTS 16384

/* Neighbouring lossy tiles share this many rows or columns, over which they are blended. */
#define TILE_OVERLAP 16

/* A lossy tile's payload is cut into at most this many layers, so that a cut file has the start of
 * every tile. */
#define MAX_TILE_LAYERS 6

/* The limit of an ICC profile, once it is inflated. */
#define MAX_PROFILE_BYTES (4 << 20)

/* The sizes of PNG's gAMA, cHRM and cICP chunks, which three of the sections copy. */
#define GAMMA_BYTES 4
#define PRIMARIES_BYTES 32
#define CODE_POINTS_BYTES 4

/* The types of section, by the numbers that they have in a file. */
typedef enum {
    SECTION_ALPHA = 1,   /* It holds exact samples of alpha. */
    SECTION_ICC_PROFILE, /* It holds a deflated profile. */
    SECTION_RANGE,       /* The picture is 16-bit, and these are its lowest and highest samples. */
    SECTION_GAMMA,
    SECTION_PRIMARIES,
    SECTION_CODE_POINTS,
    SECTION_RESOLUTION,
    SECTION_EXACT,     /* The payload is exact samples, and this gives their largest error. */
    SECTION_EXTREMES,  /* It lists outlying samples, which replace the lossy ones. */
    SECTION_WHITE,     /* It masks the pixels that are pure white. */
    SECTION_BLACK,     /* It masks the pixels that are pure black. */
    SECTION_METADATA,  /* It holds EXIF, XMP and text. */
    SECTION_BANDS,     /* It holds the parts of further bands. */
    SECTION_PAGES,     /* It holds the parts of further pages. */
    SECTION_SOURCE,    /* The payload is a whole source file. */
    SECTION_TAGS,      /* It holds the source's tags and calibration. */
    SECTION_NO_DATA,   /* It gives the value that marks missing data, and masks where that is. */
    SECTION_FORM,      /* It gives the shape of the array that all the parts make. */
    SECTION_SCALE,     /* It gives the samples' type, and maps 16-bit samples to it. */
    SECTION_REFERENCE, /* It names the file that this one was coded against. */
    SECTION_CURVE,     /* The samples are linear light, and their levels lie on a curve. */
    SECTION_NOISE,     /* The samples have moved by at most some deviations of their noise. */
    SECTION_RESCALING, /* It says how the source's headers scale its stored values. */
    SECTION_COUNT
} Section;

/* How a file's payload holds its source, by the numbers in the low bits of the source section. */
#define SOURCE_PACKING_MASK 7
enum {
    PACKING_NONE = -1, /* The file holds no source. */
    PACKING_STORED,
    PACKING_DEFLATED,
    PACKING_JPEG_XL,
    PACKING_PNG,
    PACKING_RASTERS,
    PACKING_ARRAY,
    PACKING_JPEG,
    PACKING_EXTENDED /* The next byte of the section says which. */
};

/* A neutral picture is RGB whose three channels are equal, and is coded as grey. */
typedef enum { COLOUR_RGB, COLOUR_GREY, COLOUR_NEUTRAL } Colour;

/* How a lossy part is cut into tiles. A part that is not tiled has one tile, and no layers. */
typedef struct {
    int layers;
    int row_pitch;    /* A tile starts every so many rows of pixels. */
    int column_pitch; /* A tile starts every so many columns of pixels. */
    int tiles_down;
    int tiles_across;
    int64_t first_entry; /* The part's entries in the file's index start here. */
} Tiling;

/* One band of one page. */
typedef struct {
    int height;
    int width;
    Colour colour;
    int page; /* Pages and bands count from 0. */
    int band;
    bool is_srgb;
    bool is_cut;                   /* The file may end within the payload. */
    Bytes sections[SECTION_COUNT]; /* An absent section has NULL data, unlike an empty one. */
    Bytes payload;
    Tiling tiling;
} Part;

/* The index of a file of tiles. It has an entry for each exact tile, or each layer of a lossy one.
 */
typedef struct {
    int64_t volume_count;
    /* Each volume has four numbers: the sides of its exact tiles, or else its lossy tiles' layers,
     * their two pitches, and 1. */
    int64_t (*tile_shapes)[AXIS_COUNT];
    int64_t entry_count;
    uint64_t *offsets; /* Each entry starts here in `data`. One more offset ends the last. */
    Bytes checksums;   /* Each entry has a CRC-32. */
    Bytes data;        /* This is all that follows the file's head, and it may be cut short. */
} TileIndex;

/* A parsed file. */
typedef struct {
    int part_count;
    int page_count;
    Part *parts;      /* They run page by page, and within a page band by band. */
    int *first_parts; /* Each page starts at this part. One more number ends the last page. */
    bool has_index;
    bool has_exact_tiles; /* If it has an index and this is false, its tiles are lossy. */
    TileIndex index;
} Container;

/* Fails because the file uses something that only a newer decoder knows. */
_Noreturn void fail_newer(Work *work);

/* The array that a form section describes. */
typedef struct {
    bayesinr_form axes;
    Volume volume; /* This is the array with the axes of each role merged. It has no samples. */
    bool is_shown; /* A viewer would show the stored values as they are. */
    bool is_tiff;  /* The array was read from a TIFF. */
} Form;

/* Returns whether a part has a section, even an empty one. */
static inline bool has_section(const Part *part, Section section) {
    return part->sections[section].data != NULL;
}

/* Returns how a file holds its source. */
static inline int packing_of(const Container *container) {
    Bytes section = container->parts[0].sections[SECTION_SOURCE];
    return section.size ? section.data[0] & SOURCE_PACKING_MASK : PACKING_NONE;
}

/* Returns the first part of a page, which holds its colours and its metadata. */
static inline const Part *first_part_of_page(const Container *container, int page) {
    return &container->parts[container->first_parts[page]];
}

/* Returns how many parts a page has: one for its colours, and one for each further band. */
static inline int band_count(const Container *container, int page) {
    return container->first_parts[page + 1] - container->first_parts[page];
}

/* Returns a file's *head*: its bytes up to and with its checksum. Only tiles come after that. */
Bytes file_head(Bytes file);

/* Returns whether a head's checksum is right, if its prior is the one with this hash. */
bool checksum_matches(Bytes head, const uint8_t prior_hash[HASH_BYTES]);

/* Returns the id of a file's prior. It fails if the magic or the version is wrong. */
const uint8_t *read_prior_id(Work *work, Bytes file);

/* Fails because a file has more pixels than the caller allows. */
_Noreturn void fail_over_pixel_limit(Work *work, uint64_t max_pixels);

/* Parses a file whose checksum has been found to be right. */
Container read_container(Work *work, Bytes file, uint64_t max_pixels);

/* Parses what the start of a file holds of its first part. */
Container read_cut_container(Work *work, Bytes file, uint64_t max_pixels);

/* Returns the bytes of an entry in the index, or NULL data if they are cut or damaged. */
Bytes intact_tile(const TileIndex *index, int64_t entry);

/* Returns the type of sample that a code in a file stands for. */
Type sample_type(Work *work, int64_t code);

/* Parses a form section. */
Form read_form(Work *work, Bytes section);

#endif
