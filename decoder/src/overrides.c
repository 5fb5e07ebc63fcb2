/* Replaces those samples of a lossy picture that must be exact: outlying extremes, pure white, pure
 * black, and missing data. These are sections 9, 10, 11 and 17 of docs/format.md.
 *
 * They apply in that order, so a later one wins. They work on the canvas's 8-bit or 16-bit samples,
 * before any scale section converts those to another type. */
#include "bytes.h"
#include "file.h"
#include "unpack.h"

/* A picture may have one extreme for every so many samples, and a few more. */
#define SAMPLES_PER_EXTREME 20
#define SPARE_EXTREMES 6

/* An extreme is a gap of up to five bytes, and a value of two. */
#define MAX_GAP_BYTES 5
#define EXTREME_VALUE_BYTES 2

static const Type MASK_TYPE = {.kind = 'u', .bytes = 1};

/* Returns the number of samples on a canvas. */
static int64_t canvas_size(const Canvas *canvas) {
    return (int64_t)canvas->height * canvas->width * canvas->channels;
}

/* Sets the samples that an extremes section lists. It holds all their gaps, and then their values.
 */
static void apply_extremes(Work *work, Bytes section, const Canvas *canvas) {
    int64_t size = canvas_size(canvas);
    int64_t count = read_varint(work, &section);
    if (count > size / SAMPLES_PER_EXTREME + SPARE_EXTREMES) {
        fail_damaged(work, "it has more extremes than it may");
    }
    Bytes gaps =
        inflate_up_to(work, section, (MAX_GAP_BYTES + EXTREME_VALUE_BYTES) * (uint64_t)count);
    Bytes values = gaps;
    for (int64_t n = 0; n < count; n++) {
        read_varint(work, &values);
    }

    int64_t position = -1;
    for (int64_t n = 0; n < count; n++) {
        position += read_varint(work, &gaps) + 1;
        if (position >= size) fail_damaged(work, "one of its extremes lies outside the picture");
        canvas->samples[position] =
            (uint16_t)read_little_endian(work, &values, EXTREME_VALUE_BYTES);
    }
}

/* Sets every channel to `value` in the pixels that a section masks, if the part has that section.
 */
static void fill_masked_pixels(Work *work, const File *file, const Part *part, Section section,
                               uint16_t value, const Canvas *canvas) {
    if (!has_section(part, section)) return;
    const uint8_t *mask =
        read_exact_picture(work, file, part, part->sections[section], 1, MASK_TYPE);
    int64_t pixels = (int64_t)canvas->height * canvas->width;
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        if (!mask[pixel]) continue;
        for (int channel = 0; channel < canvas->channels; channel++) {
            canvas->samples[pixel * canvas->channels + channel] = value;
        }
    }
}

/* Gives the no-data value to the samples that its mask names, and to no others. A sample that took
 * the value by chance moves one step toward the middle. A section with no mask changes nothing. */
static void apply_no_data(Work *work, const File *file, const Part *part, int full_scale,
                          const Canvas *canvas) {
    Bytes section = part->sections[SECTION_NO_DATA];
    int no_data = read_varint_up_to(work, &section, full_scale);
    if (section.size == 0) return;
    int neighbour = no_data > full_scale / 2 ? no_data - 1 : no_data + 1;
    const uint8_t *mask =
        read_exact_picture(work, file, part, section, canvas->channels, MASK_TYPE);
    int64_t size = canvas_size(canvas);
    for (int64_t n = 0; n < size; n++) {
        if (mask[n]) {
            canvas->samples[n] = (uint16_t)no_data;
        } else if (canvas->samples[n] == no_data) {
            canvas->samples[n] = (uint16_t)neighbour;
        }
    }
}

/* Applies whichever of the four sections the part has to its decoded canvas. */
void apply_overrides(Work *work, const File *file, const Part *part, const Canvas *canvas) {
    bool is_deep = has_section(part, SECTION_RANGE);
    uint16_t full_scale = is_deep ? UINT16_MAX : UINT8_MAX;
    if (is_deep && has_section(part, SECTION_EXTREMES)) {
        apply_extremes(work, part->sections[SECTION_EXTREMES], canvas);
    }
    fill_masked_pixels(work, file, part, SECTION_WHITE, full_scale, canvas);
    fill_masked_pixels(work, file, part, SECTION_BLACK, 0, canvas);
    if (has_section(part, SECTION_NO_DATA)) apply_no_data(work, file, part, full_scale, canvas);
}
