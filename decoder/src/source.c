/* The picture in a file that holds its source: docs/format-source.md. */
#include "source.h"

#include "unpack.h"

#define MOST_LAYOUT_BYTES (1 << 28)
#define MOST_RASTERS (4 * MOST_PARTS)
#define IMPOSSIBLE "its source's layout is impossible"
#define MISFIT "its array's shape does not fit its samples"

enum { PNG = 3, RASTERS, ARRAY };
enum { HEIGHT, WIDTH, SAMPLES, BITS, PLANES = 7, STACK, FORMAT = 10 };
enum { POSITION = 13, LENGTHS_POSITION, VOLUME, RASTER_FIELDS };

_Noreturn void left_out(Work *work, const Source *source, const char *which) {
    const char *suffix = source->file->decoder->image.source;
    fail(work, BAYESINR_UNSUPPORTED, "it holds a %s%s file %s; `bayesinr decompress` restores that",
         *suffix ? "." : "source", suffix, which);
}

Bytes deflated_of(Work *work, Bytes data) {
    if (!data.size) return data;
    int size = varint_up_to(work, &data, MOST_LAYOUT_BYTES);
    return (Bytes){inflated_whole(work, data, (uint64_t)size), (size_t)size};
}

Volume read_slices(Work *work, Source *source, int64_t number, Volume whole, int64_t first,
                   int64_t stop) {
    File *file = source->file;
    int64_t total = 1;
    for (int axis = 0; axis < 4; axis++)
        if (__builtin_mul_overflow(total, whole.sides[axis], &total) || total >> 56)
            damaged(work, MISFIT);
    if (file->container.has_index && total)
        return read_tiles(work, file, number, whole, first, stop, &source->first_tile);
    if (number) damaged(work, IMPOSSIBLE);
    count_pixels(work, file->decoder, whole.sides);
    whole.samples = TAKE(uint8_t, total * whole.type.bytes);
    if (total) decode_exact(work, network_for(work, file, source->tile), source->tile, &whole);
    whole.samples += total ? first * (total / whole.sides[SLICES]) * whole.type.bytes : 0;
    return whole;
}

bayesinr_page page_of(Work *work, Volume own, int64_t slice, const int64_t shown[4]) {
    const int64_t *sides = own.sides;
    bool is_empty = false;
    for (int axis = ROWS; axis < 4; axis++) {
        if (shown[axis] > sides[axis] || shown[axis] > INT32_MAX / 8) damaged(work, MISFIT);
        is_empty |= !shown[axis];
    }
    size_t pixel = (size_t)(sides[CHANNELS] * own.type.bytes),
           kept = (size_t)(shown[CHANNELS] * own.type.bytes);
    uint8_t *samples =
        own.samples + (is_empty ? 0 : (size_t)(slice * sides[ROWS] * sides[COLUMNS]) * pixel);
    bool is_padded = !is_empty && (kept < pixel || shown[COLUMNS] < sides[COLUMNS]);
    for (int64_t at = 0; is_padded && at < shown[ROWS] * shown[COLUMNS]; at++) {
        int64_t from = at / shown[COLUMNS] * sides[COLUMNS] + at % shown[COLUMNS];
        memmove(samples + (size_t)at * kept, samples + (size_t)from * pixel, kept);
    }
    return (bayesinr_page){
        (int)shown[ROWS], (int)shown[COLUMNS], (int)shown[CHANNELS], 1, false, own.type, samples};
}

void read_pages(Work *work, Source *source, Volume whole, const int64_t shown[4]) {
    File *file = source->file;
    int first, stop;
    if (shown[SLICES] > whole.sides[SLICES]) damaged(work, MISFIT);
    choose_pages(work, file->decoder, shown[SLICES], &first, &stop);
    Volume own = read_slices(work, source, 0, whole, first, stop);
    for (int n = 0; n < stop - first; n++) {
        bayesinr_page *page = &file->decoder->image.pages[n];
        *page = page_of(work, own, n, shown);
        page->colours = file->container.parts->colour != GREY && page->channels >= 3 ? 3 : 1;
        page->has_alpha = source->flags & WITH_ALPHA && page->channels > page->colours;
    }
}

