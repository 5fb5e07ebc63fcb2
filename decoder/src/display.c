/* From stored values to what a viewer shows: depth, inversion, palette and orientation. */
#include "file.h"

#define WHITE_IS_ZERO 0
#define PALETTE 3

static int64_t pixels_of(const bayesinr_page *page) { return (int64_t)page->height * page->width; }
static uint64_t full_of(const bayesinr_page *page) { return page->type.bytes == 1 ? 255 : 65535; }

void widen(bayesinr_page *page, int top) {
    double scale = (double)full_of(page) / top;
    for (int64_t n = 0; scale != 1 && n < pixels_of(page) * page->channels; n++) {
        double value = (double)least((int64_t)sample_at(page->samples, page->type.bytes, n), top);
        set_sample(page->samples, page->type.bytes, n, (uint64_t)nearest(value * scale));
    }
}

static void turn(Work *work, bayesinr_page *page, int orientation) {
    bayesinr_page old = *page;
    size_t size = (size_t)page->channels * (size_t)page->type.bytes;
    if (orientation > 4) page->height = old.width, page->width = old.height;
    uint8_t *out = page->samples = take(work, (uint64_t)pixels_of(page), size);
    for (int row = 0; row < page->height; row++)
        for (int column = 0; column < page->width; column++, out += size) {
            size_t y = (size_t)((orientation - 1) & 2 ? page->height - 1 - row : row);
            size_t x = (size_t)(orientation & 2 ? page->width - 1 - column : column);
            memcpy(out,
                   (uint8_t *)old.samples +
                       (orientation > 4 ? x * (size_t)old.width + y : y * (size_t)old.width + x) *
                           size,
                   size);
        }
}

void show(Work *work, bayesinr_page *page, const Display *display) {
    int bytes = page->type.bytes, depth = 8 * bytes;
    if (page->type.kind != 'u' || bytes > 2) return;
    int top =
        (1 << (display->bits > depth - 8 && display->bits <= depth ? display->bits : depth)) - 1;
    if (display->photometric == PALETTE && display->palette_size) {
        bayesinr_page old = *page;
        int largest = 0, others = old.channels - old.colours;
        for (int n = 0; n < 3 * display->palette_size; n++) largest |= display->palette[n];
        page->colours = 3, page->channels = 3 + others;
        page->samples =
            take(work, (uint64_t)pixels_of(page), (size_t)page->channels * (size_t)bytes);
        for (int64_t n = 0; n < pixels_of(page); n++)
            for (int c = 0; c < others; c++)
                set_sample(page->samples, bytes, n * page->channels + 3 + c,
                           sample_at(old.samples, bytes, n * old.channels + old.colours + c));
        widen(page, top);
        for (int64_t n = 0; n < pixels_of(page); n++)
            for (int c = 0; c < 3; c++) {
                int64_t index = least((int64_t)sample_at(old.samples, bytes, n * old.channels),
                                      display->palette_size - 1);
                /* Old programs wrote a palette of 8 bits. */
                uint64_t colour = display->palette[c * display->palette_size + index] *
                                  (largest < 256 ? 257u : 1u);
                set_sample(page->samples, bytes, n * page->channels + c, colour >> (16 - depth));
            }
    } else {
        widen(page, top);
    }
    for (int64_t n = 0;
         display->photometric == WHITE_IS_ZERO && n < pixels_of(page) * page->channels; n++)
        if (n % page->channels < page->colours)
            set_sample(page->samples, bytes, n, ~sample_at(page->samples, bytes, n));
    if (display->orientation > 1 && display->orientation <= 8)
        turn(work, page, display->orientation);
}
