/* Turning a page's stored values into the picture that a viewer shows, by the rules of TIFF.
 * docs/format.md asks for this under "The container", and docs/format-source.md under "Rasters". */
#ifndef DISPLAY_H
#define DISPLAY_H

#include "work.h"

/* The TIFF tags that this decoder reads. */
enum {
    TIFF_NEW_SUBFILE_TYPE = 254,
    TIFF_OLD_SUBFILE_TYPE = 255,
    TIFF_WIDTH = 256,
    TIFF_HEIGHT = 257,
    TIFF_BITS_PER_SAMPLE = 258,
    TIFF_PHOTOMETRIC = 262,
    TIFF_ORIENTATION = 274,
    TIFF_COLOUR_MAP = 320,
    TIFF_EXTRA_SAMPLES = 338,
    TIFF_XMP = 700,
    TIFF_ICC_PROFILE = 34675,
};

/* The values of TIFF's photometric tag. Those after CMYK are YCbCr and kinds of Lab. */
enum {
    PHOTOMETRIC_UNKNOWN = -1,
    PHOTOMETRIC_WHITE_IS_ZERO = 0,
    PHOTOMETRIC_BLACK_IS_ZERO = 1,
    PHOTOMETRIC_RGB = 2,
    PHOTOMETRIC_PALETTE = 3,
    PHOTOMETRIC_CMYK = 5,
};

/* How stored values are to be shown. */
typedef struct {
    int bits;         /* A sample uses this many of its bits, or all of them if this is 0. */
    int photometric;  /* This says what the values mean. */
    int orientation;  /* It is from 1 to 8, as in TIFF and EXIF. Any other leaves the page alone. */
    int palette_size; /* This counts colours. */
    uint16_t *palette; /* It holds all the reds, then the greens, and then the blues. */
} Display;

/* Returns the number of pixels in a page. */
static inline int64_t pixel_count(const bayesinr_page *page) {
    return (int64_t)page->height * page->width;
}

/* Returns whether a page is of unsigned 8-bit or 16-bit samples. No others are changed for display.
 */
static inline bool is_displayable(Type type) {
    return type.kind == 'u' && type.bytes <= 2;
}

/* Returns the size of one of TIFF's unsigned integer types, or 0 for any other type. */
size_t tiff_integer_bytes(uint64_t type);

/* Gives a page new samples, all zero, for its size, channels and type. */
void allocate_samples(Work *work, bayesinr_page *page);

/* Scales a page's samples in place, so that `max_value` becomes the largest that their type has. */
void stretch_to_full_depth(bayesinr_page *page, int max_value);

/* Applies a depth, a palette, an inversion and an orientation. The page's shape may change. */
void apply_display(Work *work, bayesinr_page *page, const Display *display);

#endif
