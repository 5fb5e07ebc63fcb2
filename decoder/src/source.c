/* The picture in a file that holds its source: docs/format-source.md. */
#include "bytes.h"
#include "file.h"
#include "unpack.h"

#define MOST_LAYOUT_BYTES (1 << 28)
#define MOST_RASTERS (4 * MOST_PARTS)

enum { PNG = 3, RASTERS, ARRAY };
enum { DRAWABLE = 8, WITH_ALPHA = 32, WITH_PARTS = 64, BOUNDED = 128 };
enum { HEIGHT, WIDTH, SAMPLES, BITS, PLANES = 7, STACK, FORMAT = 10, VOLUME = 15, RASTER_FIELDS };

typedef struct {
    File *file;
    int flags;
    int64_t pages;
    Bytes tile; /* Its only one, if it has no index. */
} Source;

_Noreturn static void left_out(Work *work, const Source *source, const char *which) {
    const char *suffix = source->file->decoder->image.source;
    fail(work, BAYESINR_UNSUPPORTED, "it holds a %s%s file %s; `bayesinr decompress` restores that",
         *suffix ? "." : "source", suffix, which);
}

static Bytes deflated_of(Work *work, Bytes data) {
    if (!data.size) return data;
    int size = varint_up_to(work, &data, MOST_LAYOUT_BYTES);
    return (Bytes){inflated_whole(work, data, (uint64_t)size), (size_t)size};
}

/* The pages that are asked for, from the first volume. Each is cut to `shown`, without padding. */
static void read_pages(Work *work, const Source *source, Volume whole, const int64_t shown[4]) {
    File *file = source->file;
    int first, stop;
    int64_t first_tile = 0, total = 1;
    for (int axis = 0; axis < 4; axis++)
        if (shown[axis] > whole.sides[axis] || shown[axis] > INT32_MAX / 8 ||
            __builtin_mul_overflow(total, whole.sides[axis], &total) || total >> 56)
            damaged(work, "its array's shape does not fit its samples");
    choose_pages(work, file->decoder, shown[SLICES], &first, &stop);
    Volume own = whole;
    if (file->container.has_index && total) {
        own = read_tiles(work, file, 0, whole, first, stop, &first_tile);
    } else {
        count_pixels(work, file->decoder, whole.sides);
        own.samples = TAKE(uint8_t, total * whole.type.bytes);
        if (total) decode_exact(work, network_for(work, file, source->tile), source->tile, &own);
        own.samples += total ? first * (total / whole.sides[SLICES]) * whole.type.bytes : 0;
    }
    size_t pixel = (size_t)(whole.sides[CHANNELS] * whole.type.bytes),
           kept = (size_t)(shown[CHANNELS] * whole.type.bytes);
    for (int n = 0; n < stop - first; n++) {
        uint8_t *samples =
            own.samples +
            (total ? (size_t)(n * whole.sides[ROWS] * whole.sides[COLUMNS]) * pixel : 0);
        for (int64_t at = 0; total && (kept < pixel || shown[COLUMNS] < whole.sides[COLUMNS]) &&
                             at < shown[ROWS] * shown[COLUMNS];
             at++)
            memmove(samples + (size_t)at * kept,
                    samples +
                        (size_t)(at / shown[COLUMNS] * whole.sides[COLUMNS] + at % shown[COLUMNS]) *
                            pixel,
                    kept);
        int colours = file->container.parts->colour != GREY && shown[CHANNELS] >= 3 ? 3 : 1;
        file->decoder->image.pages[n] =
            (bayesinr_page){(int)shown[ROWS],
                            (int)shown[COLUMNS],
                            (int)shown[CHANNELS],
                            colours,
                            source->flags & WITH_ALPHA && shown[CHANNELS] > colours,
                            whole.type,
                            samples};
    }
}

static void read_array(Work *work, const Source *source, Form form, Volume whole) {
    bayesinr_image *image = &source->file->decoder->image;
    if (whole.type.bytes != form.volume.type.bytes)
        damaged(work, "its array's shape does not fit its samples");
    read_pages(work, source, whole, form.volume.sides);
    for (int n = 0; n < image->page_count; n++) image->pages[n].type = form.volume.type;
    image->has_form = true, image->form = form.axes;
}

/* A TIFF's or EXIF's first directory, in a file whose holes are left out. */
typedef struct {
    Bytes data;
    int64_t hole_count, *ends; /* Each hole's start and end. */
    bool is_big_endian, is_wide;
} Directory;

