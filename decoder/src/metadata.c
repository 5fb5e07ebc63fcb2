/* Reads the sections that describe a picture: its colour space (2, 4, 5 and 6), its largest error
 * (8), its metadata (12) and its tags (16). docs/format.md lists them under "The container".
 *
 * Of the tags, only the four that change how the picture looks are read. A colour section of the
 * wrong size is ignored, as a PNG reader would ignore the chunk. */
#include "metadata.h"

#include "bytes.h"
#include "unpack.h"

/* The format's limits on what a section of metadata or tags inflates to. */
#define MAX_METADATA_BYTES (16 << 20)
#define MAX_TEXTS (1 << 17)

/* A record's origin is twice its format, which is 0 for TIFF, plus 1 if it is calibration. */
#define ORIGIN_TIFF_CALIBRATION 1

/* Records one TIFF tag in `display`, if it is one of the four that matter. Its values are
 * little-endian integers of `value_bytes` each, and there is at least one. */
static void read_display_tag(Work *work, int64_t tag, Bytes values, size_t value_bytes,
                             Display *display) {
    int first_value = (uint16_t)little_endian(values.data, value_bytes);
    size_t count = values.size / value_bytes;
    if (tag == TIFF_BITS_PER_SAMPLE) {
        display->bits = first_value;
    } else if (tag == TIFF_PHOTOMETRIC) {
        display->photometric = first_value;
    } else if (tag == TIFF_ORIENTATION) {
        display->orientation = first_value;
    } else if (tag == TIFF_COLOUR_MAP && count % 3 == 0) {
        display->palette_size = (int)(count / 3);
        display->palette = ALLOCATE(uint16_t, count);
        for (size_t n = 0; n < count; n++) {
            display->palette[n] =
                (uint16_t)little_endian(values.data + n * value_bytes, value_bytes);
        }
    }
}

/* Returns how the calibration in a tags section says that stored values are shown. For an absent or
 * empty section, that changes nothing. */
Display read_display_tags(Work *work, Bytes section) {
    Display display = {.photometric = PHOTOMETRIC_UNKNOWN};
    /* The first byte only says which formats can hold the calibration. */
    if (section.size <= 1) return display;
    read_byte(work, &section);
    Bytes records = inflate_up_to(work, section, MAX_METADATA_BYTES);
    while (records.size) {
        int64_t origin = read_varint(work, &records);
        int64_t tag = read_varint(work, &records);
        int64_t type = read_varint(work, &records);
        Bytes values = read_framed(work, &records);
        size_t value_bytes = tiff_integer_bytes((uint64_t)type);
        if (origin == ORIGIN_TIFF_CALIBRATION && value_bytes > 0 && values.size >= value_bytes) {
            read_display_tag(work, tag, values, value_bytes, &display);
        }
    }
    return display;
}

/* Gives the image a part's colour space. */
static void read_colour_space(Work *work, const Part *part, bayesinr_image *image) {
    const Bytes *sections = part->sections;
    image->is_srgb = part->is_srgb;
    if (sections[SECTION_ICC_PROFILE].size) {
        image->profile = inflate_up_to(work, sections[SECTION_ICC_PROFILE], MAX_PROFILE_BYTES);
    }
    if (sections[SECTION_GAMMA].size == GAMMA_BYTES) image->gamma = sections[SECTION_GAMMA];
    if (sections[SECTION_PRIMARIES].size == PRIMARIES_BYTES) {
        image->primaries = sections[SECTION_PRIMARIES];
    }
    if (sections[SECTION_CODE_POINTS].size == CODE_POINTS_BYTES) {
        image->code_points = sections[SECTION_CODE_POINTS];
    }
}

/* Gives the image the EXIF, the XMP and the pairs of key and text in a metadata section. */
static void read_exif_xmp_and_texts(Work *work, Bytes section, bayesinr_image *image) {
    Bytes fields = inflate_up_to(work, section, MAX_METADATA_BYTES);
    image->exif = read_framed(work, &fields);
    image->xmp = read_framed(work, &fields);
    /* There cannot be more pairs than bytes. */
    image->texts = ALLOCATE(Bytes, 2 * min64(MAX_TEXTS, (int64_t)fields.size));
    while (fields.size && image->text_count < MAX_TEXTS) {
        Bytes *pair = &image->texts[2 * image->text_count];
        pair[0] = read_framed(work, &fields);
        pair[1] = read_framed(work, &fields);
        image->text_count++;
    }
}

/* Returns the largest error that an exact section allows. A whole number comes first. After a byte
 * of flags, an amount may follow that takes its place. */
static double read_max_error(Work *work, Bytes section) {
    int64_t whole_error = read_varint(work, &section) / 2;
    if (section.size <= 1) return (double)whole_error;
    read_byte(work, &section);
    return read_amount(work, &section);
}

/* Gives the image a part's colour space, its EXIF, XMP and text, and any bound on its error. */
void read_metadata(Work *work, const Part *part, bayesinr_image *image) {
    read_colour_space(work, part, image);
    if (part->sections[SECTION_METADATA].size) {
        read_exif_xmp_and_texts(work, part->sections[SECTION_METADATA], image);
    }
    if (has_section(part, SECTION_EXACT)) {
        image->max_error = read_max_error(work, part->sections[SECTION_EXACT]);
    }
}
