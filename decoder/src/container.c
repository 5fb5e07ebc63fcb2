/* Parses a file's header, sections, parts and index of tiles: "The container" in docs/format.md.
 *
 * - The checksum covers the hash of the prior as well as the file, so it cannot be tested until a
 *   prior has been found. The caller tests it, before it calls `read_container`.
 * - Further bands and pages are parts nested within sections. They are parsed twice: once to count
 *   them, and once to store them.
 * - A build for the fuzzer skips the checksums, which random inputs would never pass. */
#include "container.h"

#include "bytes.h"

#define MAGIC "\xB1\x9E"
#define MAGIC_BYTES 2

/* Every file starts with the magic, a byte of flags and the prior's id. */
#define FLAGS_OFFSET 2
#define PRIOR_ID_OFFSET 3
#define PREAMBLE_BYTES 5
#define CHECKSUM_BYTES 4

/* The fields of the byte of flags. The version is its top three bits. */
#define FLAG_COLOUR_MASK 3
#define FLAG_SRGB 4
#define FLAG_LEADING_SECTIONS 8
#define FLAG_TRAILING_SECTIONS 16
#define VERSION_SHIFT 5

#define NEWEST_VERSION 4
#define FIRST_VERSION_WITH_JPEG 4 /* The packings after that one came with it. */
#define FIRST_VERSION_WITH_TILES 3
#define FIRST_VERSION_WITH_TRAILING_SECTIONS 2

/* Below its version, a file of tiles has exactly these flags: a colour that no picture has. */
#define TILED_FILE_FLAGS 3

/* A curve section holds this one byte. Any other content is reserved. */
#define SRGB_CURVE 1

/* This is added to the type of the last section in a list. */
#define LAST_SECTION 0x80

/* The varint of a head's or a section's length takes at most this many bytes. */
#define MAX_LENGTH_BYTES 5

#define MAX_SIDE 65535
#define MAX_VOLUMES (1 << 20)
#define MAX_LOSSY_TILES 4096
#define PITCH_MULTIPLE 64

/* A type's code is its kind, plus 4 times the log2 of its bytes, plus this if it was big-endian. A
 * form adds another flag if a viewer would change its values. */
#define TYPE_BIG_ENDIAN 16
#define TYPE_CODE_COUNT 32
#define FORM_IS_TIFF 32
#define FORM_NEEDS_DISPLAY 64
#define MAX_FORM_CODE 127

#define IMPOSSIBLE_INDEX "its index of tiles is impossible"
#define MISFIT_TILES "its tiles do not fit its picture"

/* Fails because the file uses a value that this release does not know. */
_Noreturn void fail_newer(Work *work) {
    fail(work, BAYESINR_UNSUPPORTED,
         "it is from a newer release, or is damaged; upgrade this decoder");
}

/* Returns whether this is a file of tiles, whose head is followed by its tiles. */
static bool is_tiled(Bytes file) {
    if (file.size <= PREAMBLE_BYTES) return false;
    int version = file.data[FLAGS_OFFSET] >> VERSION_SHIFT;
    int other_flags = file.data[FLAGS_OFFSET] % (1 << VERSION_SHIFT);
    return other_flags == TILED_FILE_FLAGS && version >= FIRST_VERSION_WITH_TILES &&
           version <= NEWEST_VERSION;
}

/* Returns the file's bytes up to and with its checksum, or as many of them as there are. It never
 * fails, so that it can be used on any bytes that are offered as a reference. */
Bytes file_head(Bytes file) {
    if (!is_tiled(file)) return file;
    uint64_t body_bytes = 0;
    size_t offset = PREAMBLE_BYTES;
    for (int n = 0; n < MAX_LENGTH_BYTES && offset < file.size; n++) {
        uint8_t byte = file.data[offset];
        offset++;
        body_bytes |= (uint64_t)(byte & ~VARINT_CONTINUES) << (VARINT_BITS * n);
        if (!(byte & VARINT_CONTINUES)) break;
    }
    uint64_t head_bytes = offset + body_bytes + CHECKSUM_BYTES;
    return (Bytes){file.data, head_bytes < file.size ? (size_t)head_bytes : file.size};
}

/* Returns whether the head ends with the CRC-32 of the prior's hash and of its own other bytes. */
bool checksum_matches(Bytes head, const uint8_t prior_hash[HASH_BYTES]) {
    if (head.size < PREAMBLE_BYTES + CHECKSUM_BYTES) return false;
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    /* A last byte of 0xFF lets the fuzzer reach the code for cut files too. */
    return prior_hash && head.data[head.size - 1] != 0xFF;
#else
    Bytes covered = {head.data, head.size - CHECKSUM_BYTES};
    uint32_t checksum = crc32_of(0, (Bytes){prior_hash, HASH_BYTES});
    checksum = crc32_of(checksum, covered);
    return checksum == little_endian(covered.data + covered.size, CHECKSUM_BYTES);
#endif
}

