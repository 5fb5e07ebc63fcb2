/* A writer of PNG files, for the program and for the browser. docs/decoder.md says what they hold.
 */
#ifndef PNG_H
#define PNG_H

#include "bayesinr.h"

/* A sink is handed a file's bytes, one piece after another. */
typedef void (*Sink)(void *user, const void *data, size_t size);

/* Returns whether a PNG or a PAM can hold a page: its samples are unsigned, of 8 or 16 bits, and it
 * has some. */
static inline bool is_picture(const bayesinr_page *page) {
    bool is_empty = page->height == 0 || page->width == 0 || page->channels == 0;
    return page->type.kind == 'u' && page->type.bytes <= 2 && !is_empty;
}

/* A stored PNG is several times quicker to write and to read, which suits one that is only shown.
 */
typedef enum { PNG_COMPRESSED, PNG_STORED } PngPacking;

/* Writes the colours and alpha of a page that `is_picture`, with the image's colour space and
 * metadata. Returns false if memory runs out. */
bool write_png(Sink sink, void *user, const bayesinr_image *image, const bayesinr_page *page,
               PngPacking packing);

#endif
