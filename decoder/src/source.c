/* Reads the picture in a file that holds its whole source: docs/format-source.md. `read_source`, at
 * the end, is the way in.
 *
 * - The source file is not restored. Its samples are decoded, and shown as a viewer would show
 *   them.
 * - Arrays, instruments' files and PNM files are finished here. PNG and TIFF have files of their
 *   own, which call back for their samples.
 * - A source that was kept as bytes is refused with a message that says so. A JPEG is refused too,
 *   since it is not drawn: source_jpeg.c restores it. */
#include "source.h"

#include "unpack.h"

#define MAX_LAYOUT_BYTES (1 << 28)
#define MAX_HOLES (1 << 22)
#define MAX_EXTENSION_BYTES 10

/* A TIFF's pages may each have thumbnails and masks too. */
#define MAX_RASTERS (4 * MAX_PARTS)

/* These limits keep sums of slices and of offsets from overflowing, and a side's bytes within an
 * int. */
#define MAX_RASTER_SLICES (INT64_C(1) << 40)
#define MAX_SOURCE_BYTES (INT64_C(1) << 56)
#define MAX_PAGE_SIDE (INT32_MAX / 8)

#define MISFIT_ARRAY "its array's shape does not fit its samples"

/* The fields of a raster, in the order of the format. */
enum {
    FIELD_HEIGHT,
    FIELD_WIDTH,
    FIELD_CHANNELS,
    FIELD_BITS,
    FIELD_ROW_BYTES,
    FIELD_SEGMENT_HEIGHT,
    FIELD_SEGMENT_WIDTH,
    FIELD_PLANES,
    FIELD_SLICES,
    FIELD_BIG_ENDIAN,
    FIELD_SAMPLE_FORMAT,
    FIELD_PREDICTOR,
    FIELD_COMPRESSION,
    FIELD_POSITION,
    FIELD_LENGTHS_POSITION,
    FIELD_VOLUME,
    FIELD_COUNT
};

/* The extended packings. Each has one framed field, which only restoring needs, and then rasters.
 */
enum { EXTENDED_GZIP, EXTENDED_CHUNKS };

/* TIFF's sample formats. */
enum { FORMAT_UNSIGNED = 1, FORMAT_SIGNED, FORMAT_FLOAT };
/* The source has these with their top bit flipped, but the volumes hold their true values. */
enum { FORMAT_FLIPPED_UNSIGNED = 9, FORMAT_FLIPPED_SIGNED };

/* The binary PNM formats, by the digit that follows their "P". */
enum { PNM_BITMAP = '4', PNM_GREY, PNM_COLOUR, PNM_PAM };

/* Fails with a message that names the kind of source, and why this decoder leaves it out. */
_Noreturn void fail_left_out(Work *work, const Source *source, const char *reason) {
    const char *extension = source->file->decoder->image.source;
    fail(work, BAYESINR_UNSUPPORTED, "it holds a %s%s file %s; `bayesinr decompress` restores that",
         *extension ? "." : "source", extension, reason);
}

_Noreturn void fail_jpeg_xl(Work *work) {
    fail(work, BAYESINR_UNSUPPORTED,
         "it holds a JPEG that a release before 4.0 stored as JPEG XL; restore it with "
         "`bayesinr decompress`, and compress it again");
}

/* Inflates a field that is a varint length and raw Deflate, or nothing at all. */
Bytes inflate_field(Work *work, Bytes field) {
    if (field.size == 0) return field;
    int size = read_varint_up_to(work, &field, MAX_LAYOUT_BYTES);
    return (Bytes){inflate_exactly(work, field, (uint64_t)size), (size_t)size};
}

/* Returns the number of samples in a volume whose sides have not been checked yet. */
static int64_t checked_sample_count(Work *work, const Volume *volume) {
    int64_t count = 1;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        bool overflows = __builtin_mul_overflow(count, volume->sides[axis], &count);
        if (overflows || count >= MAX_VOLUME_SAMPLES) fail_damaged(work, MISFIT_ARRAY);
    }
    return count;
}

/* Decodes some slices of a volume, and returns it with its samples starting at the first of them. A
 * file without tiles has only one volume, and all of that has to be decoded. */
