/* The library's entry. */
#include <stdlib.h>

#include "file.h"

#define USUAL_PIXELS 250000000
#define USUAL_BYTES (UINT64_C(1) << 32)
#define MOST_PAGES (1 << 24)

bayesinr_decoder *bayesinr_new(void) { return calloc(1, sizeof(Decoder)); }

void bayesinr_free(Decoder *decoder) {
    if (!decoder) return;
    forget_planes(decoder, 0);
    empty(&decoder->work.pool);
    empty(&decoder->kept);
    free(decoder);
}

const char *bayesinr_message(const Decoder *decoder) { return decoder->work.message; }

void choose_pages(Work *work, Decoder *decoder, int64_t count, int *first, int *stop) {
    int page = decoder->options.page;
    if (count > MOST_PAGES) fail(work, BAYESINR_LIMIT, "it has more than %d pages", MOST_PAGES);
    if (page < 0 || page > count)
        fail(work, BAYESINR_NO_PAGE, "it has no page %d: its pages are 1 to %d", page, (int)count);
    *first = page ? page - 1 : 0, *stop = page ? page : (int)count;
    decoder->image.pages_in_file = (int)count, decoder->image.page_count = *stop - *first;
    decoder->image.pages = TAKE(bayesinr_page, *stop - *first + 1);
}

void count_pixels(Work *work, Decoder *decoder, const int64_t sides[4]) {
    decoder->pixels += (double)sides[SLICES] * (double)sides[ROWS] * (double)sides[COLUMNS] *
                       (sides[CHANNELS] > 4 ? (double)sides[CHANNELS] : 1);
    if (decoder->pixels > (double)decoder->options.max_pixels)
        fail(work, BAYESINR_LIMIT,
             "it is over the limit of %llu pixels; %sraise the limit if you trust the file",
             (unsigned long long)decoder->options.max_pixels,
             decoder->options.page ? "" : "take a page at a time, or ");
}

/* Gives the pages that were decoded a form, if they are alike. One page has no axis of pages. */
static void settle_form(bayesinr_image *image, bool is_one_page) {
    const bayesinr_page *first = image->pages;
    bayesinr_form *form = &image->form, own = {.is_big_endian = form->is_big_endian};
    if (!image->has_form) {
        *form = (bayesinr_form){4,
                                {(uint64_t)image->page_count, (uint64_t)first->height,
                                 (uint64_t)first->width, (uint64_t)first->channels},
                                "dhwc",
                                "",
                                false};
        form->axes -= first->channels == 1;
        is_one_page |= image->page_count == 1;
    }
    image->has_form = true;
    for (const bayesinr_page *page = first; page < first + image->page_count; page++)
        image->has_form &= page->height == first->height && page->width == first->width &&
                           page->channels == first->channels &&
                           page->type.kind == first->type.kind &&
                           page->type.bytes == first->type.bytes;
    for (int n = 0; n < form->axes; n++)
        if (!is_one_page || form->roles[n] != 'd')
            own.shape[own.axes] = form->shape[n], own.roles[own.axes] = form->roles[n],
            own.names[own.axes++] = form->names[n];
    *form = own;
}

static void decode(Decoder *decoder, Bytes data) {
    Work *work = &decoder->work;
    File *file = open_file(work, decoder, data, decoder->options.partial);
    (has(file->container.parts, SOURCE) ? read_source : read_parts)(work, file);
    settle_form(&decoder->image, decoder->options.page);
    /* The caller's bytes need not outlive the call. */
    Bytes *carried[] = {&decoder->image.gamma, &decoder->image.primaries,
                        &decoder->image.code_points};
    for (size_t n = 0; n < sizeof carried / sizeof *carried; n++)
        if (carried[n]->size)
            carried[n]->data =
                memcpy(TAKE(uint8_t, carried[n]->size), carried[n]->data, carried[n]->size);
}

bayesinr_status bayesinr_decode(Decoder *decoder, Bytes file, const bayesinr_options *options,
                                const bayesinr_image **image) {
    bayesinr_options *own = &decoder->options;
    *own = options ? *options : (bayesinr_options){0};
    own->max_pixels = own->max_pixels ? own->max_pixels : USUAL_PIXELS;
    own->max_bytes = own->max_bytes ? own->max_bytes : USUAL_BYTES;
    own->max_bytes = own->max_bytes < SIZE_MAX / 2 ? own->max_bytes : SIZE_MAX / 2;
    empty(&decoder->work.pool);
    decoder->room = (int64_t)own->max_bytes;
    decoder->work = (Work){.room = &decoder->room, .threads = own->threads};
    decoder->image = (bayesinr_image){0}, decoder->pixels = 0;
    *image = NULL;
#ifndef __wasm__
    if (setjmp(decoder->work.failed)) {
        empty(&decoder->work.pool);
        return decoder->work.status;
    }
#endif
    decode(decoder, file);
    *image = &decoder->image;
    return BAYESINR_OK;
}