/* Computes the id by which other files refer to this one: its checksum, and then the start of the
 * SHA-256 of its head. */
void bayesinr_file_id(Bytes file, uint8_t id[BAYESINR_FILE_ID_BYTES]) {
    Bytes head = file_head(file);
    uint8_t hash[HASH_BYTES];
    sha256_of(head, hash);
    memset(id, 0, CHECKSUM_BYTES);
    if (head.size >= CHECKSUM_BYTES) {
        memcpy(id, head.data + head.size - CHECKSUM_BYTES, CHECKSUM_BYTES);
    }
    memcpy(id + CHECKSUM_BYTES, hash, BAYESINR_FILE_ID_BYTES - CHECKSUM_BYTES);
}

/* Checks the file's magic and version, and returns the id of its prior. */
const uint8_t *read_prior_id(Work *work, Bytes file) {
    if (!starts_with(file, MAGIC, MAGIC_BYTES)) {
        fail(work, BAYESINR_DAMAGED, file.size ? "not a bayesinr file" : "the file is empty");
    }
    const uint8_t *preamble = read_bytes(work, &file, PREAMBLE_BYTES).data;
    int version = preamble[FLAGS_OFFSET] >> VERSION_SHIFT;
    if (version > NEWEST_VERSION) fail_newer(work);
    if (version == 0) fail_damaged(work, "its format version is 0");
    return preamble + PRIOR_ID_OFFSET;
}

/* Returns whether the rest of a cut file holds the whole of the next section. */
static bool holds_whole_section(Work *work, Bytes input) {
    if (input.size < 1 + MAX_LENGTH_BYTES) return false;
    read_byte(work, &input);
    int64_t length = read_varint(work, &input);
    return (uint64_t)length <= input.size;
}

/* Reads one list of sections into a part. If the part is cut, the list ends where the file does. */
static void read_sections(Work *work, Bytes *input, Part *part) {
    int previous_type = 0;
    bool is_last = false;
    while (!is_last) {
        if (part->is_cut && !holds_whole_section(work, *input)) return;
        int byte = read_byte(work, input);
        int type = byte & ~LAST_SECTION;
        is_last = byte & LAST_SECTION;
        if (type >= SECTION_COUNT) fail_newer(work);
        if (type <= previous_type || has_section(part, type)) {
            fail_damaged(work, "its sections are out of order");
        }
        Bytes content = read_framed(work, input);
        if (type == SECTION_CURVE && (content.size != 1 || content.data[0] != SRGB_CURVE)) {
            fail_newer(work);
        }
        part->sections[type] = content;
        previous_type = type;
    }
}

/* Fails because a file has more pixels than the caller allows. */
void fail_over_pixel_limit(Work *work, uint64_t max_pixels) {
    fail(work, BAYESINR_LIMIT,
         "it is over the limit of %llu pixels; raise that if you trust the file",
         (unsigned long long)max_pixels);
}

/* Fails if some parts have more pixels in all than the caller allows. */
static void check_pixel_limit(Work *work, const Container *container, uint64_t max_pixels) {
    uint64_t pixels = 0;
    for (int n = 0; n < container->part_count; n++) {
        pixels += (uint64_t)container->parts[n].height * (uint64_t)container->parts[n].width;
    }
    if (pixels > max_pixels) fail_over_pixel_limit(work, max_pixels);
}

/* Reads the fields of a part that come before its payload: its size and any leading sections. */
static Part read_part_header(Work *work, int flags, Bytes *input) {
    int colour = flags & FLAG_COLOUR_MASK;
    int version = flags >> VERSION_SHIFT;
    if (colour > COLOUR_NEUTRAL) fail_newer(work);
    if ((flags & FLAG_TRAILING_SECTIONS) && version < FIRST_VERSION_WITH_TRAILING_SECTIONS) {
        fail_newer(work);
    }
    Part part = {.colour = colour, .is_srgb = flags & FLAG_SRGB};
    part.width = 1 + read_varint_up_to(work, input, MAX_SIDE - 1);
    part.height = 1 + read_varint_up_to(work, input, MAX_SIDE - 1);
    part.tiling = (Tiling){
        .row_pitch = part.height, .column_pitch = part.width, .tiles_down = 1, .tiles_across = 1};
    if (flags & FLAG_LEADING_SECTIONS) read_sections(work, input, &part);
    return part;
}