Volume read_slices(Work *work, Source *source, int64_t volume_number, Volume whole, Span slices) {
    File *file = source->file;
    int64_t count = checked_sample_count(work, &whole);
    if (file->container.has_index && count > 0) {
        return read_exact_tiles(work, file, volume_number, whole, slices, &source->next_entry);
    }
    if (volume_number > 0) fail_damaged(work, IMPOSSIBLE_LAYOUT);

    count_pixels(work, file->decoder, whole.sides);
    if (count > 0) return read_only_tile(work, file, source->coded_samples, whole, slices);
    whole.samples = ALLOCATE(uint8_t, 0);
    return whole;
}

/* Returns one slice of a volume as a grey page, which uses the volume's memory. Rows, columns and
 * channels beyond `shown_sides` are padding, and are squeezed out in place. */
bayesinr_page crop_to_page(Work *work, Volume volume, int64_t slice,
                           const int64_t shown_sides[AXIS_COUNT]) {
    const int64_t *sides = volume.sides;
    for (int axis = ROWS; axis < AXIS_COUNT; axis++) {
        if (shown_sides[axis] > sides[axis] || shown_sides[axis] > MAX_PAGE_SIDE) {
            fail_damaged(work, MISFIT_ARRAY);
        }
    }
    bayesinr_page page = {.height = (int)shown_sides[ROWS],
                          .width = (int)shown_sides[COLUMNS],
                          .channels = (int)shown_sides[CHANNELS],
                          .colours = 1,
                          .type = volume.type,
                          .samples = volume.samples};
    if (page.height == 0 || page.width == 0 || page.channels == 0) return page;

    size_t stored_pixel_bytes = (size_t)(sides[CHANNELS] * volume.type.bytes);
    size_t shown_pixel_bytes = (size_t)(shown_sides[CHANNELS] * volume.type.bytes);
    uint8_t *samples =
        volume.samples + (size_t)(slice * sides[ROWS] * sides[COLUMNS]) * stored_pixel_bytes;
    page.samples = samples;
    if (page.channels == sides[CHANNELS] && page.width == sides[COLUMNS]) return page;

    for (int64_t row = 0; row < page.height; row++) {
        for (int64_t column = 0; column < page.width; column++) {
            size_t stored_pixel = (size_t)(row * sides[COLUMNS] + column);
            size_t shown_pixel = (size_t)(row * page.width + column);
            memmove(samples + shown_pixel * shown_pixel_bytes,
                    samples + stored_pixel * stored_pixel_bytes, shown_pixel_bytes);
        }
    }
    return page;
}

/* Fills the image with the wanted slices of the first volume, each as a page. The file's header
 * says which of their channels are colours and alpha. */
void read_slices_as_pages(Work *work, Source *source, Volume whole,
                          const int64_t shown_sides[AXIS_COUNT]) {
    File *file = source->file;
    bayesinr_image *image = &file->decoder->image;
    if (shown_sides[SLICES] > whole.sides[SLICES]) fail_damaged(work, MISFIT_ARRAY);
    Span wanted = choose_pages(work, file->decoder, shown_sides[SLICES]);
    Volume volume = read_slices(work, source, 0, whole, wanted);
    bool is_grey = file->container.parts[0].colour == COLOUR_GREY;
    for (int n = 0; n < image->page_count; n++) {
        bayesinr_page *page = &image->pages[n];
        *page = crop_to_page(work, volume, n, shown_sides);
        page->colours = !is_grey && page->channels >= 3 ? 3 : 1;
        page->has_alpha = (source->flags & SOURCE_HAS_ALPHA) && page->channels > page->colours;
    }
}

/* Fills the image with the first volume as it is stored, and gives it the form's axes and type. */
void read_array(Work *work, Source *source, const Form *form, Volume whole) {
    bayesinr_image *image = &source->file->decoder->image;
    if (whole.type.bytes != form->volume.type.bytes) fail_damaged(work, MISFIT_ARRAY);
    read_slices_as_pages(work, source, whole, form->volume.sides);
    for (int n = 0; n < image->page_count; n++) {
        image->pages[n].type = form->volume.type;
    }
    image->has_form = true;
    image->form = form->axes;
}

