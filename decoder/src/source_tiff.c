/* Shows a source TIFF's pages as a viewer would, each by its own tags: "Rasters" in
 * docs/format-source.md.
 *
 * - The TIFF's samples have been cut out of it, and are decoded elsewhere. Its directories are read
 *   from the remainder, so every offset is first moved back by the holes before it.
 * - Reading a directory never fails. Whatever is missing or out of bounds reads as absent, since a
 *   source may well have been a flawed TIFF.
 * - EXIF data is a TIFF too, so its orientation is read here. */
#include "source.h"

/* A BigTIFF has this version, and 8 bytes for each offset and count. A classic TIFF has 4. */
#define BIGTIFF_VERSION 43

/* An entry is a tag and a type of two bytes each, a count, and then its values or their offset. */
#define TAG_AND_TYPE_BYTES 4

/* Larger counts, which no real file has, wrap around. That keeps sizes from overflowing. */
#define ENTRY_COUNT_LIMIT (1 << 16)
#define VALUE_COUNT_LIMIT (1 << 24)

/* The new subfile type has flags for thumbnails and masks. The old one has a value for thumbnails.
 */
#define SUBFILE_IS_REDUCED 1
#define SUBFILE_IS_MASK 4
#define OLD_SUBFILE_REDUCED 2

/* The values of the tag for extra samples that mean alpha. */
enum { EXTRA_PREMULTIPLIED_ALPHA = 1, EXTRA_STRAIGHT_ALPHA = 2 };

/* Alpha is unsupported if it is premultiplied, or does not come straight after the colours. */
typedef enum { ALPHA_NONE, ALPHA_STRAIGHT, ALPHA_UNSUPPORTED } AlphaKind;

/* One image file directory, with what is needed to read its values and to find the next. */
typedef struct {
    const RasterLayout *layout;
    bool is_big_endian;
    size_t offset_bytes;
    Bytes entries;           /* It has none if the chain of directories has ended. */
    uint64_t entries_offset; /* The entries lay here in the source. */
    uint64_t next_offset;    /* The next directory lay here, or this is 0. */
} Directory;

/* The values of one tag. An absent tag has NULL data. */
typedef struct {
    Bytes data;
    size_t value_bytes;
    size_t count;
} TagValues;

/* A main directory, which describes the pages of one raster. A stack has many in one raster. */
typedef struct {
    Directory directory;
    int64_t first_page;
} PageRun;

/* Returns the `size` bytes that lay at an offset in the source, or NULL data if the remainder ends
 * before they do. */
