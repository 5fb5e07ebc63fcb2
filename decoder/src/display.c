/* Turns a page's stored values into the picture that a viewer shows. It applies TIFF's tags for
 * depth, palette, inversion and orientation, as docs/format.md asks under "The container".
 *
 * - Only unsigned samples of 8 or 16 bits are changed. Any others are data, and stay as they are.
 * - A step that changes the page's shape gives it new samples. The old ones are not released,
 *   because they may be a slice of a larger volume. */
#include "display.h"

#include "exact.h"

/* The numbers of TIFF's unsigned integer types. */
enum { TIFF_BYTE = 1, TIFF_SHORT = 3, TIFF_LONG = 4, TIFF_LONG8 = 16 };

/* An orientation, as the steps that lead from a shown pixel to the stored one. */
typedef struct {
    bool flips_rows;
    bool flips_columns;
    bool transposes; /* This applies after the flips. */
} Orientation;

#define UPRIGHT 1
#define LAST_ORIENTATION 8

static const Orientation ORIENTATIONS[LAST_ORIENTATION + 1] = {
    [2] = {.flips_columns = true},
    [3] = {.flips_rows = true, .flips_columns = true},
    [4] = {.flips_rows = true},
    [5] = {.transposes = true},
    [6] = {.flips_columns = true, .transposes = true},
    [7] = {.flips_rows = true, .flips_columns = true, .transposes = true},
    [8] = {.flips_rows = true, .transposes = true},
};

/* Returns the size of one of TIFF's unsigned integer types, or 0 for any other type. */
size_t tiff_integer_bytes(uint64_t type) {
    switch (type) {
    case TIFF_BYTE:
        return 1;
    case TIFF_SHORT:
        return 2;
    case TIFF_LONG:
        return 4;
    case TIFF_LONG8:
        return 8;
    default:
        return 0;
    }
}

/* Gives a page new samples, all zero, for its size, channels and type. */
void allocate_samples(Work *work, bayesinr_page *page) {
    size_t pixel_bytes = (size_t)page->channels * (size_t)page->type.bytes;
    page->samples = allocate(work, (uint64_t)pixel_count(page), pixel_bytes);
}

/* Scales the samples in place, so that `max_value` and any above it become 255 or 65,535. */
void stretch_to_full_depth(bayesinr_page *page, int max_value) {
    int bytes = page->type.bytes;
    int full_scale = bytes == 1 ? UINT8_MAX : UINT16_MAX;
    if (max_value == full_scale) return;
    double scale = (double)full_scale / max_value;
    int64_t count = pixel_count(page) * page->channels;
    for (int64_t n = 0; n < count; n++) {
        int64_t value = min64((int64_t)sample_at(page->samples, bytes, n), max_value);
        set_sample(page->samples, bytes, n, (uint64_t)round_even((double)value * scale));
    }
}

/* Returns the factor that brings a palette to 16 bits. TIFF asks for 16, but old programs wrote 8.
 */
static uint64_t palette_gain(const Display *display) {
    for (int n = 0; n < 3 * display->palette_size; n++) {
        if (display->palette[n] > UINT8_MAX) return 1;
    }
    return UINT16_MAX / UINT8_MAX;
}

/* Replaces a page's indices with the palette's three colours. Its other channels, such as alpha,
 * are kept, and are stretched from `max_value` to their full depth. */
static void apply_palette(Work *work, bayesinr_page *page, const Display *display, int max_value) {
    const bayesinr_page stored = *page;
    int bytes = page->type.bytes;
    int other_channels = stored.channels - stored.colours;
    int64_t pixels = pixel_count(page);
    page->colours = 3;
    page->channels = 3 + other_channels;
    allocate_samples(work, page);

    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        for (int n = 0; n < other_channels; n++) {
            uint64_t value =
                sample_at(stored.samples, bytes, pixel * stored.channels + stored.colours + n);
            set_sample(page->samples, bytes, pixel * page->channels + 3 + n, value);
        }
    }
    stretch_to_full_depth(page, max_value);

    uint64_t gain = palette_gain(display);
    int dropped_bits = 16 - 8 * bytes;
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        int64_t index = (int64_t)sample_at(stored.samples, bytes, pixel * stored.channels);
        index = min64(index, display->palette_size - 1);
        for (int channel = 0; channel < 3; channel++) {
            uint64_t colour = gain * display->palette[channel * display->palette_size + index];
            set_sample(page->samples, bytes, pixel * page->channels + channel,
                       colour >> dropped_bits);
        }
    }
}

/* Inverts a page's colours in place, and leaves its alpha and further bands alone. */
static void invert_colours(bayesinr_page *page) {
    int bytes = page->type.bytes;
    int64_t count = pixel_count(page) * page->channels;
    for (int64_t n = 0; n < count; n++) {
        if (n % page->channels < page->colours) {
            set_sample(page->samples, bytes, n, ~sample_at(page->samples, bytes, n));
        }
    }
}

/* Flips and transposes a page so that it is upright. */
static void make_upright(Work *work, bayesinr_page *page, Orientation orientation) {
    const bayesinr_page stored = *page;
    if (orientation.transposes) {
        page->height = stored.width;
        page->width = stored.height;
    }
    allocate_samples(work, page);

    size_t pixel_bytes = (size_t)page->channels * (size_t)page->type.bytes;
    size_t stored_width = (size_t)stored.width;
    const uint8_t *input = stored.samples;
    uint8_t *output = page->samples;
    for (int row = 0; row < page->height; row++) {
        size_t y = (size_t)(orientation.flips_rows ? page->height - 1 - row : row);
        for (int column = 0; column < page->width; column++) {
            size_t x = (size_t)(orientation.flips_columns ? page->width - 1 - column : column);
            size_t stored_pixel =
                orientation.transposes ? x * stored_width + y : y * stored_width + x;
            memcpy(output, input + stored_pixel * pixel_bytes, pixel_bytes);
            output += pixel_bytes;
        }
    }
}

/* Makes a page what a viewer would show: of full depth, in true colours, and upright. */
void apply_display(Work *work, bayesinr_page *page, const Display *display) {
    if (!is_displayable(page->type)) return;

    /* A count of bits is ignored unless it needs just as many bytes as the samples have. */
    int depth = 8 * page->type.bytes;
    bool bits_fit = display->bits > depth - 8 && display->bits <= depth;
    int max_value = (1 << (bits_fit ? display->bits : depth)) - 1;

    if (display->photometric == PHOTOMETRIC_PALETTE && display->palette_size > 0) {
        apply_palette(work, page, display, max_value);
    } else {
        stretch_to_full_depth(page, max_value);
    }
    if (display->photometric == PHOTOMETRIC_WHITE_IS_ZERO) invert_colours(page);
    if (display->orientation > UPRIGHT && display->orientation <= LAST_ORIENTATION) {
        make_upright(work, page, ORIENTATIONS[display->orientation]);
    }
}