/* Returns whether a remainder starts as a binary PBM, PGM, PPM or PAM file does. */
static bool is_pnm(Bytes remainder) {
    return remainder.size > 2 && remainder.data[0] == 'P' && remainder.data[1] >= PNM_BITMAP &&
           remainder.data[1] <= PNM_PAM;
}

/* Returns whether a byte is a decimal digit. */
static bool is_digit(uint8_t byte) {
    return byte >= '0' && byte <= '9';
}

/* Returns the largest sample value in a PNM header. It is the third number, after the width and the
 * height, or in a PAM file the one that follows MAXVAL. */
static int pnm_max_value(Bytes header) {
    bool is_pam = header.data[1] == PNM_PAM;
    int numbers_before_it = 2;
    bool is_next = false;
    int number = 0;
    for (size_t offset = 2; offset < header.size; offset++) {
        Bytes rest = {header.data + offset, header.size - offset};
        if (starts_with(rest, "MAXVAL", 6)) {
            is_next = true;
        } else if (rest.data[0] == '#') {
            while (offset < header.size && header.data[offset] != '\n') {
                offset++;
            }
        } else if (is_digit(rest.data[0])) {
            number = 0;
            for (; offset < header.size && is_digit(header.data[offset]); offset++) {
                number = (int)min64(10 * number + header.data[offset] - '0', UINT16_MAX);
            }
            if (is_next) break;
            if (!is_pam) {
                numbers_before_it--;
                is_next = numbers_before_it == 0;
            }
        }
    }
    return number;
}

/* Fills the image with a PNM file's picture, at its full depth. In a bitmap, 1 is black. */
static void read_pnm(Work *work, Source *source, Bytes header, Volume whole) {
    bool is_bitmap = header.data[1] == PNM_BITMAP;
    int max_value = is_bitmap ? 1 : pnm_max_value(header);
    if (!is_displayable(whole.type) || max_value == 0) fail_damaged(work, IMPOSSIBLE_LAYOUT);
    read_slices_as_pages(work, source, whole, whole.sides);
    bayesinr_page *page = &source->file->decoder->image.pages[0];
    stretch_to_full_depth(page, max_value);
    Display display = {.photometric =
                           is_bitmap ? PHOTOMETRIC_WHITE_IS_ZERO : PHOTOMETRIC_BLACK_IS_ZERO};
    apply_display(work, page, &display);
}

/* Returns the type that holds a raster's samples. Those of odd depths are held in 8 or 16 bits. */
static Type raster_type(Work *work, const int64_t fields[FIELD_COUNT]) {
    static const char kinds[] = {
        [FORMAT_UNSIGNED] = 'u', [FORMAT_SIGNED] = 'i', [FORMAT_FLOAT] = 'f'};
    int64_t bits = fields[FIELD_BITS];
    int64_t format = fields[FIELD_SAMPLE_FORMAT];
    if (format == FORMAT_FLIPPED_UNSIGNED) format = FORMAT_UNSIGNED;
    if (format == FORMAT_FLIPPED_SIGNED) format = FORMAT_SIGNED;
    bool is_valid_depth = (bits >= 1 && bits <= 16) || bits == 32 || bits == 64;
    bool is_valid_format = format == FORMAT_UNSIGNED || format == FORMAT_SIGNED ||
                           (format == FORMAT_FLOAT && bits > 8);
    if (!is_valid_depth || !is_valid_format) fail_damaged(work, IMPOSSIBLE_LAYOUT);
    return (Type){.kind = kinds[format], .bytes = (int)ceil_div(bits, 8)};
}

/* Returns the raster that these fields describe, and appends its slices to its volume in the
 * layout. The first raster of a volume gives that its shape and type. */
