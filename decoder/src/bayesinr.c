/* The library's entry points, which bayesinr.h declares. docs/format.md specifies what they read.
 *
 * - `run_on_file` is where every failure lands, by `longjmp`. It then frees all that the call
 *   had allocated.
 * - The image is not copied out. It stays in the decoder's pool until the next call frees that.
 * - Priors and cached tiles live in other pools, and last until the decoder is freed. */
#include <float.h>
#include <stdlib.h>

#include "bytes.h"
#include "file.h"

#define DEFAULT_MAX_PIXELS 250000000
#define DEFAULT_MAX_BYTES (UINT64_C(1) << 32)
#define MAX_PAGES (1 << 24)

/* A pixel of up to this many channels, such as RGBA, counts once against the limit. With more, each
 * channel is a band, and counts by itself. */
#define MAX_CHANNELS_IN_ONE_PIXEL 4

/* Returns a new decoder, or NULL if there is no memory for one. */
bayesinr_decoder *bayesinr_new(void) {
    return calloc(1, sizeof(Decoder));
}

/* Frees a decoder, with its last image, its priors and its cache. It may be NULL. */
void bayesinr_free(Decoder *decoder) {
    if (!decoder) return;
    clear_tile_cache(&decoder->tile_cache);
    free_pool(&decoder->work.pool);
    free_pool(&decoder->prior_memory);
    free(decoder);
}

/* Returns one line on why the last call failed. */
const char *bayesinr_message(const Decoder *decoder) {
    return decoder->work.message;
}

/* Returns the pages that the options ask for, counted from 0, of the `count` that the file has. It
 * also allocates the image's array of pages. */
Span choose_pages(Work *work, Decoder *decoder, int64_t count) {
    int page = decoder->options.page;
    if (count > MAX_PAGES) fail(work, BAYESINR_LIMIT, "it has more than %d pages", MAX_PAGES);
    if (page < 0 || page > count) {
        fail(work, BAYESINR_NO_PAGE, "it has no page %d: its pages are 1 to %d", page, (int)count);
    }
    Span wanted = page == 0 ? (Span){0, count} : (Span){page - 1, page};
    bayesinr_image *image = &decoder->image;
    image->pages_in_file = (int)count;
    image->page_count = (int)(wanted.stop - wanted.first);
    /* With one to spare, even an array of no pages has a first one to look at. */
    image->pages = ALLOCATE(bayesinr_page, image->page_count + 1);
    return wanted;
}

/* Adds a volume's pixels to those of the image, and fails if they pass the caller's limit. */
void count_pixels(Work *work, Decoder *decoder, const int64_t sides[AXIS_COUNT]) {
    double bands = sides[CHANNELS] > MAX_CHANNELS_IN_ONE_PIXEL ? (double)sides[CHANNELS] : 1;
    decoder->counted_pixels +=
        (double)sides[SLICES] * (double)sides[ROWS] * (double)sides[COLUMNS] * bands;
    if (decoder->counted_pixels > (double)decoder->options.max_pixels) {
        fail(work, BAYESINR_LIMIT,
             "it is over the limit of %llu pixels; %sraise the limit if you trust the file",
             (unsigned long long)decoder->options.max_pixels,
             decoder->options.page ? "" : "take a page at a time, or ");
    }
}

/* Returns whether all the decoded pages have one shape and type, and so make an array. */
static bool pages_make_an_array(const bayesinr_image *image) {
    const bayesinr_page *first = &image->pages[0];
    for (int n = 1; n < image->page_count; n++) {
        const bayesinr_page *page = &image->pages[n];
        if (page->height != first->height || page->width != first->width ||
            page->channels != first->channels || page->type.kind != first->type.kind ||
            page->type.bytes != first->type.bytes) {
            return false;
        }
    }
    return true;
}

/* Returns the form of an image whose file gives none: (pages, height, width, channels), without the
 * last axis if there is one channel. */
static bayesinr_form default_form(const bayesinr_image *image) {
    const bayesinr_page *first = &image->pages[0];
    return (bayesinr_form){
        .axes = first->channels == 1 ? 3 : 4,
        .shape = {(uint64_t)image->page_count, (uint64_t)first->height, (uint64_t)first->width,
                  (uint64_t)first->channels},
        .roles = "dhwc",
    };
}

/* Returns a copy of a form with nothing after its last axis, and with or without its axes of pages.
 */
static bayesinr_form copy_axes(const bayesinr_form *form, bool drops_pages) {
    bayesinr_form copy = {0};
    for (int axis = 0; axis < form->axes; axis++) {
        if (drops_pages && form->roles[axis] == 'd') continue;
        copy.shape[copy.axes] = form->shape[axis];
        copy.roles[copy.axes] = form->roles[axis];
        copy.names[copy.axes] = form->names[axis];
        copy.axes++;
    }
    copy.is_big_endian = form->is_big_endian;
    return copy;
}

