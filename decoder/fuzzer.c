/* libFuzzer's entry. scripts/fuzz-decoder builds and runs it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/arrays.h"
#include "cli/png.h"

/* An input is a byte of options, a file, and then any further ones after this. Those are offered as
 * priors and as references. */
#define SEPARATOR "\0next\0"
#define SEPARATOR_BYTES 6
#define MOST_FILES 4

typedef struct {
    int count;
    bayesinr_bytes files[MOST_FILES];
} Input;

static bool find_prior(void *user, const uint8_t *id, int attempt, bayesinr_bytes *found) {
    const Input *input = user;
    (void)id;
    if (attempt + 1 >= input->count) return false;
    *found = input->files[attempt + 1];
    return true;
}

static bool find_reference(void *user, const uint8_t *id, int attempt, bayesinr_bytes *found) {
    const Input *input = user;
    *found = input->files[id[0] % input->count];
    return !attempt;
}

static void discard(void *user, const void *data, size_t size) {
    for (size_t n = 0; n < size; n++) {
        *(uint8_t *)user ^= ((const uint8_t *)data)[n];
    }
}

static Input split(const uint8_t *data, size_t size) {
    Input input = {0};
    for (size_t start = 0, at = 0; at <= size; at++) {
        bool ends = input.count + 1 < MOST_FILES && size - at >= SEPARATOR_BYTES &&
                    !memcmp(data + at, SEPARATOR, SEPARATOR_BYTES);
        if (!ends && at < size) continue;
        /* Each has memory of its own, so that the sanitizer sees a read past its end. */
        input.files[input.count++] =
            (bayesinr_bytes){memcpy(malloc(at - start), data + start, at - start), at - start};
        start = at + SEPARATOR_BYTES, at = start - 1;
    }
    return input;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bayesinr_decoder *lasting;
    static FILE *nowhere;
    if (!size) return 0;
    if (!lasting) lasting = bayesinr_new(), nowhere = fopen("/dev/null", "wb");
    Input input = split(data + 1, size - 1);
    /* A decoder keeps every prior, so one that is given a file as long as a prior is its own. */
    bayesinr_decoder *decoder =
        input.count > 1 && input.files[1].size > 8 && !input.files[1].data[7] ? bayesinr_new()
                                                                              : lasting;
    if (decoder != lasting && input.files[0].size >= 5) {
        bayesinr_prior_id(input.files[1], (uint8_t *)input.files[0].data + 3);
    }
    bayesinr_options options = {.page = data[0] % 4,
                                .partial = data[0] & 4,
                                .max_pixels = 1 << 12,
                                .max_bytes = 1 << 26,
                                .find_prior = find_prior,
                                .find_reference = find_reference,
                                .user = &input};
    const bayesinr_image *image;
    if (bayesinr_decode(decoder, input.files[0], &options, &image) == BAYESINR_OK) {
        const bayesinr_page *page = image->pages;
        uint8_t sum = 0;
        if (image->has_form) write_npy(nowhere, image);
        if (page->type.kind == 'u' && page->type.bytes <= 2 && page->height && page->width &&
            page->channels) {
            write_png(discard, &sum, image, page);
        }
    }
    if (decoder != lasting) bayesinr_free(decoder);
    for (int n = 0; n < input.count; n++) {
        free((void *)input.files[n].data);
    }
    return 0;
}