static Raster add_raster(Work *work, const int64_t fields[FIELD_COUNT], RasterLayout *layout) {
    Type type = raster_type(work, fields);
    int64_t slices = fields[FIELD_SLICES];
    int64_t channels = fields[FIELD_CHANNELS];
    int64_t planes = fields[FIELD_PLANES];
    int64_t volume_number = fields[FIELD_VOLUME];
    if (slices == 0 || slices >= MAX_RASTER_SLICES || min64(channels, planes) == 0 ||
        max64(channels, planes) > INT32_MAX || volume_number > layout->volume_count) {
        fail_damaged(work, IMPOSSIBLE_LAYOUT);
    }

    Volume *volume = &layout->volumes[volume_number];
    if (volume_number == layout->volume_count) {
        *volume =
            (Volume){.sides = {0, fields[FIELD_HEIGHT], fields[FIELD_WIDTH], channels * planes},
                     .type = type};
        layout->volume_count++;
    }
    Raster raster = {.slice_count = slices,
                     .bits = fields[FIELD_BITS],
                     .position = fields[FIELD_POSITION],
                     .is_listed = fields[FIELD_LENGTHS_POSITION] != 0,
                     .volume = volume_number,
                     .first_slice = volume->sides[SLICES]};
    volume->sides[SLICES] += slices;
    return raster;
}

/* Reads the list of holes into the layout. */
static void read_holes(Work *work, Bytes *input, RasterLayout *layout) {
    layout->hole_count = read_varint_up_to(work, input, MAX_HOLES);
    /* If there are more holes than bytes, the input runs out before the array does. */
    layout->holes = ALLOCATE(Hole, min64(layout->hole_count, (int64_t)input->size));
    Hole hole = {0};
    for (int n = 0; n < layout->hole_count; n++) {
        int64_t distance = read_varint(work, input);
        int64_t length = read_varint(work, input);
        hole.end += distance + length;
        hole.removed_bytes += length;
        if (hole.end >= MAX_SOURCE_BYTES) fail_damaged(work, IMPOSSIBLE_LAYOUT);
        layout->holes[n] = hole;
    }
}

/* Parses the inflated layout of a source that is packed as rasters. */
static RasterLayout read_raster_layout(Work *work, Bytes input) {
    RasterLayout layout = {0};
    read_varint(work,
                &input); /* The count of trailing bytes only matters for restoring the file. */
    read_holes(work, &input, &layout);
    int count = read_varint_up_to(work, &input, MAX_RASTERS);
    if (count == 0) fail_damaged(work, IMPOSSIBLE_LAYOUT);

    /* Each field is given for all the rasters in turn, which deflates better. */
    int64_t(*fields)[FIELD_COUNT] = allocate(work, (uint64_t)count, sizeof *fields);
    for (int field = 0; field < FIELD_COUNT; field++) {
        for (int n = 0; n < count; n++) {
            fields[n][field] = read_varint(work, &input);
        }
    }

    layout.raster_count = count;
    layout.rasters = ALLOCATE(Raster, count);
    layout.volumes = ALLOCATE(Volume, count);
    for (int n = 0; n < count; n++) {
        layout.rasters[n] = add_raster(work, fields[n], &layout);
    }
    layout.remainder = input;
    return layout;
}

/* Fills the image with the page that was asked for, which is a slice of a volume after the first.
 */
static void read_further_page(Work *work, Source *source, const RasterLayout *layout) {
    Decoder *decoder = source->file->decoder;
    int64_t slice = choose_pages(work, decoder, source->page_count).first;
    for (int number = 0; number < layout->volume_count; number++) {
        Volume whole = layout->volumes[number];
        if (slice < whole.sides[SLICES]) {
            Volume volume = read_slices(work, source, number, whole, (Span){slice, slice + 1});
            bayesinr_page *page = &decoder->image.pages[0];
            *page = crop_to_page(work, volume, 0, whole.sides);
            page->colours = page->channels == 3 || page->channels == 4 ? 3 : 1;
            page->has_alpha = is_displayable(page->type) && page->channels == page->colours + 1;
            return;
        }
        read_slices(work, source, number, whole, (Span){0, 0});
        slice -= whole.sides[SLICES];
    }
    fail_damaged(work, IMPOSSIBLE_LAYOUT);
}

/* Fills the image from an instrument's file. Its first volume is the array of its form, and the
 * slices of the others are further pages, which have to be asked for one at a time. */
static void read_arrays(Work *work, Source *source, const RasterLayout *layout, const Form *form) {
    Decoder *decoder = source->file->decoder;
    bool has_further_pages = source->page_count > form->volume.sides[SLICES];
    if (has_further_pages && decoder->options.page > form->volume.sides[SLICES]) {
        read_further_page(work, source, layout);
        return;
    }
    read_array(work, source, form, layout->volumes[0]);
    if (has_further_pages && decoder->options.page > 0) {
        decoder->image.pages_in_file = (int)min64(source->page_count, INT32_MAX);
    }
}