/* Gives the image the form of the pages that were decoded. It has no axis of pages if one page was
 * asked for, or if a file with no form of its own has only one. */
static void finish_form(bayesinr_image *image, bool one_page_was_asked_for) {
    bool drops_pages = one_page_was_asked_for;
    if (!image->has_form) {
        image->form = default_form(image);
        drops_pages |= image->page_count == 1;
    }
    image->form = copy_axes(&image->form, drops_pages);
    image->has_form = pages_make_an_array(image);
}

/* Points a view at a copy of its bytes, so that it outlives the caller's file. */
void detach_from_file(Work *work, Bytes *view) {
    if (view->size == 0) return;
    uint8_t *copy = ALLOCATE(uint8_t, view->size);
    memcpy(copy, view->data, view->size);
    view->data = copy;
}

/* Gives the image any bound in deviations of the noise. The model of the noise follows in the
 * section, and only a comparison with the original needs that. */
static void read_max_noise(Work *work, const Part *first_part, bayesinr_image *image) {
    if (!has_section(first_part, SECTION_NOISE)) return;
    Bytes section = first_part->sections[SECTION_NOISE];
    image->max_noise = read_amount(work, &section);
    bool is_possible = image->max_noise > 0 && image->max_noise <= DBL_MAX && image->max_error > 0;
    if (!is_possible) fail_damaged(work, "its model of the noise is impossible");
}

/* Decodes a file into the decoder's image. */
void decode_image(Work *work, File *file) {
    Decoder *decoder = file->decoder;
    bayesinr_image *image = &decoder->image;
    if (has_section(&file->container.parts[0], SECTION_SOURCE)) {
        read_source(work, file);
    } else {
        read_parts(work, file);
    }
    read_max_noise(work, &file->container.parts[0], image);
    finish_form(image, decoder->options.page != 0);
    /* The other views are of inflated copies already. */
    detach_from_file(work, &image->gamma);
    detach_from_file(work, &image->primaries);
    detach_from_file(work, &image->code_points);
}

/* Returns the caller's options, which may be NULL, with their defaults filled in. */
static bayesinr_options complete_options(const bayesinr_options *requested) {
    bayesinr_options options = {0};
    if (requested) options = *requested;
    if (options.max_pixels == 0) options.max_pixels = DEFAULT_MAX_PIXELS;
    if (options.max_bytes == 0) options.max_bytes = DEFAULT_MAX_BYTES;
    if (options.max_bytes > SIZE_MAX / 2) options.max_bytes = SIZE_MAX / 2;
    return options;
}

/* Frees the last result, and gives the decoder these options and a fresh budget. */
void start_call(Decoder *decoder, const bayesinr_options *options) {
    decoder->options = complete_options(options);
    free_pool(&decoder->work.pool);
    decoder->bytes_left = (int64_t)decoder->options.max_bytes;
    decoder->work = (Work){.bytes_left = &decoder->bytes_left, .threads = decoder->options.threads};
    decoder->image = (bayesinr_image){0};
    decoder->counted_pixels = 0;
}

/* Frees the last result, opens a file, and runs an action on it. Returns how that ended. */
bayesinr_status run_on_file(Decoder *decoder, Bytes data, const bayesinr_options *options,
                            FileAction action) {
    start_call(decoder, options);
#ifndef __wasm__
    if (setjmp(decoder->work.on_failure)) {
        free_pool(&decoder->work.pool);
        return decoder->work.status;
    }
#endif
    Work *work = &decoder->work;
    action(work, open_file(work, decoder, data, decoder->options.partial));
    return BAYESINR_OK;
}

/* Decodes a file. On success `*image` points to the result. */
bayesinr_status bayesinr_decode(Decoder *decoder, Bytes file, const bayesinr_options *options,
                                const bayesinr_image **image) {
    bayesinr_status status = run_on_file(decoder, file, options, decode_image);
    *image = status == BAYESINR_OK ? &decoder->image : NULL;
    return status;
}

/* Restores the JPEG that a file holds. On success `*jpeg` points to the result. */
bayesinr_status bayesinr_restore_jpeg(Decoder *decoder, Bytes file, const bayesinr_options *options,
                                      const bayesinr_jpeg **jpeg) {
    bayesinr_status status = run_on_file(decoder, file, options, restore_jpeg);
    *jpeg = status == BAYESINR_OK ? &decoder->jpeg : NULL;
    return status;
}
