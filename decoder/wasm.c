/* The decoder as a WebAssembly module. bayesinr/web/worker.js is its other half, and is called "the
 * page" here. docs/format.md specifies what it decodes.
 *
 * - The page never reads a C struct. Each field is handed to it by name, through a function that it
 *   provides, so that no layout is shared.
 * - A failure does not return. The page throws an exception through the module's stack, and then
 *   asks for the status and the message. */
#include <stdlib.h>

#include "cli/png.h"
#include "src/file.h"

#define IMPORT(name) __attribute__((import_module("page"), import_name(name)))
#define EXPORT(name) __attribute__((export_name(name)))

/* Asks the page for a prior or a reference, which the id's size tells apart. It sets `*found`. */
IMPORT("find") bool page_find(const uint8_t *id, int id_bytes, int attempt, Bytes *found);

/* Hands the page a named number. */
IMPORT("number") void page_number(const char *name, double value);

/* Hands the page some named bytes. One name may be given several pieces in turn. */
IMPORT("bytes") void page_bytes(const char *name, const void *data, size_t size);

/* Tells the page that the bytes named "preview" are now a whole PNG. */
IMPORT("endPreview") void page_end_preview(void);

/* The module has one decoder, which keeps its priors from one file to the next. */
static Decoder *decoder;

/* Asks the page for a prior. This is a `bayesinr_finder`. */
static bool find_prior(void *user, const uint8_t *id, int attempt, Bytes *found) {
    (void)user;
    return page_find(id, BAYESINR_PRIOR_ID_BYTES, attempt, found);
}

/* Asks the page for a reference. This is a `bayesinr_finder`. */
static bool find_reference(void *user, const uint8_t *id, int attempt, Bytes *found) {
    (void)user;
    return page_find(id, BAYESINR_FILE_ID_BYTES, attempt, found);
}

/* Hands the page a picture's shape and type, and the address of its samples. */
static void report_picture(const bayesinr_page *picture) {
    page_number("height", picture->height);
    page_number("width", picture->width);
    page_number("channels", picture->channels);
    page_number("colours", picture->colours);
    page_number("hasAlpha", picture->has_alpha);
    page_number("sampleBytes", picture->type.bytes);
    page_number("samples", (uintptr_t)picture->samples);
    page_bytes("kind", &picture->type.kind, 1);
}

/* Hands the page what is known of the file as a whole, and its metadata. */
static void report_image(const bayesinr_image *image) {
    page_number("pages", image->pages_in_file);
    page_number("maxError", image->max_error);
    page_number("maxNoise", image->max_noise);
    page_number("hasReference", image->has_reference);
    page_number("hasTexture", image->has_texture);
    page_number("hasLaterFrames", image->has_later_frames);
    page_number("isIncomplete", image->is_incomplete);
    page_number("profileBytes", image->profile.size);
    page_bytes("codec", image->codec, strlen(image->codec));
    page_bytes("source", image->source, strlen(image->source));
    page_bytes("exif", image->exif.data, image->exif.size);
    page_bytes("xmp", image->xmp.data, image->xmp.size);
    for (int n = 0; n < 2 * image->text_count; n++) {
        page_bytes("texts", image->texts[n].data, image->texts[n].size);
    }
}

/* Hands the page a restored JPEG. */
static void report_jpeg(const bayesinr_jpeg *jpeg) {
    page_number("height", jpeg->height);
    page_number("width", jpeg->width);
    page_bytes("source", jpeg->source, strlen(jpeg->source));
    page_bytes("jpeg", jpeg->file.data, jpeg->file.size);
}

/* Hands the page the next piece of a PNG, under the name that `user` points to. This is a `Sink`.
 */
static void send_png_bytes(void *user, const void *data, size_t size) {
    page_bytes(user, data, size);
}

/* Hands the page a PNG of a coarse picture, if it has 8 bits. This is a `PreviewSink`. */
static void send_preview(Work *work, const Canvas *preview) {
    if (preview->high > UINT8_MAX) return;
    int count = preview->height * preview->width * preview->channels;
    uint8_t *bytes = ALLOCATE(uint8_t, count);
    for (int n = 0; n < count; n++) {
        bytes[n] = (uint8_t)preview->samples[n];
    }
    const bayesinr_page picture = {.height = preview->height,
                                   .width = preview->width,
                                   .channels = preview->channels,
                                   .colours = preview->channels,
                                   .type = {.kind = 'u', .bytes = 1},
                                   .samples = bytes};
    if (!write_png(send_png_bytes, "preview", &decoder->image, &picture, PNG_STORED)) {
        fail(work, BAYESINR_LIMIT, "out of memory");
    }
    page_end_preview();
}

/* Reports the JPEG that a file holds, or else its decoded picture. This is a `FileAction`. */
static void report_file(Work *work, File *file) {
    if (holds_jpeg(work, file)) {
        restore_jpeg(work, file);
        report_jpeg(&decoder->jpeg);
    } else {
        decode_image(work, file);
        report_picture(&decoder->image.pages[0]);
        report_image(&decoder->image);
    }
}

/* Decodes one of a file's pictures, counted from 1, and reports it. On failure the page throws. */
EXPORT("decode")
void decode_page(const uint8_t *data, size_t size, int number, bool partial, bool prefers_thumbnail,
                 bool wants_previews) {
    const bayesinr_options options = {.page = number,
                                      .partial = partial,
                                      .prefers_thumbnail = prefers_thumbnail,
                                      .find_prior = find_prior,
                                      .find_reference = find_reference};
    if (!decoder) decoder = bayesinr_new();
    decoder->show_preview = wants_previews ? send_preview : NULL;
    run_on_file(decoder, (Bytes){data, size}, &options, report_file);
}

/* Builds the model in a prior's file before any file needs it. On failure the page throws. */
EXPORT("preload")
void preload(const uint8_t *data, size_t size) {
    if (!decoder) decoder = bayesinr_new();
    start_call(decoder, NULL);
    preload_prior(&decoder->work, decoder, (Bytes){data, size});
}

/* Returns the `bayesinr_status` of the last failure. */
EXPORT("status") int failure_status(void) {
    return (int)decoder->work.status;
}

/* Returns the message of the last failure. */
EXPORT("message") const char *failure_message(void) {
    return bayesinr_message(decoder);
}

/* Hands the page a PNG of some unsigned samples, and returns false if memory runs out. If they are
 * the last image's own, and not a rendering of it, the PNG has its colour space and metadata. */
EXPORT("png")
bool encode_png(void *samples, int height, int width, int channels, int colours, bool has_alpha,
                int sample_bytes, bool is_last_image, bool is_compressed) {
    static const bayesinr_image no_metadata = {0};
    const bayesinr_page picture = {.height = height,
                                   .width = width,
                                   .channels = channels,
                                   .colours = colours,
                                   .has_alpha = has_alpha,
                                   .type = {.kind = 'u', .bytes = sample_bytes},
                                   .samples = samples};
    return write_png(send_png_bytes, "png", is_last_image ? &decoder->image : &no_metadata,
                     &picture, is_compressed ? PNG_COMPRESSED : PNG_STORED);
}