/* Fills the image from a source that is packed as rasters, by the format that its remainder starts
 * with. `form` is NULL unless the stored samples are shown as they are. */
static void read_rasters(Work *work, Source *source, Bytes deflated_layout, const Form *form) {
    RasterLayout layout = read_raster_layout(work, inflate_field(work, deflated_layout));
    Bytes remainder = layout.remainder;
    /* A DICOM or an MRC file may start as a TIFF does, but its form says that it is none. */
    bool starts_as_tiff = starts_with(remainder, "II", 2) || starts_with(remainder, "MM", 2);
    if (starts_as_tiff && (!form || form->is_tiff)) {
        read_tiff(work, source, &layout, form);
    } else if (form) {
        read_arrays(work, source, &layout, form);
    } else if (is_pnm(remainder)) {
        read_pnm(work, source, remainder, layout.volumes[0]);
    } else {
        fail_left_out(work, source, "that this decoder does not convert");
    }
}

/* Parses a file's source section, and gives the image its largest error and its extension. */
Source read_source_section(Work *work, File *file) {
    bayesinr_image *image = &file->decoder->image;
    Bytes section = file->container.parts[0].sections[SECTION_SOURCE];
    Source source = {.file = file, .page_count = 1};
    source.flags = read_byte(work, &section);
    if (packing_of(&file->container) == PACKING_EXTENDED) {
        if (read_byte(work, &section) > EXTENDED_CHUNKS) fail_newer(work);
    }
    if (source.flags & SOURCE_HAS_PARTS) {
        read_varint(work, &section); /* This counts the first page's further bands. */
        source.page_count += read_varint(work, &section);
        read_varint(work, &section); /* This counts the pixels of all pages. */
    }
    if (source.flags & SOURCE_IS_BOUNDED) image->max_error = read_amount(work, &section);

    /* The rest is the extension. It goes into messages, so it must be printable. */
    if (section.size > MAX_EXTENSION_BYTES) {
        fail_damaged(work, "its source's extension is impossible");
    }
    for (size_t n = 0; n < section.size; n++) {
        uint8_t byte = section.data[n];
        image->source[n] = byte > ' ' && byte <= '~' ? (char)byte : '?';
    }
    return source;
}

/* Fills the decoder's image from a file that holds a whole source, by how that is packed. */
void read_source(Work *work, File *file) {
    const Part *part = &file->container.parts[0];
    Source source = read_source_section(work, file);
    file->decoder->image.codec = "exact";
    Bytes payload = part->payload;
    Bytes layout = read_framed(work, &payload);
    source.coded_samples = payload;

    bool has_form = has_section(part, SECTION_FORM);
    Form form = {0};
    if (has_form) form = read_form(work, part->sections[SECTION_FORM]);

    int packing = packing_of(&file->container);
    bool is_picture = source.flags & SOURCE_IS_PICTURE;
    if (packing == PACKING_ARRAY && has_form) {
        Volume stored = form.volume;
        if (stored.type.kind == 'b') stored.type.kind = 'u'; /* Booleans are coded as bytes. */
        read_array(work, &source, &form, stored);
    } else if (packing == PACKING_RASTERS && (is_picture || form.is_shown)) {
        read_rasters(work, &source, layout, form.is_shown ? &form : NULL);
    } else if (packing == PACKING_EXTENDED && form.is_shown) {
        read_framed(work, &layout);
        read_rasters(work, &source, layout, &form);
    } else if (packing == PACKING_PNG && is_picture) {
        read_png(work, &source, layout);
    } else if (packing == PACKING_JPEG_XL) {
        fail_jpeg_xl(work);
    } else if (holds_jpeg(work, file)) {
        fail(work, BAYESINR_UNSUPPORTED,
             "it holds a JPEG, which this decoder restores as a .jpg and does not draw; "
             "`bayesinr decompress` converts it");
    } else {
        fail_left_out(work, &source, "as it was stored, and not as samples");
    }
}