/* With no data if it is not all there. */
static Bytes span_at(const Directory *own, uint64_t offset, uint64_t size) {
    uint64_t place = offset;
    for (int64_t n = 0; n < own->hole_count && (uint64_t)own->ends[2 * n + 1] <= offset; n++)
        place -= (uint64_t)(own->ends[2 * n + 1] - own->ends[2 * n]);
    return place > own->data.size || size > own->data.size - place
               ? (Bytes){0}
               : (Bytes){own->data.data + place, (size_t)size};
}

static uint64_t number_in(const Directory *own, const uint8_t *data, size_t bytes) {
    return data ? (own->is_big_endian ? big : little)(data, bytes) : 0;
}

/* Its values, and the bytes of each. */
static Bytes tag_of(Directory *own, uint64_t tag, size_t *bytes) {
    own->is_big_endian = starts_with(own->data, "MM", 2);
    own->is_wide = number_in(own, span_at(own, 2, 2).data, 2) == 43;
    size_t word = own->is_wide ? 8 : 4, lead = own->is_wide ? 8 : 2, size = 4 + 2 * word;
    uint64_t start = number_in(own, span_at(own, word, word).data, word),
             count = number_in(own, span_at(own, start, lead).data, lead);
    Bytes entries = span_at(own, start + lead, count % 65536 * size);
    for (size_t at = 0; at < entries.size; at += size) {
        const uint8_t *entry = entries.data + at, *value = entry + 4 + word;
        uint64_t type = number_in(own, entry + 2, 2),
                 values = number_in(own, entry + 4, word) % (1u << 24);
        *bytes = type == 3 ? 2 : type == 4 ? 4 : type == 16 ? 8 : 1;
        if (number_in(own, entry, 2) != tag) continue;
        return values * *bytes <= word ? (Bytes){value, (size_t)values * *bytes}
                                       : span_at(own, number_in(own, value, word), values * *bytes);
    }
    return (Bytes){0};
}

static int first_of(Directory *own, uint64_t tag, int usual) {
    size_t bytes;
    Bytes values = tag_of(own, tag, &bytes);
    return values.size ? (int)(number_in(own, values.data, bytes) & INT32_MAX) : usual;
}

static void show_tiff(Work *work, const Source *source, Directory *own, Volume whole, int bits) {
    bayesinr_image *image = &source->file->decoder->image;
    Display display = {
        .bits = bits, .photometric = first_of(own, 262, 1), .orientation = first_of(own, 274, 1)};
    int64_t shown[4] = {whole.sides[SLICES], first_of(own, 257, 0), first_of(own, 256, 0),
                        whole.sides[CHANNELS]};
    size_t bytes;
    Bytes extras = tag_of(own, 338, &bytes);
    bool is_plain =
        display.photometric <= 3 && shown[SLICES] == source->pages && shown[ROWS] && shown[COLUMNS];
    for (size_t at = 0; at < extras.size; at += bytes)
        is_plain &= number_in(own, extras.data + at, bytes) ==
                    (at || !(source->flags & WITH_ALPHA) ? 0 : 2);
    /* Only the first page's tags are read, and Pillow's 32-bit grey is shown as 16 bits. */
    bool is_changed = display.photometric % 3 == 0 || display.orientation != 1;
    if (!is_plain || (is_changed && source->pages > 1) ||
        (whole.type.bytes == 4 && whole.type.kind != 'f'))
        left_out(work, source, "whose colours or pages this decoder does not convert");
    Bytes palette = tag_of(own, 320, &bytes);
    display.palette_size = (int)(palette.size / bytes / 3),
    display.palette = TAKE(uint16_t, palette.size / bytes);
    for (size_t n = 0; n < palette.size / bytes; n++)
        display.palette[n] = (uint16_t)number_in(own, palette.data + n * bytes, bytes);
    read_pages(work, source, whole, shown);
    for (int n = 0; n < image->page_count; n++) {
        bayesinr_page *page = &image->pages[n];
        if (display.photometric == 3)
            page->colours = 1, page->has_alpha = source->flags & WITH_ALPHA && page->channels > 1;
        show(work, page, &display);
    }
    image->profile = tag_of(own, 34675, &bytes), image->xmp = tag_of(own, 700, &bytes);
}

/* Its largest value is the last number of its header, or follows MAXVAL. */
static void show_pnm(Work *work, const Source *source, Bytes header, Volume whole) {
    int kind = header.data[1] - '0', top = 0;
    for (size_t at = 2, numbers = 0; at < header.size && numbers < 3; at++) {
        Bytes rest = {header.data + at, header.size - at};
        if (starts_with(rest, "MAXVAL", 6)) numbers = 2;
        if (*rest.data == '#')
            while (at < header.size && header.data[at] != '\n') at++;
        if (*rest.data < '0' || *rest.data > '9') continue;
        for (top = 0; at < header.size && header.data[at] >= '0' && header.data[at] <= '9'; at++)
            top = (int)least(10 * top + header.data[at] - '0', 65535);
        numbers += kind < 7 || numbers;
    }
    if (whole.type.kind != 'u' || whole.type.bytes > 2 || (kind > 4 && !top))
        damaged(work, "its source's layout is impossible");
    read_pages(work, source, whole, whole.sides);
    bayesinr_page *page = source->file->decoder->image.pages;
    widen(page, kind == 4 ? 1 : top);
    show(work, page, &(Display){.photometric = kind > 4});
}

