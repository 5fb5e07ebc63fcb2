#include "container.h"

#include "bytes.h"

#define VERSION 4
#define FIRST_TILED_VERSION 3
#define TILED 3 /* In the colour's place among the flags. */
#define SRGB_CURVE 1
#define START_BYTES 5 /* The magic, the flags and the prior's id. */
#define CHECKSUM_BYTES 4
#define MOST_SIDE 65535
#define MOST_LOSSY_TILES 4096

enum { SRGB = 4, LEADING = 8, TRAILING = 16 };

static bool is_tiled(Bytes file) {
    if (file.size <= START_BYTES) return false;
    int version = file.data[2] >> 5;
    return file.data[2] % 32 == TILED && version >= FIRST_TILED_VERSION && version <= VERSION;
}

Bytes head_of(Bytes file) {
    uint64_t length = 0, at = START_BYTES;
    if (!is_tiled(file)) return file;
    for (int shift = 0; at < file.size && shift < 35; shift += 7) {
        length |= (uint64_t)(file.data[at] & 127) << shift;
        if (file.data[at++] < 128) break;
    }
    length += at + CHECKSUM_BYTES;
    return (Bytes){file.data, length < file.size ? (size_t)length : file.size};
}

bool is_intact(Bytes head, const uint8_t prior_hash[HASH_BYTES]) {
    if (head.size < START_BYTES + CHECKSUM_BYTES) return false;
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    return prior_hash && head.data[head.size - 1] != 0xFF; /* A fuzzer would get no further. */
#else
    head.size -= CHECKSUM_BYTES;
    return crc32_of(crc32_of(0, (Bytes){prior_hash, HASH_BYTES}), head) ==
           little(head.data + head.size, CHECKSUM_BYTES);
#endif
}

void bayesinr_file_id(Bytes file, uint8_t id[BAYESINR_FILE_ID_BYTES]) {
    Bytes head = head_of(file);
    uint8_t hash[HASH_BYTES];
    sha256_of(head, hash);
    memset(id, 0, CHECKSUM_BYTES);
    if (head.size >= CHECKSUM_BYTES)
        memcpy(id, head.data + head.size - CHECKSUM_BYTES, CHECKSUM_BYTES);
    memcpy(id + CHECKSUM_BYTES, hash, BAYESINR_FILE_ID_BYTES - CHECKSUM_BYTES);
}

_Noreturn static void newer(Work *work) {
    fail(work, BAYESINR_UNSUPPORTED,
         "it is from a newer release, or is damaged; upgrade this decoder");
}

const uint8_t *prior_id_of(Work *work, Bytes file) {
    if (!starts_with(file, "\xB1\x9E", 2))
        fail(work, BAYESINR_DAMAGED, file.size ? "not a bayesinr file" : "the file is empty");
    const uint8_t *start = bytes_of(work, &file, START_BYTES).data;
    if (start[2] >> 5 > VERSION) newer(work);
    if (!(start[2] >> 5)) damaged(work, "its format version is 0");
    return start + 3;
}

/* Those of a file that `is_cut` end where it does. */
static void read_sections(Work *work, Bytes *from, Part *part) {
    for (int before = 0, byte = 0; byte < 128; before = byte % 128) {
        Bytes ahead = *from;
        if (part->is_cut && (ahead.size < 6 || (bytes_of(work, &ahead, 1),
                                                (uint64_t)varint_of(work, &ahead) > ahead.size)))
            return;
        int kind = (byte = byte_of(work, from)) % 128;
        if (kind >= SECTIONS) newer(work);
        if (kind <= before || has(part, kind)) damaged(work, "its sections are out of order");
        part->sections[kind] = framed_of(work, from);
        Bytes content = part->sections[kind];
        if (kind == CURVE && (content.size != 1 || content.data[0] != SRGB_CURVE)) newer(work);
    }
}

static void check_pixels(Work *work, uint64_t pixels, uint64_t max_pixels) {
    if (pixels > max_pixels)
        fail(work, BAYESINR_LIMIT,
             "it is over the limit of %llu pixels; raise that if you trust the file",
             (unsigned long long)max_pixels);
}

static Part opening_of(Work *work, int flags, Bytes *from) {
    if (flags % 4 > NEUTRAL || (flags & TRAILING && flags >> 5 < 2)) newer(work);
    Part part = {.colour = flags % 4, .is_srgb = flags & SRGB};
    part.width = 1 + varint_up_to(work, from, MOST_SIDE - 1);
    part.height = 1 + varint_up_to(work, from, MOST_SIDE - 1);
    part.tiling = (Tiling){.pitches = {part.height, part.width}, .counts = {1, 1}};
    if (flags & LEADING) read_sections(work, from, &part);
    return part;
}