/* Parses a whole part from the bytes that follow its flags. */
static Part read_part(Work *work, int flags, Bytes body) {
    Part part = read_part_header(work, flags, &body);
    if (!(flags & FLAG_TRAILING_SECTIONS)) {
        part.payload = body;
        return part;
    }
    part.payload = read_framed(work, &body);
    read_sections(work, &body, &part);
    if (body.size) fail_damaged(work, "it has bytes left over");
    return part;
}

/* Adds a part to the container, and then the further bands and pages that are nested in it. If the
 * container has no array of parts yet, they are only counted.
 *
 * `enclosing` is the section that held this part, or SECTION_COUNT for the file's first. A part may
 * only nest others in a lower section than that: a page may hold bands, and a band nothing. */
static void add_parts(Work *work, Container *container, int flags, Bytes body, Section enclosing,
                      int band) {
    Part part = read_part(work, flags, body);
    if (container->part_count == MAX_PARTS) {
        fail(work, BAYESINR_LIMIT, "it has more than %d bands and pages", MAX_PARTS);
    }
    if (band == 0) container->page_count++;
    part.page = container->page_count - 1;
    part.band = band;
    if (container->parts) container->parts[container->part_count] = part;
    container->part_count++;

    for (Section section = SECTION_BANDS; section <= SECTION_PAGES; section++) {
        Bytes nested_parts = part.sections[section];
        while (nested_parts.size) {
            if (section >= enclosing) {
                fail_damaged(work, "its bands and pages lie within each other");
            }
            Bytes nested = read_framed(work, &nested_parts);
            int nested_flags = read_byte(work, &nested);
            band = section == SECTION_BANDS ? band + 1 : 0;
            add_parts(work, container, nested_flags, nested, section, band);
        }
    }
}

/* Returns whether a range section is two 16-bit numbers, with the lower first. */
static bool is_valid_range(Bytes range) {
    return range.size == 4 && little_endian(range.data, 2) <= little_endian(range.data + 2, 2);
}

/* Fails if a part's sections are impossible, or if it is a band that does not fit its page. */
static void check_part(Work *work, const Container *container, const Part *part) {
    if (has_section(part, SECTION_SOURCE) && container->part_count > 1) {
        fail_damaged(work, "it holds a source file beside other sections");
    }
    bool is_deep = has_section(part, SECTION_RANGE);
    if (is_deep && !is_valid_range(part->sections[SECTION_RANGE])) {
        fail_damaged(work, "its 16-bit range is impossible");
    }
    if (part->band == 0) return;
    const Part *colours = part - part->band;
    if (part->height != colours->height || part->width != colours->width ||
        is_deep != has_section(colours, SECTION_RANGE) || part->colour != COLOUR_GREY) {
        fail_damaged(work, "one of its bands does not fit the picture");
    }
}

/* Replaces a page's empty sections with those of the page before, for which they stand. */
static void inherit_sections(Part *page, const Part *previous_page) {
    static const Section inherited[] = {SECTION_ICC_PROFILE, SECTION_METADATA, SECTION_TAGS};
    for (size_t n = 0; n < sizeof inherited / sizeof *inherited; n++) {
        Section section = inherited[n];
        if (has_section(page, section) && page->sections[section].size == 0) {
            page->sections[section] = previous_page->sections[section];
        }
    }
}

/* Checks every part, and records where each page starts. */
static void group_into_pages(Work *work, Container *container) {
    container->first_parts = ALLOCATE(int, container->page_count + 1);
    container->first_parts[container->page_count] = container->part_count;
    for (int n = 0; n < container->part_count; n++) {
        Part *part = &container->parts[n];
        check_part(work, container, part);
        if (part->band > 0) continue;
        container->first_parts[part->page] = n;
        if (part->page > 0) inherit_sections(part, first_part_of_page(container, part->page - 1));
    }
}

