/* Writes PAM and `.npy`, the two output formats that are only a header and plain samples.
 * docs/decoder.md says what each holds.
 *
 * An image holds its samples as pages of (rows, columns, channels). Its source array may have had
 * its axes in any order, and several of one role. A `.npy` file gets the source's order back. */
#include "arrays.h"

/* A `.npy` file of version 1.0 starts with these bytes, and then its header's length in two more.
 * Spaces and a newline pad the header so that the samples start on a multiple of 64 bytes. */
#define NPY_MAGIC "\x93NUMPY\1\0"
#define NPY_MAGIC_BYTES 8
#define NPY_PREAMBLE_BYTES 10
#define NPY_ALIGNMENT 64

/* This is enough for the longest header, whose 32 axes have up to 20 digits each. */
#define MAX_NPY_HEADER_BYTES 1024

/* How far one step along an axis of the array moves, through the pages and through a page's
 * samples. */
typedef struct {
    uint64_t pages;
    uint64_t samples;
} Stride;

/* Writes one sample in either byte order. In memory it is little-endian. */
static void put_sample(FILE *stream, const uint8_t *sample, int bytes, bool is_big_endian) {
    for (int n = 0; n < bytes; n++) {
        putc_unlocked(sample[is_big_endian ? bytes - 1 - n : n], stream);
    }
}

/* Writes a page as a PAM file. One that has further bands has no tuple type. */
void write_pam(FILE *stream, const bayesinr_page *page) {
    int bytes = page->type.bytes;
    fprintf(stream, "P7\nWIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL %d\n", page->width, page->height,
            page->channels, bytes > 1 ? UINT16_MAX : UINT8_MAX);
    if (page->channels == page->colours + page->has_alpha) {
        fprintf(stream, "TUPLTYPE %s%s\n", page->colours > 1 ? "RGB" : "GRAYSCALE",
                page->has_alpha ? "_ALPHA" : "");
    }
    fputs("ENDHDR\n", stream);
    const uint8_t *samples = page->samples;
    size_t count = (size_t)page->height * (size_t)page->width * (size_t)page->channels;
    for (size_t n = 0; n < count; n++) {
        put_sample(stream, samples + n * (size_t)bytes, bytes, true);
    }
}

/* Returns NumPy's character for a byte order. Single bytes have none. */
static char byte_order_character(bayesinr_type type, bool is_big_endian) {
    if (type.bytes == 1) return '|';
    return is_big_endian ? '>' : '<';
}

/* Writes all that comes before the samples in a `.npy` file. */
static void write_npy_header(FILE *stream, bayesinr_type type, const bayesinr_form *form) {
    char text[MAX_NPY_HEADER_BYTES];
    int length =
        snprintf(text, sizeof text, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                 byte_order_character(type, form->is_big_endian), type.kind, type.bytes);
    for (int axis = 0; axis < form->axes; axis++) {
        length += snprintf(text + length, sizeof text - (size_t)length, "%llu,",
                           (unsigned long long)form->shape[axis]);
    }
    length += snprintf(text + length, sizeof text - (size_t)length, ")}");

    int unpadded = NPY_PREAMBLE_BYTES + length + 1;
    int padding = (NPY_ALIGNMENT - unpadded % NPY_ALIGNMENT) % NPY_ALIGNMENT;
    int header_bytes = length + padding + 1;
    fwrite(NPY_MAGIC, 1, NPY_MAGIC_BYTES, stream);
    putc(header_bytes % 256, stream);
    putc(header_bytes / 256, stream);
    fprintf(stream, "%s%*s\n", text, padding, "");
}

/* Writes the stride of each of a form's axes, and returns the number of samples in the array. In
 * the image, channels change fastest, then columns, then rows, and pages slowest. */
static uint64_t find_strides(const bayesinr_form *form, Stride *strides) {
    uint64_t pages = 1;
    uint64_t samples = 1;
    for (const char *role = "cwhd"; *role; role++) {
        for (int axis = form->axes - 1; axis >= 0; axis--) {
            if (form->roles[axis] != *role) continue;
            if (*role == 'd') {
                strides[axis] = (Stride){.pages = pages};
                pages *= form->shape[axis];
            } else {
                strides[axis] = (Stride){.samples = samples};
                samples *= form->shape[axis];
            }
        }
    }
    return pages * samples;
}

/* Writes an image as one `.npy` array, with the axes and the byte order of its form. */
void write_npy(FILE *stream, const bayesinr_image *image) {
    bayesinr_type type = image->pages[0].type;
    const bayesinr_form *form = &image->form;
    write_npy_header(stream, type, form);

    Stride strides[BAYESINR_MOST_AXES];
    uint64_t count = find_strides(form, strides);
    uint64_t indices[BAYESINR_MOST_AXES] = {0};
    uint64_t page = 0;
    uint64_t sample = 0;
    for (uint64_t n = 0; n < count; n++) {
        const uint8_t *samples = image->pages[page].samples;
        put_sample(stream, samples + sample * (uint64_t)type.bytes, type.bytes,
                   form->is_big_endian);

        /* The indices move on as an odometer does, with the last axis changing fastest. */
        for (int axis = form->axes - 1; axis >= 0; axis--) {
            indices[axis]++;
            page += strides[axis].pages;
            sample += strides[axis].samples;
            if (indices[axis] < form->shape[axis]) break;
            page -= strides[axis].pages * indices[axis];
            sample -= strides[axis].samples * indices[axis];
            indices[axis] = 0;
        }
    }
}