void read_array(Work *work, Source *source, Form form, Volume whole) {
    bayesinr_image *image = &source->file->decoder->image;
    if (whole.type.bytes != form.volume.type.bytes) damaged(work, MISFIT);
    read_pages(work, source, whole, form.volume.sides);
    for (int n = 0; n < image->page_count; n++) image->pages[n].type = form.volume.type;
    image->has_form = true, image->form = form.axes;
}

/* Its largest value is the last number of its header, or follows MAXVAL. */
static void show_pnm(Work *work, Source *source, Bytes header, Volume whole) {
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
        damaged(work, IMPOSSIBLE);
    read_pages(work, source, whole, whole.sides);
    bayesinr_page *page = source->file->decoder->image.pages;
    widen(page, kind == 4 ? 1 : top);
    show(work, page, &(Display){.photometric = kind > 4});
}

/* Adds its slices to its volume. */
static Raster raster_of(Work *work, const int64_t *fields, Rasters *layout) {
    int64_t bits = fields[BITS], bytes = bits <= 8 ? 1 : bits <= 16 ? 2 : bits / 8;
    if (!fields[STACK] || fields[STACK] >> 40 || !bits || (bits > 16 && bits != 32 && bits != 64) ||
        fields[FORMAT] < 1 || fields[FORMAT] > 2 + (bits > 8) || !fields[SAMPLES] ||
        !fields[PLANES] || most(fields[SAMPLES], fields[PLANES]) > INT32_MAX ||
        fields[VOLUME] > layout->volume_count)
        damaged(work, IMPOSSIBLE);
    Volume *volume = &layout->volumes[fields[VOLUME]];
    if (fields[VOLUME] == layout->volume_count)
        layout->volumes[layout->volume_count++] =
            (Volume){{0, fields[HEIGHT], fields[WIDTH], fields[SAMPLES] * fields[PLANES]},
                     {"uif"[fields[FORMAT] - 1], (int)bytes},
                     NULL};
    Raster raster = {.slices = fields[STACK],
                     .bits = bits,
                     .position = fields[POSITION],
                     .volume = fields[VOLUME],
                     .first_slice = volume->sides[SLICES],
                     .is_listed = fields[LENGTHS_POSITION]};
    volume->sides[SLICES] += raster.slices;
    return raster;
}

static Rasters rasters_of(Work *work, Bytes data) {
    varint_of(work, &data);
    Rasters layout = {.hole_count = varint_up_to(work, &data, 1 << 22)};
    layout.holes = TAKE(Hole, least(layout.hole_count, (int64_t)data.size));
    Hole hole = {0};
    for (int n = 0; n < layout.hole_count; n++) {
        int64_t distance = varint_of(work, &data), length = varint_of(work, &data);
        layout.holes[n] = hole = (Hole){hole.end + distance + length, hole.total + length};
        if (hole.end >> 56) damaged(work, IMPOSSIBLE);
    }
    int count = layout.count = varint_up_to(work, &data, MOST_RASTERS);
    if (!count) damaged(work, IMPOSSIBLE);
    int64_t(*fields)[RASTER_FIELDS] = take(work, (uint64_t)count, sizeof *fields);
    for (int field = 0; field < RASTER_FIELDS; field++)
        for (int n = 0; n < count; n++) fields[n][field] = varint_of(work, &data);
    layout.rasters = TAKE(Raster, count), layout.volumes = TAKE(Volume, count);
    for (int n = 0; n < count; n++) layout.rasters[n] = raster_of(work, fields[n], &layout);
    layout.remainder = data;
    return layout;
}

static void read_rasters(Work *work, Source *source, Bytes packed, const Form *form) {
    Rasters layout = rasters_of(work, deflated_of(work, packed));
    Bytes start = layout.remainder;
    if (starts_with(start, "II", 2) || starts_with(start, "MM", 2))
        read_tiff(work, source, &layout, form);
    else if (form) read_array(work, source, *form, layout.volumes[0]);
    else if (start.size > 2 && start.data[0] == 'P' && start.data[1] >= '4' && start.data[1] <= '7')
        show_pnm(work, source, start, layout.volumes[0]);
    else left_out(work, source, "that this decoder does not convert");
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
        read_rasters(work, &source, layout, form.is_shown ? &form : NULL);
    else if (source.flags % 8 == PNG && source.flags & DRAWABLE) read_png(work, &source, layout);
    else left_out(work, &source, "as it was stored, and not as samples");
}