/* A part holds only parts of a lower section than the one that it is `inside`. With no room for
 * them in the container, they are only counted. */
static void read_part(Work *work, Container *container, int flags, Bytes body, int inside,
                      int band) {
    Part part = opening_of(work, flags, &body);
    part.payload = flags & TRAILING ? framed_of(work, &body) : bytes_of(work, &body, body.size);
    if (flags & TRAILING) read_sections(work, &body, &part);
    if (body.size) damaged(work, "it has bytes left over");
    if (container->count == MOST_PARTS)
        fail(work, BAYESINR_LIMIT, "it has more than %d bands and pages", MOST_PARTS);
    container->page_count += !band;
    part.page = container->page_count - 1, part.band = band;
    if (container->parts) container->parts[container->count] = part;
    container->count++;
    for (int kind = BANDS; kind <= PAGES; kind++)
        for (Bytes others = part.sections[kind]; others.size;) {
            if (kind >= inside) damaged(work, "its bands and pages lie within each other");
            Bytes own = framed_of(work, &others);
            int own_flags = byte_of(work, &own);
            read_part(work, container, own_flags, own, kind, kind == BANDS ? ++band : 0);
        }
}

static void check_parts(Work *work, Container *container) {
    container->firsts = TAKE(int, container->page_count + 1);
    container->firsts[container->page_count] = container->count;
    for (int n = 0; n < container->count; n++) {
        Part *part = &container->parts[n], *page = part - part->band;
        if (has(part, SOURCE) && container->count > 1)
            damaged(work, "it holds a source file beside other sections");
        if (has(part, RANGE) &&
            (part->sections[RANGE].size != 4 ||
             little(part->sections[RANGE].data, 2) > little(part->sections[RANGE].data + 2, 2)))
            damaged(work, "its 16-bit range is impossible");
        if (part->height != page->height || part->width != page->width ||
            has(part, RANGE) != has(page, RANGE) || (part->band && part->colour != GREY))
            damaged(work, "one of its bands does not fit the picture");
        if (part->band) continue;
        container->firsts[part->page] = n;
        if (n && has(part, TAGS) && !part->sections[TAGS].size)
            part->sections[TAGS] =
                container->parts[container->firsts[part->page - 1]].sections[TAGS];
        if (n && has(part, ICC_PROFILE) && !part->sections[ICC_PROFILE].size)
            part->sections[ICC_PROFILE] =
                container->parts[container->firsts[part->page - 1]].sections[ICC_PROFILE];
    }
}

static Index index_of(Work *work, Bytes fields, Bytes data) {
    Index index = {
        .volumes = varint_up_to(work, &fields, (int)least((int64_t)fields.size / 4, 1 << 20)),
        .data = data};
    index.shapes = take(work, (uint64_t)index.volumes, sizeof *index.shapes);
    for (int64_t n = 0; n < 4 * index.volumes; n++)
        if (!(index.shapes[n / 4][n % 4] = varint_of(work, &fields)))
            damaged(work, "its index of tiles is impossible");
    index.count = varint_up_to(work, &fields, (int)least((int64_t)fields.size / 5, INT32_MAX));
    index.starts = TAKE(uint64_t, index.count + 1);
    for (int64_t n = 0; n < index.count; n++)
        index.starts[n + 1] = index.starts[n] + (uint64_t)varint_up_to(work, &fields, INT32_MAX);
    index.checksums = bytes_of(work, &fields, 4 * (uint64_t)index.count);
    if (fields.size) damaged(work, "its index of tiles is impossible");
    return index;
}

Bytes intact_tile(const Index *index, int64_t number) {
    if (index->starts[number + 1] > index->data.size) return (Bytes){0};
    Bytes tile = {index->data.data + index->starts[number],
                  (size_t)(index->starts[number + 1] - index->starts[number])};
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    if (crc32_of(0, tile) != little(index->checksums.data + 4 * number, 4)) return (Bytes){0};
#endif
    return tile;
}

