/* A file's pages, from their bands' payloads and sections. */
#include "bytes.h"
#include "file.h"
#include "unpack.h"

#define MOST_METADATA_BYTES (16 << 20)
#define MOST_TEXTS (1 << 17)
#define MISSING 65535

static Type type_of_part(Work *work, const Part *part) {
    Bytes scale = part->sections[SCALE];
    if (!scale.data) return (Type){'u', has(part, RANGE) ? 2 : 1};
    Type type = type_of(work, byte_of(work, &scale));
    if (!has(part, RANGE) || type.kind == 'b') damaged(work, "its samples' type is impossible");
    return type;
}

static bool has_exact_alpha(const Part *part) {
    return part->sections[EXACT_SAMPLES].size && part->sections[EXACT_SAMPLES].data[0] & 1;
}
static int colours_of(const Part *part) { return part->colour == GREY ? 1 : 3; }
static int coded_channels(const Part *part) {
    return (part->colour == RGB ? 3 : 1) + has_exact_alpha(part);
}

static Volume exact_plane(Work *work, const File *file, const Part *part, Bytes data, int channels,
                          Type type) {
    Volume volume = {{1, part->height, part->width, channels}, type, NULL};
    volume.samples = TAKE(uint8_t, count_of(&volume) * type.bytes);
    decode_exact(work, network_for(work, file, data), data, &volume);
    return volume;
}

/* Every pixel's channel `to` of the page, from its channel `from` of `channels` in `samples`. */
static void copy_channel(const bayesinr_page *page, int to, const uint8_t *samples,
                         int64_t channels, int64_t from) {
    for (int64_t n = 0, bytes = page->type.bytes; n < (int64_t)page->height * page->width; n++)
        set_sample(page->samples, (int)bytes, n * page->channels + to,
                   sample_at(samples, (int)bytes, n * channels + from));
}

static void set_extremes(Work *work, Bytes section, const Canvas *canvas) {
    int64_t size = (int64_t)canvas->height * canvas->width * canvas->channels,
            count = varint_of(work, &section), place = -1;
    if (count > size / 20 + 6) damaged(work, "it has more extremes than it may");
    Bytes gaps = inflated(work, section, 7 * (uint64_t)count), values = gaps;
    for (int64_t n = 0; n < count; n++) varint_of(work, &values);
    for (int64_t n = 0; n < count; n++) {
        if ((place += varint_of(work, &gaps) + 1) >= size)
            damaged(work, "one of its extremes lies outside the picture");
        canvas->samples[place] = (uint16_t)little_of(work, &values, 2);
    }
}

static void override(Work *work, const File *file, const Part *part, const Canvas *canvas) {
    int64_t channels = canvas->channels, size = (int64_t)canvas->height * canvas->width * channels;
    int full = has(part, RANGE) ? 65535 : 255;
    if (has(part, EXTREMES) && has(part, RANGE))
        set_extremes(work, part->sections[EXTREMES], canvas);
    for (int kind = WHITE; kind <= BLACK; kind++) {
        if (!has(part, kind)) continue;
        const uint8_t *mask =
            exact_plane(work, file, part, part->sections[kind], 1, (Type){'u', 1}).samples;
        for (int64_t n = 0; n < size; n++)
            canvas->samples[n] =
                mask[n / channels] ? (uint16_t)(kind == WHITE ? full : 0) : canvas->samples[n];
    }
    Bytes section = part->sections[NO_DATA];
    int value = section.data ? varint_up_to(work, &section, full) : 0;
    if (!section.size) return;
    const uint8_t *mask =
        exact_plane(work, file, part, section, canvas->channels, (Type){'u', 1}).samples;
    for (int64_t n = 0; n < size; n++)
        if (mask[n] || canvas->samples[n] == value)
            canvas->samples[n] = (uint16_t)(mask[n]            ? value
                                            : value > full / 2 ? value - 1
                                                               : value + 1);
}

static void put_drawn(Work *work, const Part *part, const Canvas *canvas, const bayesinr_page *page,
                      int first) {
    Bytes scale = part->sections[SCALE], exceptions = {0};
    int64_t pixels = (int64_t)page->height * page->width;
    int bytes = page->type.bytes;
    double offset = 0, step = 1;
    if (scale.data) {
        byte_of(work, &scale), offset = double_of(work, &scale), step = double_of(work, &scale);
        if (scale.size) exceptions = inflated(work, scale, (uint64_t)(3 * pixels * bytes));
    }
    Bytes left = exceptions;
    for (int64_t n = 0; n < pixels; n++)
        for (int c = 0; c < canvas->channels; c++) {
            uint64_t bits = canvas->samples[n * canvas->channels + c];
            /* No sum of halves overflows. A cut file may lack the mask that places its exceptions.
             */
            if (exceptions.size && bits == MISSING)
                bits =
                    little_of(work, left.size ? &left : &(Bytes){exceptions.data, exceptions.size},
                              (size_t)bytes);
            else if (scale.data)
                bits = bits_of_value(page->type, 2 * (offset / 2 + step / 2 * (double)bits));
            set_sample(page->samples, bytes, n * page->channels + first + c, bits);
        }
}