static void read_rasters(Work *work, const Source *source, Bytes layout, const Form *form) {
    Bytes fields = deflated_of(work, layout);
    varint_of(work, &fields);
    Directory own = {.hole_count = varint_up_to(work, &fields, 1 << 22)};
    own.ends = TAKE(int64_t, least(2 * own.hole_count, (int64_t)fields.size + 1));
    for (int64_t n = 0; n < 2 * own.hole_count; n++) {
        int64_t end = (n ? own.ends[n - 1] : 0) + varint_of(work, &fields);
        if ((own.ends[n] = end) >> 56) damaged(work, "its source's layout is impossible");
    }
    int count = varint_up_to(work, &fields, MOST_RASTERS);
    int64_t(*rasters)[RASTER_FIELDS] = take(work, (uint64_t)count + 1, sizeof *rasters),
    *first = rasters[0], slices = 0;
    for (int field = 0; field < RASTER_FIELDS; field++)
        for (int n = 0; n < count; n++) rasters[n][field] = varint_of(work, &fields);
    for (int n = 0; n < count; n++) first = rasters[n][VOLUME] < first[VOLUME] ? rasters[n] : first;
    for (int n = 0; n < count; n++)
        slices += rasters[n][VOLUME] == first[VOLUME] ? least(rasters[n][STACK], INT32_MAX) : 0;
    int64_t bits = first[BITS], bytes = bits <= 8 ? 1 : bits <= 16 ? 2 : bits / 8;
    if (!slices || !bits || (bits > 16 && bits != 32 && bits != 64) || first[FORMAT] < 1 ||
        first[FORMAT] > 2 + (bits > 8) || !first[SAMPLES] || !first[PLANES] ||
        most(first[SAMPLES], first[PLANES]) > INT32_MAX)
        damaged(work, "its source's layout is impossible");
    Volume whole = {{slices, first[HEIGHT], first[WIDTH], first[SAMPLES] * first[PLANES]},
                    {"uif"[first[FORMAT] - 1], (int)bytes},
                    NULL};
    own.data = fields;
    if (form && form->is_shown) read_array(work, source, *form, whole);
    else if (starts_with(fields, "II", 2) || starts_with(fields, "MM", 2))
        show_tiff(work, source, &own, whole, (int)bits);
    else if (fields.size > 2 && fields.data[0] == 'P' && fields.data[1] >= '4' &&
             fields.data[1] <= '7')
        show_pnm(work, source, fields, whole);
    else left_out(work, source, "that this decoder does not convert");
}

typedef struct {
    Bytes palette, transparency;
    int orientation;
} Chunks;

static void read_chunks(Work *work, const Source *source, Bytes chunks, bool is_before,
                        Chunks *found) {
    bayesinr_image *image = &source->file->decoder->image;
    bool is_animated = false, is_first_frame = false;
    while (chunks.size >= 12 && big(chunks.data, 4) <= chunks.size - 12 &&
           memcmp(chunks.data + 4, "IEND", 4)) {
        Bytes whole = bytes_of(work, &chunks, big(chunks.data, 4) + 12),
              name = {whole.data + 4, whole.size - 8}, content = {whole.data + 8, whole.size - 12};
        if (crc32_of(0, name) != big(name.data + name.size, 4)) continue;
        if (starts_with(name, "PLTE", 4)) found->palette = content;
        if (starts_with(name, "tRNS", 4)) found->transparency = content;
        if (starts_with(name, "gAMA", 4) && content.size == 4) image->gamma = content;
        if (starts_with(name, "cHRM", 4) && content.size == 32) image->primaries = content;
        if (starts_with(name, "cICP", 4) && content.size == 4) image->code_points = content;
        if (starts_with(name, "eXIf", 4))
            found->orientation = first_of(&(Directory){.data = content}, 274, 1);
        image->is_srgb |= starts_with(name, "sRGB", 4), is_animated |= starts_with(name, "acTL", 4),
            is_first_frame |= starts_with(name, "fcTL", 4);
        const uint8_t *end = starts_with(name, "iCCP", 4) && !image->profile.data
                                 ? memchr(content.data, 0, content.size)
                                 : NULL;
        /* After its name come a zero, a method and zlib's two bytes. */
        if (end && content.data + content.size - end > 4)
            image->profile = inflated(
                work, (Bytes){end + 4, (size_t)(content.data + content.size - end - 4)}, 4 << 20);
    }
    if (is_before && is_animated && !is_first_frame) left_out(work, source, "of an animation");
}

