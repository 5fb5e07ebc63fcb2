/* The entry point for libFuzzer, which scripts/fuzz-decoder builds and runs. It decodes each input
 * as a file of docs/format.md, and writes the result out in two formats. It restores any JPEG.
 *
 * - An input is a byte of options, and then up to four files with a separator between them. The
 *   first is decoded, and the others are offered as priors and as references.
 * - This build of the library skips checksums and references' ids, which no mutation would pass. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/arrays.h"
#include "cli/png.h"

#define SEPARATOR "\0next\0"
#define SEPARATOR_BYTES 6
#define MAX_FILES 4

/* The fields of the byte of options. */
#define OPTION_PAGE_MASK 3
#define OPTION_PARTIAL 4
#define OPTION_THUMBNAIL 8

/* These low limits keep each run quick. */
#define MAX_PIXELS (1 << 12)
#define MAX_BYTES (1 << 26)

/* A file has its prior's id at this offset. */
#define PRIOR_ID_OFFSET 3

/* The files in one input. */
typedef struct {
    int count;
    bayesinr_bytes files[MAX_FILES];
} Input;

/* Offers each of an input's further files in turn as a prior. This is a `bayesinr_finder`. */
static bool find_prior(void *user, const uint8_t *id, int attempt, bayesinr_bytes *found) {
    const Input *input = user;
    (void)id;
    if (attempt + 1 >= input->count) return false;
    *found = input->files[attempt + 1];
    return true;
}

/* Offers as a reference the one file that the id picks. That may be the first, which makes a loop.
 */
static bool find_reference(void *user, const uint8_t *id, int attempt, bayesinr_bytes *found) {
    const Input *input = user;
    *found = input->files[id[0] % input->count];
    return attempt == 0;
}

/* Reads every byte of some output into a checksum, so that the sanitizer checks it. This is a
 * `Sink`. */
static void touch_bytes(void *user, const void *data, size_t size) {
    uint8_t *checksum = user;
    const uint8_t *bytes = data;
    for (size_t n = 0; n < size; n++) {
        *checksum ^= bytes[n];
    }
}

/* Adds a copy of a file to an input. In memory of its own, a read past its end is caught. */
static void add_file(Input *input, const uint8_t *data, size_t size) {
    uint8_t *copy = malloc(size);
    memcpy(copy, data, size);
    input->files[input->count] = (bayesinr_bytes){copy, size};
    input->count++;
}

/* Splits some bytes into files at their separators. The last file takes all that is left. */
static Input split_into_files(const uint8_t *data, size_t size) {
    Input input = {0};
    size_t start = 0;
    size_t offset = 0;
    while (input.count + 1 < MAX_FILES && offset + SEPARATOR_BYTES <= size) {
        if (memcmp(data + offset, SEPARATOR, SEPARATOR_BYTES) == 0) {
            add_file(&input, data + start, offset - start);
            offset += SEPARATOR_BYTES;
            start = offset;
        } else {
            offset++;
        }
    }
    add_file(&input, data + start, size - start);
    return input;
}

/* Returns whether an input's second file may be a prior. That starts with a length in eight bytes,
 * of which the highest is zero. */
static bool offers_prior(const Input *input) {
    return input->count > 1 && input->files[1].size > 8 && input->files[1].data[7] == 0;
}

/* Writes an image in each format that can hold it, and throws the bytes away. */
static void write_and_discard(const bayesinr_image *image) {
    static FILE *nowhere;
    if (!nowhere) nowhere = fopen("/dev/null", "wb");
    if (image->has_form) write_npy(nowhere, image);
    uint8_t checksum = 0;
    if (is_picture(&image->pages[0]))
        write_png(touch_bytes, &checksum, image, &image->pages[0], PNG_COMPRESSED);
}

/* Decodes an input's first file with a decoder, and writes out any image or JPEG. */
static void decode_input(bayesinr_decoder *decoder, Input *input, uint8_t option_byte) {
    bayesinr_options options = {.page = option_byte & OPTION_PAGE_MASK,
                                .partial = option_byte & OPTION_PARTIAL,
                                .prefers_thumbnail = option_byte & OPTION_THUMBNAIL,
                                .max_pixels = MAX_PIXELS,
                                .max_bytes = MAX_BYTES,
                                .find_prior = find_prior,
                                .find_reference = find_reference,
                                .user = input};
    const bayesinr_image *image;
    bayesinr_status status = bayesinr_decode(decoder, input->files[0], &options, &image);
    if (status == BAYESINR_OK) write_and_discard(image);
    if (status != BAYESINR_UNSUPPORTED) return;
    const bayesinr_jpeg *jpeg;
    if (bayesinr_restore_jpeg(decoder, input->files[0], &options, &jpeg) == BAYESINR_OK) {
        uint8_t checksum = 0;
        touch_bytes(&checksum, jpeg->file.data, jpeg->file.size);
    }
}

/* Runs one input. Most share a decoder, so that the shipped priors are loaded only once. A decoder
 * keeps every prior, though, so an input that offers one gets a decoder of its own. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bayesinr_decoder *shared_decoder;
    if (size == 0) return 0;
    Input input = split_into_files(data + 1, size - 1);
    if (offers_prior(&input)) {
        /* Each mutation of the prior changes its id, so the file is made to name it again. */
        if (input.files[0].size >= PRIOR_ID_OFFSET + BAYESINR_PRIOR_ID_BYTES) {
            bayesinr_prior_id(input.files[1], (uint8_t *)input.files[0].data + PRIOR_ID_OFFSET);
        }
        bayesinr_decoder *decoder = bayesinr_new();
        decode_input(decoder, &input, data[0]);
        bayesinr_free(decoder);
    } else {
        if (!shared_decoder) shared_decoder = bayesinr_new();
        decode_input(shared_decoder, &input, data[0]);
    }
    for (int n = 0; n < input.count; n++) {
        free((void *)input.files[n].data);
    }
    return 0;
}