static void draw_part(Work *work, File *file, int number, const bayesinr_page *page, int first) {
    const Part *part = &file->container.parts[number];
    const uint8_t *range = part->sections[RANGE].data;
    Canvas canvas = {part->height,
                     part->width,
                     colours_of(part),
                     part->colour == RGB,
                     range ? (int)little(range, 2) : 0,
                     range ? (int)little(range + 2, 2) : 255,
                     NULL,
                     0};
    if (has(part, CURVE)) canvas.linear_peak = range ? 65535 : 255;
    canvas.samples = TAKE(uint16_t, (int64_t)part->height * part->width * canvas.channels);
    draw_lossy(work, file, number, &canvas);
    void *start = mark(work);
    override(work, file, part, &canvas);
    put_drawn(work, part, &canvas, page, first);
    give_since(work, start), give(work, canvas.samples);
}

/* `tiled` has the page's samples, if it is in exact tiles. */
static void read_page(Work *work, File *file, int number, const uint8_t *tiled,
                      int64_t tiled_channels, bayesinr_page *page) {
    const int *firsts = file->container.firsts + number;
    const Part *own = &file->container.parts[firsts[0]];
    *page = (bayesinr_page){own->height,
                            own->width,
                            0,
                            colours_of(own),
                            has(own, ALPHA) || has_exact_alpha(own),
                            type_of_part(work, own),
                            NULL};
    page->channels = page->colours + page->has_alpha + firsts[1] - firsts[0] - 1;
    page->samples = take(work, (uint64_t)page->height * (uint64_t)page->width,
                         (size_t)(page->channels * page->type.bytes));
    for (int n = firsts[0], from = 0; n < firsts[1]; n++) {
        const Part *part = &file->container.parts[n];
        Type type = type_of_part(work, part);
        int first = part->band ? page->colours + page->has_alpha + part->band - 1 : 0,
            count = coded_channels(part);
        if (type.kind != page->type.kind || type.bytes != page->type.bytes ||
            (part->band && (has(part, ALPHA) || has_exact_alpha(part))))
            damaged(work, "one of its bands does not fit the picture");
        if (!has(part, EXACT_SAMPLES)) draw_part(work, file, n, page, first);
        uint8_t *samples = NULL;
        if (has(part, EXACT_SAMPLES)) {
            if (!tiled)
                samples = exact_plane(work, file, part, part->payload, count, type).samples,
                from = 0;
            for (int c = 0; c < colours_of(part) + has_exact_alpha(part); c++)
                copy_channel(page, first + c, tiled ? tiled : samples,
                             tiled ? tiled_channels : count,
                             from + (c == colours_of(part) ? count - 1
                                     : part->colour == RGB ? c
                                                           : 0));
            from += count;
            give(work, samples);
        }
        if (has(part, ALPHA)) {
            copy_channel(
                page, page->colours,
                samples = exact_plane(work, file, part, part->sections[ALPHA], 1, type).samples, 1,
                0);
            give(work, samples);
        }
    }
}

/* Those of the calibration's TIFF tags that say how stored values are shown. */
static Display display_of(Work *work, Bytes section) {
    Display display = {.photometric = -1};
    if (section.size) byte_of(work, &section);
    for (Bytes records = section.size ? inflated(work, section, MOST_METADATA_BYTES) : section;
         records.size;) {
        int64_t home = varint_of(work, &records), tag = varint_of(work, &records),
                type = varint_of(work, &records);
        Bytes data = framed_of(work, &records);
        size_t bytes = type == 1 ? 1 : type == 3 ? 2 : type == 4 ? 4 : type == 16 ? 8 : 0;
        if (home != 1 || !bytes || data.size < bytes) continue;
        int first = (int)(little(data.data, bytes) & 0xFFFF);
        if (tag == 258) display.bits = first;
        if (tag == 262) display.photometric = first;
        if (tag == 274) display.orientation = first;
        if (tag != 320 || data.size / bytes % 3) continue;
        display.palette_size = (int)(data.size / bytes / 3),
        display.palette = TAKE(uint16_t, data.size / bytes);
        for (size_t n = 0; n < data.size / bytes; n++)
            display.palette[n] = (uint16_t)little(data.data + n * bytes, bytes);
    }
    return display;
}

