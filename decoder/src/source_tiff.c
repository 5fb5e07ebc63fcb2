/* A source TIFF's pages as a viewer shows them, each by its own tags. */
#include "source.h"

enum { NEW_SUBFILE = 254, OLD_SUBFILE, WIDTH, HEIGHT, PHOTOMETRIC = 262, ORIENTATION = 274 };
enum { COLOUR_MAP = 320, EXTRA_SAMPLES = 338, XMP_TAG = 700, PROFILE = 34675 };
enum { TRUE_COLOUR = 2, INKS = 5 };
enum { PREMULTIPLIED = 1, STRAIGHT };
#define REDUCED_OR_MASK 5

typedef struct {
    const Rasters *layout;
    bool is_big_endian;
    size_t word; /* The bytes of an offset. */
    uint64_t start, next;
    Bytes entries; /* Which lie at `start` in the source. */
} Directory;

/* The pages that one raster holds. */
typedef struct {
    Directory directory;
    int64_t first_page;
} Run;

/* Of the source. It has no data if it is not all there. */
static Bytes span_at(const Rasters *layout, uint64_t offset, uint64_t size) {
    int before = 0;
    for (int after = layout->hole_count; before < after;) {
        int middle = (before + after) / 2;
        if ((uint64_t)layout->holes[middle].end <= offset) before = middle + 1;
        else after = middle;
    }
    uint64_t place = offset - (uint64_t)(before ? layout->holes[before - 1].total : 0);
    return place > layout->remainder.size || size > layout->remainder.size - place
               ? (Bytes){0}
               : (Bytes){layout->remainder.data + place, (size_t)size};
}

static uint64_t number_in(const Directory *own, const uint8_t *data, size_t bytes) {
    return data ? (own->is_big_endian ? big : little)(data, bytes) : 0;
}

static uint64_t number_at(const Directory *own, uint64_t offset, size_t bytes) {
    return number_in(own, span_at(own->layout, offset, bytes).data, bytes);
}

/* It has no entries if the chain has ended. */
static Directory following(Directory own) {
    size_t lead = own.word == 8 ? 8 : 2;
    uint64_t count = own.next ? number_at(&own, own.next, lead) % 65536 : 0;
    own.entries = span_at(own.layout, own.start = own.next + lead, count * (4 + 2 * own.word));
    own.next = own.entries.size ? number_at(&own, own.start + own.entries.size, own.word) : 0;
    return own;
}

static Directory first_directory(const Rasters *layout) {
    Directory own = {.layout = layout, .is_big_endian = starts_with(layout->remainder, "MM", 2)};
    own.word = number_at(&own, 2, 2) == 43 ? 8 : 4;
    own.next = number_at(&own, own.word, own.word);
    return following(own);
}

/* Its values, and the bytes of each. */
static Bytes tag_of(const Directory *own, uint64_t tag, size_t *bytes) {
    size_t word = own->word;
    *bytes = 1;
    for (size_t at = 0; at < own->entries.size; at += 4 + 2 * word) {
        const uint8_t *entry = own->entries.data + at, *value = entry + 4 + word;
        if (number_in(own, entry, 2) != tag) continue;
        uint64_t type = number_in(own, entry + 2, 2);
        *bytes = type == 3 ? 2 : type == 4 ? 4 : type == 16 ? 8 : 1;
        uint64_t size = number_in(own, entry + 4, word) % (1u << 24) * *bytes;
        return size <= word ? (Bytes){value, (size_t)size}
                            : span_at(own->layout, number_in(own, value, word), size);
    }
    return (Bytes){0};
}

static int first_of(const Directory *own, uint64_t tag, int usual) {
    size_t bytes;
    Bytes values = tag_of(own, tag, &bytes);
    return values.size ? (int)(number_in(own, values.data, bytes) & INT32_MAX) : usual;
}

int orientation_in(Bytes exif) {
    Rasters layout = {.remainder = exif};
    Directory own = first_directory(&layout);
    return first_of(&own, ORIENTATION, 1);
}

static bool is_main(const Directory *own) {
    int kind = first_of(own, NEW_SUBFILE, 0);
    return kind ? !(kind & REDUCED_OR_MASK) : first_of(own, OLD_SUBFILE, 1) != 2;
}

/* Pairs the main directories with the first rasters. Gives how many, or 0 if a page has none. */
static int find_runs(const Source *source, const Rasters *layout, Run *runs) {
    Directory own = first_directory(layout);
    int count = 0;
    /* Directories that overlap or loop use up their room. */
    for (int64_t room = (int64_t)layout->remainder.size;
         own.entries.size && count < layout->count && (room -= (int64_t)own.entries.size) >= 0;
         own = following(own))
        if (is_main(&own)) runs[count++].directory = own;
    if (!count) runs[count++].directory = first_directory(layout);
    int64_t pages = 0;
    for (int n = 0; n < count; pages += layout->rasters[n++].slices) {
        const Raster *raster = &layout->rasters[n];
        runs[n].first_page = pages, own = runs[n].directory;
        if (raster->is_listed && (uint64_t)raster->position - own.start >= own.entries.size)
            return 0;
    }
    return pages == source->pages ? count : 0;
}