static Bytes source_bytes(const RasterLayout *layout, uint64_t offset, uint64_t size) {
    /* Count the holes that end at or before the offset, by bisection. */
    int low = 0;
    int high = layout->hole_count;
    while (low < high) {
        int middle = (low + high) / 2;
        if ((uint64_t)layout->holes[middle].end <= offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    if (low > 0) offset -= (uint64_t)layout->holes[low - 1].removed_bytes;
    Bytes remainder = layout->remainder;
    if (offset > remainder.size || size > remainder.size - offset) return (Bytes){0};
    return (Bytes){remainder.data + offset, (size_t)size};
}

/* Returns the number in some bytes, in the TIFF's byte order, or 0 if `data` is NULL. */
static uint64_t parse_number(const Directory *directory, const uint8_t *data, size_t bytes) {
    if (!data) return 0;
    return directory->is_big_endian ? big_endian(data, bytes) : little_endian(data, bytes);
}

/* Returns the number that lay at an offset in the source, or 0 if it is not there. */
static uint64_t number_at(const Directory *directory, uint64_t offset, size_t bytes) {
    return parse_number(directory, source_bytes(directory->layout, offset, bytes).data, bytes);
}

/* Returns the size of one of a directory's entries. */
static size_t entry_bytes(const Directory *directory) {
    return TAG_AND_TYPE_BYTES + 2 * directory->offset_bytes;
}

/* Returns the directory that follows this one. It has no entries if there is none. */
static Directory next_directory(const Directory *previous) {
    uint64_t offset = previous->next_offset;
    size_t count_bytes = previous->offset_bytes == 8 ? 8 : 2;
    uint64_t count = offset ? number_at(previous, offset, count_bytes) % ENTRY_COUNT_LIMIT : 0;
    Directory next = *previous;
    next.entries_offset = offset + count_bytes;
    next.entries = source_bytes(next.layout, next.entries_offset, count * entry_bytes(&next));
    next.next_offset = 0;
    if (next.entries.size) {
        next.next_offset =
            number_at(&next, next.entries_offset + next.entries.size, next.offset_bytes);
    }
    return next;
}

/* Reads the TIFF's header, and returns its first directory. */
static Directory first_directory(const RasterLayout *layout) {
    Directory header = {.layout = layout, .is_big_endian = starts_with(layout->remainder, "MM", 2)};
    header.offset_bytes = number_at(&header, 2, 2) == BIGTIFF_VERSION ? 8 : 4;
    /* In both kinds of TIFF, the first offset is the header's second word. */
    header.next_offset = number_at(&header, header.offset_bytes, header.offset_bytes);
    return next_directory(&header);
}

/* Returns the values of one entry. Those that are not unsigned integers are taken as bytes. */
static TagValues entry_values(const Directory *directory, const uint8_t *entry) {
    size_t offset_bytes = directory->offset_bytes;
    const uint8_t *count_field = entry + TAG_AND_TYPE_BYTES;
    const uint8_t *value_field = count_field + offset_bytes;
    uint64_t type = parse_number(directory, entry + 2, 2);
    TagValues values = {.value_bytes = (size_t)max64((int64_t)tiff_integer_bytes(type), 1)};
    uint64_t count = parse_number(directory, count_field, offset_bytes) % VALUE_COUNT_LIMIT;
    uint64_t size = count * values.value_bytes;
    if (size <= offset_bytes) {
        values.data = (Bytes){value_field, (size_t)size};
    } else {
        values.data = source_bytes(directory->layout,
                                   parse_number(directory, value_field, offset_bytes), size);
    }
    values.count = values.data.size / values.value_bytes;
    return values;
}

/* Returns the values of a directory's first entry with this tag, or none. */
static TagValues find_tag(const Directory *directory, uint64_t tag) {
    for (size_t offset = 0; offset < directory->entries.size; offset += entry_bytes(directory)) {
        const uint8_t *entry = directory->entries.data + offset;
        if (parse_number(directory, entry, 2) == tag) return entry_values(directory, entry);
    }
    return (TagValues){0};
}

/* Returns one of a tag's values. */
static uint64_t tag_value(const Directory *directory, TagValues values, size_t index) {
    return parse_number(directory, values.data.data + index * values.value_bytes,
                        values.value_bytes);
}

/* Returns a tag's first value, or `fallback` if it has none. */
static int tag_or_default(const Directory *directory, uint64_t tag, int fallback) {
    TagValues values = find_tag(directory, tag);
    return values.count ? (int)(tag_value(directory, values, 0) & INT32_MAX) : fallback;
}

/* Returns the orientation in some EXIF data, or 1 for upright if it has none. */
int exif_orientation(Bytes exif) {
    RasterLayout without_holes = {.remainder = exif};
    Directory directory = first_directory(&without_holes);
    return tag_or_default(&directory, TIFF_ORIENTATION, 1);
}

/* Returns whether a directory is of a main page, and not of a thumbnail or a mask. */
static bool is_main_page(const Directory *directory) {
    int flags = tag_or_default(directory, TIFF_NEW_SUBFILE_TYPE, 0);
    if (flags) return !(flags & (SUBFILE_IS_REDUCED | SUBFILE_IS_MASK));
    return tag_or_default(directory, TIFF_OLD_SUBFILE_TYPE, 1) != OLD_SUBFILE_REDUCED;
}

/* Gives each run a main directory, for at most as many as there are rasters, and returns how many
 * it found. If none is a main one, the first counts as one. */
static int find_main_directories(const RasterLayout *layout, PageRun *runs) {
    int count = 0;
    /* Directories that overlap or loop soon add up to more bytes than the remainder has. */
    uint64_t bytes_seen = 0;
    Directory directory = first_directory(layout);
    while (directory.entries.size && count < layout->raster_count) {
        bytes_seen += directory.entries.size;
        if (bytes_seen > layout->remainder.size) break;
        if (is_main_page(&directory)) {
            runs[count].directory = directory;
            count++;
        }
        directory = next_directory(&directory);
    }
    if (count > 0) return count;
    runs[0].directory = first_directory(layout);
    return 1;
}

/* Pairs the main directories with the first rasters, in order. Returns the number of pairs, or 0 if
 * some page's samples are not in its raster. */
static int find_page_runs(const Source *source, const RasterLayout *layout, PageRun *runs) {
    int count = find_main_directories(layout, runs);
    int64_t pages = 0;
    for (int n = 0; n < count; n++) {
        const Raster *raster = &layout->rasters[n];
        const Directory *directory = &runs[n].directory;
        runs[n].first_page = pages;
        pages += raster->slice_count;
        /* A position before the entries wraps around, and is outside them too. */
        uint64_t offset_in_entries = (uint64_t)raster->position - directory->entries_offset;
        if (raster->is_listed && offset_in_entries >= directory->entries.size) return 0;
    }
    return pages == source->page_count ? count : 0;
}

/* Returns the kind of alpha that a page has. With no tag to say, a fourth channel after RGB is
 * alpha. */
static AlphaKind alpha_kind(const Directory *directory, const bayesinr_page *page) {
    TagValues extras = find_tag(directory, TIFF_EXTRA_SAMPLES);
    if (!extras.data.data) {
        return page->colours == 3 && page->channels == 4 ? ALPHA_STRAIGHT : ALPHA_NONE;
    }
    size_t count = (size_t)min64((int64_t)extras.count, page->channels - page->colours);
    for (size_t n = 0; n < count; n++) {
        uint64_t meaning = tag_value(directory, extras, n);
        if (meaning == EXTRA_PREMULTIPLIED_ALPHA) return ALPHA_UNSUPPORTED;
        if (meaning == EXTRA_STRAIGHT_ALPHA) return n == 0 ? ALPHA_STRAIGHT : ALPHA_UNSUPPORTED;
    }
    return ALPHA_NONE;
}

/* Turns a page of stored samples, of `bits` each, into what its directory says that a viewer shows.
 */
static void display_page(Work *work, const Source *source, const Directory *directory, int bits,
                         bayesinr_page *page) {
    Display display = {
        .bits = bits,
        .photometric = tag_or_default(directory, TIFF_PHOTOMETRIC, PHOTOMETRIC_WHITE_IS_ZERO),
        .orientation = tag_or_default(directory, TIFF_ORIENTATION, 1)};
    if (display.photometric >= PHOTOMETRIC_CMYK) {
        fail_left_out(work, source, "in CMYK, Lab or YCbCr");
    }
    page->colours = display.photometric == PHOTOMETRIC_RGB && page->channels >= 3 ? 3 : 1;
    if (!is_displayable(page->type)) return;

    AlphaKind alpha = alpha_kind(directory, page);
    if (alpha == ALPHA_UNSUPPORTED) {
        fail_left_out(work, source, "whose alpha is premultiplied, or follows a further band");
    }
    page->has_alpha = alpha == ALPHA_STRAIGHT;

    TagValues palette = find_tag(directory, TIFF_COLOUR_MAP);
    display.palette_size = (int)(palette.count / 3);
    display.palette = ALLOCATE(uint16_t, palette.count);
    for (size_t n = 0; n < palette.count; n++) {
        display.palette[n] = (uint16_t)tag_value(directory, palette, n);
    }
    apply_display(work, page, &display);
}

/* Returns, for each volume, the slices from its first wanted page to its last. */
static Span *find_wanted_slices(Work *work, const RasterLayout *layout, const PageRun *runs,
                                int run_count, Span wanted_pages) {
    Span *wanted_slices = ALLOCATE(Span, layout->volume_count);
    for (int n = 0; n < run_count; n++) {
        const Raster *raster = &layout->rasters[n];
        int64_t first = max64(wanted_pages.first - runs[n].first_page, 0);
        int64_t stop = min64(wanted_pages.stop - runs[n].first_page, raster->slice_count);
        if (first >= stop) continue;
        Span *slices = &wanted_slices[raster->volume];
        if (slices->stop == 0) slices->first = raster->first_slice + first;
        slices->stop = raster->first_slice + stop;
    }
    return wanted_slices;
}

/* Fills the image with the pages that were asked for, each shown by its own directory's tags. */
static void read_tagged_pages(Work *work, Source *source, const RasterLayout *layout,
                              const PageRun *runs, int run_count) {
    Decoder *decoder = source->file->decoder;
    Span wanted_pages = choose_pages(work, decoder, source->page_count);
    const Span *wanted_slices = find_wanted_slices(work, layout, runs, run_count, wanted_pages);
    Volume *volumes = ALLOCATE(Volume, layout->volume_count);
    for (int n = 0; n < layout->volume_count; n++) {
        volumes[n] = read_slices(work, source, n, layout->volumes[n], wanted_slices[n]);
    }

    int run = 0;
    for (int64_t number = wanted_pages.first; number < wanted_pages.stop; number++) {
        while (number >= runs[run].first_page + layout->rasters[run].slice_count) {
            run++;
        }
        const Raster *raster = &layout->rasters[run];
        const Directory *directory = &runs[run].directory;
        Volume volume = volumes[raster->volume];
        int64_t slice = raster->first_slice + number - runs[run].first_page;
        int64_t shown_sides[AXIS_COUNT] = {1, tag_or_default(directory, TIFF_HEIGHT, 0),
                                           tag_or_default(directory, TIFF_WIDTH, 0),
                                           volume.sides[CHANNELS]};
        bayesinr_page *page = &decoder->image.pages[number - wanted_pages.first];
        *page =
            crop_to_page(work, volume, slice - wanted_slices[raster->volume].first, shown_sides);
        display_page(work, source, directory, (int)raster->bits, page);
    }
}

/* Returns the directory of a page that is counted from 1, or the first directory for page 0. */
static const Directory *directory_of_page(const PageRun *runs, int run_count, int page) {
    int run = 0;
    while (run + 1 < run_count && runs[run + 1].first_page < page) {
        run++;
    }
    return &runs[run].directory;
}

/* Fills the image with a source TIFF's pages, and the first one's profile and XMP. If `form` is not
 * NULL, the samples are an array that is shown as it is stored. */
void read_tiff(Work *work, Source *source, const RasterLayout *layout, const Form *form) {
    Decoder *decoder = source->file->decoder;
    bayesinr_image *image = &decoder->image;
    PageRun *runs = ALLOCATE(PageRun, layout->raster_count);
    int run_count = find_page_runs(source, layout, runs);
    const Directory *directory = directory_of_page(runs, run_count, decoder->options.page);
    if (form) {
        read_array(work, source, form, layout->volumes[0]);
        /* An array's extra channel is only alpha if the TIFF marks it so. */
        if (image->page_count > 0 && alpha_kind(directory, &image->pages[0]) != ALPHA_STRAIGHT) {
            for (int n = 0; n < image->page_count; n++) {
                image->pages[n].has_alpha = false;
            }
        }
    } else if (run_count > 0) {
        read_tagged_pages(work, source, layout, runs, run_count);
    } else {
        fail_left_out(work, source, "with a page that is not held as samples");
    }
    image->profile = find_tag(directory, TIFF_ICC_PROFILE).data;
    image->xmp = find_tag(directory, TIFF_XMP).data;
}