/* Parses the index of a file of tiles. `data` is what follows the file's head. */
static TileIndex read_tile_index(Work *work, Bytes fields, Bytes data) {
    TileIndex index = {.data = data};

    /* Each count is limited by the bytes that are left, so a short file cannot claim much memory.
     */
    int max_volumes = (int)min64((int64_t)fields.size / AXIS_COUNT, MAX_VOLUMES);
    index.volume_count = read_varint_up_to(work, &fields, max_volumes);
    index.tile_shapes = allocate(work, (uint64_t)index.volume_count, sizeof *index.tile_shapes);
    for (int64_t volume = 0; volume < index.volume_count; volume++) {
        for (int axis = 0; axis < AXIS_COUNT; axis++) {
            index.tile_shapes[volume][axis] = read_varint(work, &fields);
            if (index.tile_shapes[volume][axis] == 0) fail_damaged(work, IMPOSSIBLE_INDEX);
        }
    }

    int max_entries = (int)min64((int64_t)fields.size / (1 + CHECKSUM_BYTES), INT32_MAX);
    index.entry_count = read_varint_up_to(work, &fields, max_entries);
    index.offsets = ALLOCATE(uint64_t, index.entry_count + 1);
    for (int64_t entry = 0; entry < index.entry_count; entry++) {
        int length = read_varint_up_to(work, &fields, INT32_MAX);
        index.offsets[entry + 1] = index.offsets[entry] + (uint64_t)length;
    }
    index.checksums = read_bytes(work, &fields, CHECKSUM_BYTES * (uint64_t)index.entry_count);
    if (fields.size) fail_damaged(work, IMPOSSIBLE_INDEX);
    return index;
}

/* Returns the bytes of an entry in the index, or NULL data if they are cut or fail their CRC. */
Bytes intact_tile(const TileIndex *index, int64_t entry) {
    uint64_t start = index->offsets[entry];
    uint64_t stop = index->offsets[entry + 1];
    if (stop > index->data.size) return (Bytes){0};
    Bytes tile = {index->data.data + start, (size_t)(stop - start)};
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    const uint8_t *checksum = index->checksums.data + CHECKSUM_BYTES * entry;
    if (crc32_of(0, tile) != little_endian(checksum, CHECKSUM_BYTES)) return (Bytes){0};
#endif
    return tile;
}

/* Returns how many lossy tiles lie along a side. None starts within the last overlap. */
static int count_tiles_along(int side, int pitch) {
    return (int)ceil_div(max64(side - TILE_OVERLAP, 1), pitch);
}

/* Returns a lossy part's tiling, from its four numbers in the index. */
static Tiling lossy_tiling(Work *work, const Part *part, const int64_t numbers[AXIS_COUNT]) {
    int64_t layers = numbers[0];
    int64_t row_pitch = numbers[1];
    int64_t column_pitch = numbers[2];
    if (layers > MAX_TILE_LAYERS || row_pitch % PITCH_MULTIPLE || column_pitch % PITCH_MULTIPLE ||
        numbers[3] != 1) {
        fail_damaged(work, MISFIT_TILES);
    }
    Tiling tiling = {.layers = (int)layers,
                     .row_pitch = (int)min64(row_pitch, MAX_SIDE + 1),
                     .column_pitch = (int)min64(column_pitch, MAX_SIDE + 1)};
    tiling.tiles_down = count_tiles_along(part->height, tiling.row_pitch);
    tiling.tiles_across = count_tiles_along(part->width, tiling.column_pitch);
    if (tiling.tiles_down * tiling.tiles_across > MAX_LOSSY_TILES) {
        fail_damaged(work, "it has too many tiles");
    }
    return tiling;
}

/* Gives each part that has no payload the next volume of the index as its lossy tiles. The parts
 * must use the index up exactly. */
static void assign_lossy_tiles(Work *work, Container *container) {
    const TileIndex *index = &container->index;
    int64_t volume = 0;
    int64_t entry = 0;
    for (int n = 0; n < container->part_count; n++) {
        Part *part = &container->parts[n];
        if (part->payload.size) continue;
        if (volume == index->volume_count || has_section(part, SECTION_EXACT)) {
            fail_damaged(work, MISFIT_TILES);
        }
        part->tiling = lossy_tiling(work, part, index->tile_shapes[volume]);
        part->tiling.first_entry = entry;
        volume++;
        entry += part->tiling.layers * part->tiling.tiles_down * part->tiling.tiles_across;
    }
    if (volume == 0 || volume != index->volume_count || entry != index->entry_count) {
        fail_damaged(work, MISFIT_TILES);
    }
}

/* Returns whether every part leaves its samples to exact tiles, in a file that has an index. */
static bool all_parts_use_exact_tiles(const Container *container) {
    for (int n = 0; n < container->part_count; n++) {
        const Part *part = &container->parts[n];
        bool is_exact_without_payload = has_section(part, SECTION_EXACT) && part->payload.size == 0;
        if (!is_exact_without_payload && !has_section(part, SECTION_SOURCE)) return false;
    }
    return true;
}