static void share_out_tiles(Work *work, Container *container) {
    const Index *index = &container->index;
    int64_t volume = 0, first = 0;
    for (Part *part = container->parts; part < container->parts + container->count; part++) {
        if (part->payload.size) continue;
        const int64_t *shape = volume < index->volumes ? index->shapes[volume++] : NULL;
        if (!shape || has(part, EXACT_SAMPLES) || shape[0] > 6 || shape[1] % 64 || shape[2] % 64 ||
            shape[3] != 1)
            damaged(work, "its tiles do not fit its picture");
        Tiling *tiling = &part->tiling;
        *tiling = (Tiling){.layers = (int)shape[0], .first = first};
        for (int axis = 0; axis < 2; axis++) {
            tiling->pitches[axis] = (int)least(shape[1 + axis], 65536);
            tiling->counts[axis] = (int)parts_of(
                most((axis ? part->width : part->height) - OVERLAP, 1), tiling->pitches[axis]);
        }
        if (tiling->counts[0] * tiling->counts[1] > MOST_LOSSY_TILES)
            damaged(work, "it has too many tiles");
        first += tiling->layers * tiling->counts[0] * tiling->counts[1];
    }
    if (!volume || volume != index->volumes || first != index->count)
        damaged(work, "its tiles do not fit its picture");
}

Container container_of(Work *work, Bytes file, uint64_t max_pixels) {
    Bytes head = head_of(file),
          body = {head.data + START_BYTES, head.size - START_BYTES - CHECKSUM_BYTES};
    Container container = {.has_index = is_tiled(file)}, counted = {0};
    int flags = file.data[2];
    if (container.has_index) {
        body = framed_of(work, &body);
        container.index = index_of(work, framed_of(work, &body),
                                   (Bytes){file.data + head.size, file.size - head.size});
        flags = byte_of(work, &body);
    }
    read_part(work, &counted, flags, body, PAGES + 1, 0);
    container.parts = TAKE(Part, counted.count);
    read_part(work, &container, flags, body, PAGES + 1, 0);
    check_parts(work, &container);
    uint64_t pixels = 0;
    container.has_exact_tiles = container.has_index;
    for (const Part *part = container.parts; part < container.parts + container.count; part++) {
        pixels += (uint64_t)part->height * (uint64_t)part->width;
        container.has_exact_tiles &=
            has(part, SOURCE) || (has(part, EXACT_SAMPLES) && !part->payload.size);
    }
    /* Exact tiles count only if they are asked for. */
    if (!container.has_exact_tiles) check_pixels(work, pixels, max_pixels);
    if (container.has_index && !container.has_exact_tiles) share_out_tiles(work, &container);
    return container;
}

Container start_of(Work *work, Bytes file, uint64_t max_pixels) {
    if (is_tiled(file))
        fail(work, BAYESINR_DAMAGED,
             "too little of it has arrived to draw, or its index of tiles is damaged");
    int flags = bytes_of(work, &file, START_BYTES).data[2];
    Container container = {.count = 1, .page_count = 1, .parts = TAKE(Part, 1)};
    Part *part = container.parts;
    *part = opening_of(work, flags, &file);
    check_pixels(work, (uint64_t)part->height * (uint64_t)part->width, max_pixels);
    uint64_t length = flags & TRAILING ? (uint64_t)varint_of(work, &file) : file.size;
    part->is_cut = true,
    part->payload = bytes_of(work, &file, length < file.size ? length : file.size);
    if (flags & TRAILING) read_sections(work, &file, part);
    check_parts(work, &container);
    return container;
}

Type type_of(Work *work, int64_t code) {
    Type type = {"uifb"[code % 4], 1 << (code / 4 % 4)};
    if (code > 31 || (type.kind == 'f' && type.bytes == 1) || (type.kind == 'b' && type.bytes > 1))
        damaged(work, "its samples' type is impossible");
    return type;
}

Form form_of(Work *work, Bytes section) {
    int head = varint_up_to(work, &section, 127);
    Form form = {.volume = {{1, 1, 1, 1}, type_of(work, head % 32), NULL}, .is_shown = head < 64};
    form.axes.is_big_endian = head & 16,
    form.axes.axes = varint_up_to(work, &section, BAYESINR_MOST_AXES);
    for (int64_t n = 0, total = 1; n < form.axes.axes; n++) {
        int64_t number = varint_of(work, &section), *side = &form.volume.sides[number % 4];
        form.axes.shape[n] = (uint64_t)number / 4, form.axes.roles[n] = "dhwc"[number % 4];
        if (__builtin_mul_overflow(total, most(number / 4, 1), &total) || total >> 56)
            fail(work, BAYESINR_LIMIT, "its array is too large");
        *side *= number / 4;
    }
    for (size_t n = 0; section.size == (size_t)form.axes.axes && n < section.size; n++)
        form.axes.names[n] = (section.data[n] | 32) >= 'a' && (section.data[n] | 32) <= 'z'
                                 ? (char)section.data[n]
                                 : '?';
    return form;
}