static void read_png(Work *work, const Source *source, Bytes layout) {
    static const int counts[8] = {1, 0, 3, 1, 2, 0, 4, 0};
    int head = varint_up_to(work, &layout, 127), kind = head / 8 % 8, bits = 1 << head % 8;
    int width = varint_up_to(work, &layout, INT32_MAX),
        height = varint_up_to(work, &layout, INT32_MAX), channels = counts[kind];
    if (!channels || bits > (kind == 3 ? 8 : 16) || !width || !height)
        damaged(work, "its source's layout is impossible");
    Chunks found = {0};
    Bytes chunks = deflated_of(work, layout);
    if (chunks.size) read_chunks(work, source, framed_of(work, &chunks), true, &found);
    read_chunks(work, source, chunks, false, &found);
    Volume whole = {{1, height, width, channels}, {'u', bits > 8 ? 2 : 1}, NULL};
    read_pages(work, source, whole, whole.sides);
    bayesinr_page *page = source->file->decoder->image.pages, old = *page;
    int bytes = whole.type.bytes, top = (1 << bits) - 1;
    /* The header says what Pillow made of it: a grey palette, or an alpha that hides nothing. */
    page->colours = source->file->container.parts->colour == GREY ? 1 : 3,
    page->has_alpha = source->flags & WITH_ALPHA;
    page->channels = page->colours + page->has_alpha;
    page->samples =
        take(work, (uint64_t)width * (uint64_t)height, (size_t)(page->channels * bytes));
    for (int64_t n = 0; n < (int64_t)width * height; n++) {
        uint64_t values[4] = {0}, alpha = (uint64_t)(kind == 3 ? 255 : top);
        bool is_key = kind != 3 && found.transparency.size == 2 * (size_t)channels;
        for (int c = 0; c < channels; c++) {
            values[c] = sample_at(old.samples, bytes, n * channels + c);
            is_key = is_key && values[c] == big(found.transparency.data + 2 * c, 2);
        }
        size_t index = (size_t)values[0];
        if (kind & 4 || is_key) alpha = kind & 4 ? values[channels - 1] : 0;
        if (kind == 3 && index < found.transparency.size) alpha = found.transparency.data[index];
        for (size_t c = 0; c < 3 && kind != 2 && kind != 6; c++)
            values[c] = kind != 3                            ? index
                        : 3 * index + c < found.palette.size ? found.palette.data[3 * index + c]
                                                             : 0;
        for (int c = 0; c < page->channels; c++)
            set_sample(page->samples, bytes, n * page->channels + c,
                       c < page->colours ? values[c] : alpha);
    }
    show(work, page,
         &(Display){
             .bits = kind == 3 ? 8 : bits, .photometric = -1, .orientation = found.orientation});
}

void read_source(Work *work, File *file) {
    const Part *part = file->container.parts;
    bayesinr_image *image = &file->decoder->image;
    Bytes header = part->sections[SOURCE], payload = part->payload;
    Source source = {.file = file, .flags = byte_of(work, &header), .pages = 1};
    if (source.flags & WITH_PARTS)
        varint_of(work, &header), source.pages += varint_of(work, &header),
            varint_of(work, &header);
    if (source.flags & BOUNDED) image->max_error = amount_of(work, &header);
    if (header.size > 10) damaged(work, "its source's extension is impossible");
    for (size_t n = 0; n < header.size; n++)
        image->source[n] =
            header.data[n] > ' ' && header.data[n] < 127 ? (char)header.data[n] : '?';
    image->codec = "exact";
    Bytes layout = framed_of(work, &payload);
    source.tile = payload;
    Form form = has(part, FORM) ? form_of(work, part->sections[FORM]) : (Form){0};
    Volume stored = {.type = {form.volume.type.kind == 'b' ? 'u' : form.volume.type.kind,
                              form.volume.type.bytes}};
    memcpy(stored.sides, form.volume.sides, sizeof stored.sides);
    if (source.flags % 8 == ARRAY && has(part, FORM)) read_array(work, &source, form, stored);
    else if (source.flags % 8 == RASTERS && (source.flags & DRAWABLE || form.is_shown))
        read_rasters(work, &source, layout, has(part, FORM) ? &form : NULL);
    else if (source.flags % 8 == PNG && source.flags & DRAWABLE) read_png(work, &source, layout);
    else left_out(work, &source, "as it was stored, and not as samples");
}