/* Parses a file whose checksum is right, and checks its pixels against the limit. */
Container read_container(Work *work, Bytes file, uint64_t max_pixels) {
    Bytes head = file_head(file);
    Bytes body = {head.data + PREAMBLE_BYTES, head.size - PREAMBLE_BYTES - CHECKSUM_BYTES};
    Container container = {.has_index = is_tiled(file)};
    int flags = file.data[FLAGS_OFFSET];
    if (container.has_index) {
        body = read_framed(work, &body);
        Bytes index_fields = read_framed(work, &body);
        Bytes tiles = {file.data + head.size, file.size - head.size};
        container.index = read_tile_index(work, index_fields, tiles);
        flags = read_byte(work, &body);
    }

    Container counts = {0};
    add_parts(work, &counts, flags, body, SECTION_COUNT, 0);
    container.parts = ALLOCATE(Part, counts.part_count);
    add_parts(work, &container, flags, body, SECTION_COUNT, 0);
    group_into_pages(work, &container);
    int version = file.data[FLAGS_OFFSET] >> VERSION_SHIFT;
    if (packing_of(&container) >= PACKING_JPEG && version < FIRST_VERSION_WITH_JPEG) {
        fail_damaged(work, "its packing is newer than its format version");
    }

    /* Exact tiles are checked against the limit later, since only those that are asked for count.
     */
    container.has_exact_tiles = container.has_index && all_parts_use_exact_tiles(&container);
    if (!container.has_exact_tiles) {
        check_pixel_limit(work, &container, max_pixels);
        if (container.has_index) assign_lossy_tiles(work, &container);
    }
    return container;
}

/* Parses the start of a file as one part, with as much of its payload and as many of its trailing
 * sections as have arrived. */
Container read_cut_container(Work *work, Bytes file, uint64_t max_pixels) {
    if (is_tiled(file)) {
        fail(work, BAYESINR_DAMAGED,
             "too little of it has arrived to draw, or its index of tiles is damaged");
    }
    int flags = read_bytes(work, &file, PREAMBLE_BYTES).data[FLAGS_OFFSET];
    Part *part = ALLOCATE(Part, 1);
    Container container = {.part_count = 1, .page_count = 1, .parts = part};
    *part = read_part_header(work, flags, &file);
    check_pixel_limit(work, &container, max_pixels);
    part->is_cut = true;
    if (flags & FLAG_TRAILING_SECTIONS) {
        int64_t length = read_varint(work, &file);
        part->payload = read_bytes(work, &file, (uint64_t)min64(length, (int64_t)file.size));
        read_sections(work, &file, part);
    } else {
        part->payload = file;
    }
    group_into_pages(work, &container);
    return container;
}

/* Returns the type that a code stands for, whatever its byte order was. */
Type sample_type(Work *work, int64_t code) {
    static const char kinds[] = "uifb";
    Type type = {.kind = kinds[code % 4], .bytes = 1 << (code / 4 % 4)};
    bool is_one_byte_float = type.kind == 'f' && type.bytes == 1;
    bool is_wide_boolean = type.kind == 'b' && type.bytes > 1;
    if (code >= TYPE_CODE_COUNT || is_one_byte_float || is_wide_boolean) {
        fail_damaged(work, "its samples' type is impossible");
    }
    return type;
}

/* Returns whether a byte is an ASCII letter, whatever the locale. */
static bool is_letter(uint8_t byte) {
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

/* Parses a form section: an array's type, each axis's length and role, and any axes' names. */
Form read_form(Work *work, Bytes section) {
    static const char role_letters[] = "dhwc";
    int code = read_varint_up_to(work, &section, MAX_FORM_CODE);
    Form form = {.volume.sides = {1, 1, 1, 1}, .is_shown = !(code & FORM_NEEDS_DISPLAY)};
    form.volume.type = sample_type(work, code % TYPE_CODE_COUNT);
    form.is_tiff = code & FORM_IS_TIFF;
    form.axes.is_big_endian = code & TYPE_BIG_ENDIAN;
    form.axes.axes = read_varint_up_to(work, &section, BAYESINR_MOST_AXES);

    int64_t total = 1;
    for (int axis = 0; axis < form.axes.axes; axis++) {
        int64_t number = read_varint(work, &section);
        int64_t length = number / AXIS_COUNT;
        int64_t role = number % AXIS_COUNT;
        bool overflows = __builtin_mul_overflow(total, max64(length, 1), &total);
        if (overflows || total >= MAX_VOLUME_SAMPLES) {
            fail(work, BAYESINR_LIMIT, "its array is too large");
        }
        form.axes.shape[axis] = (uint64_t)length;
        form.axes.roles[axis] = role_letters[role];
        form.volume.sides[role] *= length;
    }

    if (section.size == (size_t)form.axes.axes) {
        for (size_t axis = 0; axis < section.size; axis++) {
            form.axes.names[axis] = is_letter(section.data[axis]) ? (char)section.data[axis] : '?';
        }
    }
    return form;
}