/* A run of pages that agree in these is one volume of exact tiles. */
static bool is_like(Work *work, const Container *container, int a, int b) {
    const int *firsts = container->firsts;
    const Part *one = &container->parts[firsts[a]], *other = &container->parts[firsts[b]];
    Type type = type_of_part(work, one), other_type = type_of_part(work, other);
    Bytes key = one->sections[NO_DATA], other_key = other->sections[NO_DATA];
    return one->height == other->height && one->width == other->width &&
           coded_channels(one) == coded_channels(other) &&
           has_exact_alpha(one) == has_exact_alpha(other) &&
           firsts[a + 1] - firsts[a] == firsts[b + 1] - firsts[b] && type.kind == other_type.kind &&
           type.bytes == other_type.bytes && key.size == other_key.size &&
           (!key.size || !memcmp(key.data, other_key.data, key.size));
}

static void describe(Work *work, const File *file, const Part *part, bayesinr_image *image) {
    const Part *first = file->container.parts;
    image->codec = has(part, EXACT_SAMPLES)     ? "exact"
                   : file->prior->kind == PHOTO ? "photo"
                                                : "bayes";
    image->is_srgb = part->is_srgb, image->has_reference = has(first, REFERENCE);
    if (part->sections[ICC_PROFILE].size)
        image->profile = inflated(work, part->sections[ICC_PROFILE], 4 << 20);
    if (part->sections[GAMMA].size == 4) image->gamma = part->sections[GAMMA];
    if (part->sections[PRIMARIES].size == 32) image->primaries = part->sections[PRIMARIES];
    if (part->sections[CODE_POINTS].size == 4) image->code_points = part->sections[CODE_POINTS];
    if (part->sections[METADATA].size) {
        Bytes fields = inflated(work, part->sections[METADATA], MOST_METADATA_BYTES);
        image->exif = framed_of(work, &fields), image->xmp = framed_of(work, &fields);
        image->texts = TAKE(Bytes, 2 * least(MOST_TEXTS, (int64_t)fields.size));
        for (Bytes *pair = image->texts; fields.size && image->text_count < MOST_TEXTS;
             image->text_count++) {
            *pair++ = framed_of(work, &fields);
            *pair++ = framed_of(work, &fields);
        }
    }
    Bytes bound = part->sections[EXACT_SAMPLES];
    if (bound.data) image->max_error = (double)(varint_of(work, &bound) / 2);
    if (bound.size > 1) byte_of(work, &bound), image->max_error = amount_of(work, &bound);
    if (!has(first, FORM)) return;
    Form form = form_of(work, first->sections[FORM]);
    const bayesinr_page *page = image->pages;
    const int64_t sides[4] = {image->pages_in_file, page->height, page->width, page->channels};
    /* A palette or a turn may have changed its shape. */
    if (!(image->has_form = !memcmp(sides, form.volume.sides, sizeof sides))) return;
    image->form = form.axes;
    for (int n = 0; form.volume.type.kind == 'b' && page->type.bytes == 1 && n < image->page_count;
         n++) {
        uint8_t *samples = image->pages[n].samples;
        if (image->pages[n].type.bytes != 1) continue;
        image->pages[n].type.kind = 'b';
        for (int64_t at = 0; at < (int64_t)image->pages[n].height * image->pages[n].width *
                                      image->pages[n].channels;
             at++)
            samples[at] = samples[at] > 0;
    }
}

void read_parts(Work *work, File *file) {
    const Container *container = &file->container;
    bayesinr_image *image = &file->decoder->image;
    int first, stop;
    int64_t first_tile = 0, volume = 0;
    choose_pages(work, file->decoder, container->page_count, &first, &stop);
    for (int start = 0, end; start < container->page_count; start = end, volume++) {
        const Part *part = &container->parts[container->firsts[start]];
        for (end = start + 1; end < container->page_count && is_like(work, container, start, end);)
            end++;
        int from = (int)most(start, first), to = (int)least(end, stop);
        int64_t channels =
            coded_channels(part) + container->firsts[start + 1] - container->firsts[start] - 1;
        Volume own = {
            {end - start, part->height, part->width, channels}, type_of_part(work, part), NULL};
        if (container->has_exact_tiles)
            own = read_tiles(work, file, volume, own, from - start, to - start, &first_tile);
        for (int number = from; number < to; number++) {
            int64_t at =
                (int64_t)(number - from) * part->height * part->width * channels * own.type.bytes;
            read_page(work, file, number, own.samples ? own.samples + at : NULL, channels,
                      &image->pages[number - first]);
        }
        give(work, own.samples);
    }
    Display display = {.photometric = -1};
    for (int number = first; number < stop; number++) {
        Bytes tags = container->parts[container->firsts[number]].sections[TAGS];
        if (number == first ||
            tags.data != container->parts[container->firsts[number - 1]].sections[TAGS].data)
            display = display_of(work, tags);
        show(work, &image->pages[number - first], &display);
    }
    describe(work, file, &container->parts[container->firsts[first]], image);
}
