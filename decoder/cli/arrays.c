#include "arrays.h"

static void put_sample(FILE *out, const uint8_t *sample, int bytes, bool is_big_endian) {
    for (int n = 0; n < bytes; n++) {
        putc_unlocked(sample[is_big_endian ? bytes - 1 - n : n], out);
    }
}

void write_pam(FILE *out, const bayesinr_page *page) {
    fprintf(out, "P7\nWIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL %d\n", page->width, page->height,
            page->channels, page->type.bytes > 1 ? 65535 : 255);
    if (page->channels == page->colours + page->has_alpha) {
        fprintf(out, "TUPLTYPE %s%s\n", page->colours > 1 ? "RGB" : "GRAYSCALE",
                page->has_alpha ? "_ALPHA" : "");
    }
    fputs("ENDHDR\n", out);
    size_t bytes = (size_t)page->type.bytes,
           size = (size_t)page->height * (size_t)page->width * (size_t)page->channels * bytes;
    for (size_t at = 0; at < size; at += bytes) {
        put_sample(out, (const uint8_t *)page->samples + at, (int)bytes, true);
    }
}

void write_npy(FILE *out, const bayesinr_image *image) {
    bayesinr_type type = image->pages->type;
    const bayesinr_form *form = &image->form;
    char header[1024];
    int length =
        snprintf(header, sizeof header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                 type.bytes == 1       ? '|'
                 : form->is_big_endian ? '>'
                                       : '<',
                 type.kind, type.bytes);
    for (int n = 0; n < form->axes; n++) {
        length += snprintf(header + length, 24, "%llu,", (unsigned long long)form->shape[n]);
    }
    int whole = (length + 13 + 63) / 64 * 64 - 10;
    fprintf(out, "\x93NUMPY\1%c%c%c%s)}%*s", 0, whole % 256, whole / 256, header,
            whole - length - 2, "\n");

    /* Each axis moves through the pages, or through a page's samples. */
    uint64_t strides[BAYESINR_MOST_AXES], counters[BAYESINR_MOST_AXES] = {0}, places[2] = {0},
                                          total = 1;
    for (const char *role = "cwhd"; *role; role++) {
        for (int n = form->axes - 1, pages = 1; n >= 0; n--) {
            if (form->roles[n] != *role) continue;
            strides[n] = *role == 'd' ? (uint64_t)pages : total;
            if (*role == 'd') pages *= (int)form->shape[n];
            total *= form->shape[n];
        }
    }
    while (total--) {
        put_sample(
            out,
            (const uint8_t *)image->pages[places[1]].samples + places[0] * (uint64_t)type.bytes,
            type.bytes, form->is_big_endian);
        for (int n = form->axes - 1; n >= 0; n--) {
            uint64_t *place = &places[form->roles[n] == 'd'];
            *place += strides[n];
            if (++counters[n] < form->shape[n]) break;
            *place -= strides[n] * counters[n], counters[n] = 0;
        }
    }
}