/* Whether the sample after the colours is alpha. `is_odd` is set by alpha of any other kind. */
static bool has_alpha(const Directory *own, const bayesinr_page *page, bool *is_odd) {
    size_t bytes;
    Bytes extras = tag_of(own, EXTRA_SAMPLES, &bytes);
    if (!extras.data) return page->colours == 3 && page->channels == 4;
    size_t count = (size_t)least((int64_t)(extras.size / bytes), page->channels - page->colours);
    for (size_t n = 0; n < count; n++) {
        uint64_t meaning = number_in(own, extras.data + n * bytes, bytes);
        if (meaning != PREMULTIPLIED && meaning != STRAIGHT) continue;
        return !(*is_odd = n || meaning == PREMULTIPLIED);
    }
    return false;
}

static void show_page(Work *work, const Source *source, const Directory *own, int bits,
                      bayesinr_page *page) {
    Display display = {.bits = bits,
                       .photometric = first_of(own, PHOTOMETRIC, 0),
                       .orientation = first_of(own, ORIENTATION, 1)};
    if (display.photometric >= INKS) left_out(work, source, "in CMYK, Lab or YCbCr");
    page->colours = display.photometric == TRUE_COLOUR && page->channels >= 3 ? 3 : 1;
    if (page->type.kind != 'u' || page->type.bytes > 2) return;
    bool is_odd = false;
    page->has_alpha = has_alpha(own, page, &is_odd);
    if (is_odd) left_out(work, source, "whose alpha is premultiplied, or follows a further band");
    size_t bytes;
    Bytes palette = tag_of(own, COLOUR_MAP, &bytes);
    display.palette_size = (int)(palette.size / bytes / 3);
    display.palette = TAKE(uint16_t, palette.size / bytes);
    for (size_t n = 0; n < palette.size / bytes; n++)
        display.palette[n] = (uint16_t)number_in(own, palette.data + n * bytes, bytes);
    show(work, page, &display);
}

static void show_pages(Work *work, Source *source, const Rasters *layout, const Run *runs,
                       int count) {
    Decoder *decoder = source->file->decoder;
    int first, stop;
    choose_pages(work, decoder, source->pages, &first, &stop);
    struct {
        int64_t first, stop;
        Volume slices;
    } *wanted = take(work, (uint64_t)layout->volume_count, sizeof *wanted);
    for (int n = 0; n < count; n++) {
        const Raster *raster = &layout->rasters[n];
        int64_t low = most(first - runs[n].first_page, 0),
                high = least(stop - runs[n].first_page, raster->slices);
        if (low >= high) continue;
        if (!wanted[raster->volume].stop) wanted[raster->volume].first = raster->first_slice + low;
        wanted[raster->volume].stop = raster->first_slice + high;
    }
    for (int n = 0; n < layout->volume_count; n++)
        wanted[n].slices =
            read_slices(work, source, n, layout->volumes[n], wanted[n].first, wanted[n].stop);
    for (int number = first, n = 0; number < stop; number++) {
        while (number >= runs[n].first_page + layout->rasters[n].slices) n++;
        const Raster *raster = &layout->rasters[n];
        const Directory *own = &runs[n].directory;
        Volume slices = wanted[raster->volume].slices;
        int64_t slice = raster->first_slice + number - runs[n].first_page;
        int64_t shown[4] = {1, first_of(own, HEIGHT, 0), first_of(own, WIDTH, 0),
                            slices.sides[CHANNELS]};
        bayesinr_page *page = &decoder->image.pages[number - first];
        *page = page_of(work, slices, slice - wanted[raster->volume].first, shown);
        show_page(work, source, own, (int)raster->bits, page);
    }
}

void read_tiff(Work *work, Source *source, const Rasters *layout, const Form *form) {
    Decoder *decoder = source->file->decoder;
    bayesinr_image *image = &decoder->image;
    Run *runs = TAKE(Run, layout->count);
    int count = find_runs(source, layout, runs), shown = 0;
    if (form) read_array(work, source, *form, layout->volumes[0]);
    else if (count) show_pages(work, source, layout, runs, count);
    else left_out(work, source, "with a page that is not held as samples");
    while (shown + 1 < count && runs[shown + 1].first_page < decoder->options.page) shown++;
    const Directory *own = &runs[shown].directory;
    bool is_odd = false,
         is_marked = form && image->page_count && has_alpha(own, image->pages, &is_odd);
    for (int n = 0; form && n < image->page_count; n++) image->pages[n].has_alpha &= is_marked;
    size_t bytes;
    image->profile = tag_of(own, PROFILE, &bytes), image->xmp = tag_of(own, XMP_TAG, &bytes);
}
