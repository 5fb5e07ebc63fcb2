/* The decoder as a WebAssembly module. bayesinr/web/worker.js is its other half. */
#include <stdlib.h>

#include "cli/png.h"
#include "src/file.h"

#define IMPORT(name) __attribute__((import_module("page"), import_name(name)))
#define EXPORT(name) __attribute__((export_name(name)))

/* Writes a candidate's address and size. */
IMPORT("find") bool page_find(const uint8_t *id, int id_bytes, int attempt, Bytes *found);
IMPORT("number") void page_number(const char *name, double value);
IMPORT("bytes") void page_bytes(const char *name, const void *data, size_t size);

static Decoder *decoder;

static bool find_prior(void *user, const uint8_t *id, int attempt, Bytes *found) {
    (void)user;
    return page_find(id, BAYESINR_PRIOR_ID_BYTES, attempt, found);
}

static bool find_reference(void *user, const uint8_t *id, int attempt, Bytes *found) {
    (void)user;
    return page_find(id, BAYESINR_FILE_ID_BYTES, attempt, found);
}

static void tell_text(const char *name, const char *text) {
    page_bytes(name, text, strlen(text));
}

/* Tells the page what one page of the file holds, or makes it throw. */
EXPORT("decode") void decode_page(const uint8_t *data, size_t size, int number, bool partial) {
    const bayesinr_options options = {.page = number,
                                      .partial = partial,
                                      .find_prior = find_prior,
                                      .find_reference = find_reference};
    const bayesinr_image *image;
    decoder = decoder ? decoder : bayesinr_new();
    bayesinr_decode(decoder, (Bytes){data, size}, &options, &image);
    const bayesinr_page *page = image->pages;
    const struct {
        const char *name;
        double value;
    } numbers[] = {{"height", page->height},
                   {"width", page->width},
                   {"channels", page->channels},
                   {"colours", page->colours},
                   {"hasAlpha", page->has_alpha},
                   {"sampleBytes", page->type.bytes},
                   {"samples", (uintptr_t)page->samples},
                   {"pages", image->pages_in_file},
                   {"maxError", image->max_error},
                   {"hasReference", image->has_reference},
                   {"hasTexture", image->has_texture},
                   {"hasLaterFrames", image->has_later_frames},
                   {"isIncomplete", image->is_incomplete},
                   {"profileBytes", image->profile.size}};
    for (size_t n = 0; n < sizeof numbers / sizeof *numbers; n++) {
        page_number(numbers[n].name, numbers[n].value);
    }
    page_bytes("kind", &page->type.kind, 1);
    tell_text("codec", image->codec), tell_text("source", image->source);
    page_bytes("exif", image->exif.data, image->exif.size),
        page_bytes("xmp", image->xmp.data, image->xmp.size);
    for (int n = 0; n < 2 * image->text_count; n++) {
        page_bytes("texts", image->texts[n].data, image->texts[n].size);
    }
}

EXPORT("status") int failure_status(void) {
    return (int)decoder->work.status;
}
EXPORT("message") const char *failure_message(void) {
    return bayesinr_message(decoder);
}

static void to_page(void *name, const void *data, size_t size) {
    page_bytes(name, data, size);
}

/* With the last image's metadata. Its colour space goes only with its own colours. */
EXPORT("png")
bool png_of(void *samples, int height, int width, int channels, int colours, bool has_alpha,
            int bytes, bool is_own) {
    const bayesinr_page page = {height, width, channels, colours, has_alpha, {'u', bytes}, samples};
    return write_png(to_page, "png", is_own ? &decoder->image : &(bayesinr_image){0}, &page);
}
