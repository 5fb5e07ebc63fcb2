/* Reads the segments of one JPEG picture whose scans have been cut out: "A frame's headers" in
 * docs/format-jpeg.md. `read_frame_headers`, at the end, is the way in.
 *
 * - A table may be replaced between scans, so each scan gets its own copy of its codes.
 * - A Huffman table's codes are only checked when a scan uses them. */
#include "bytes.h"
#include "source_jpeg.h"

/* The codes of the markers that matter here. */
enum {
    MARKER_STUFFING = 0x00,
    MARKER_TEMPORARY = 0x01,
    MARKER_BASELINE_FRAME = 0xC0,
    MARKER_PROGRESSIVE_FRAME = 0xC2,
    MARKER_HUFFMAN_TABLES = 0xC4,
    MARKER_START = 0xD8,
    MARKER_END = 0xD9,
    MARKER_SCAN = 0xDA,
    MARKER_QUANTISATION_TABLES = 0xDB,
    MARKER_RESTART_INTERVAL = 0xDD,
};

/* The classes of Huffman table. */
enum { CLASS_DC, CLASS_AC, CLASS_COUNT };

#define TABLE_NUMBERS 4
#define MAX_CODE_BITS 16
#define MAX_SAMPLING 4
#define MAX_SHIFT 13

/* The two halves of a byte. */
typedef struct {
    int high;
    int low;
} Nibbles;

/* What the segments so far have defined. A table that has not been defined has NULL data. */
typedef struct {
    Bytes huffman_tables[CLASS_COUNT][TABLE_NUMBERS]; /* Each is its counts and its symbols. */
    Bytes quantisation_tables[TABLE_NUMBERS];
    int restart_interval;
    bool is_progressive;
    int most_vertical_sampling;
    int most_horizontal_sampling;
    int component_ids[MAX_COMPONENTS];
    int table_numbers[MAX_COMPONENTS]; /* Each component has this quantisation table. */
} Definitions;

/* Fails unless something that the format demands is so. */
static void require(Work *work, bool is_so) {
    if (!is_so) fail_damaged(work, "its JPEG's headers are impossible");
}

/* Reads a byte as two nibbles. */
static Nibbles read_nibbles(Work *work, Bytes *input) {
    int byte = read_byte(work, input);
    return (Nibbles){.high = byte / 16, .low = byte % 16};
}

/* Reads a number of two bytes, the high one first. */
static int read_two_bytes(Work *work, Bytes *input) {
    return (int)big_endian(read_bytes(work, input, 2).data, 2);
}

/* Returns whether a byte that follows MARKER_PREFIX is a marker at which to stop. */
static bool is_marker(int code) {
    bool is_restart =
        code >= FIRST_RESTART_MARKER && code < FIRST_RESTART_MARKER + RESTART_MARKER_COUNT;
    return code > MARKER_TEMPORARY && code != MARKER_PREFIX && !is_restart;
}

/* Reads up to and with the next marker, and returns its code. */
static int read_marker(Work *work, Bytes *input) {
    int previous = 0;
    while (true) {
        int byte = read_byte(work, input);
        if (previous == MARKER_PREFIX && is_marker(byte)) return byte;
        previous = byte;
    }
}

/* Records the Huffman tables in a segment's content. */
static void define_huffman_tables(Work *work, Bytes content, Definitions *definitions) {
    while (content.size) {
        Nibbles name = read_nibbles(work, &content);
        require(work, name.high < CLASS_COUNT && name.low < TABLE_NUMBERS);
        Bytes table = read_bytes(work, &content, MAX_CODE_BITS);
        size_t symbol_count = 0;
        for (int n = 0; n < MAX_CODE_BITS; n++) {
            symbol_count += table.data[n];
        }
        require(work, symbol_count <= HUFFMAN_SYMBOLS);
        table.size += read_bytes(work, &content, symbol_count).size;
        definitions->huffman_tables[name.high][name.low] = table;
    }
}

/* Records the quantisation tables in a segment's content. */
static void define_quantisation_tables(Work *work, Bytes content, Definitions *definitions) {
    while (content.size) {
        Nibbles name = read_nibbles(work, &content);
        require(work, name.high <= 1 && name.low < TABLE_NUMBERS);
        uint64_t value_bytes = 1 + (uint64_t)name.high;
        definitions->quantisation_tables[name.low] =
            read_bytes(work, &content, POSITIONS * value_bytes);
    }
}

/* Returns the codes of the Huffman table that has this class and number. */
static CodeTable build_codes(Work *work, const Definitions *definitions, int class, int number) {
    require(work, number < TABLE_NUMBERS && definitions->huffman_tables[class][number].data);
    const uint8_t *counts = definitions->huffman_tables[class][number].data;
    const uint8_t *symbol = counts + MAX_CODE_BITS;
    CodeTable table = {0};
    int code = 0;
    for (int length = 1; length <= MAX_CODE_BITS; length++) {
        for (int n = 0; n < counts[length - 1]; n++) {
            require(work, code < 1 << length);
            if (table.lengths[*symbol] == 0) {
                table.codes[*symbol] = (uint16_t)code;
                table.lengths[*symbol] = (uint8_t)length;
            }
            symbol++;
            code++;
        }
        code *= 2;
    }
    return table;
}

/* Returns how many blocks cover a side of the picture, in a component with this share of the
 * greatest sampling factor. */
static int blocks_along(int side, int sampling, int most_sampling) {
    return (int)ceil_div(side * sampling, BLOCK_SIDE * most_sampling);
}

/* Reads the content of the frame's header: its size, and its components' sampling. */
static void read_frame_header(Work *work, Bytes content, Frame *frame, Definitions *definitions) {
    require(work, frame->component_count == 0);
    read_byte(work, &content); /* The samples' precision does not change their coding. */
    frame->height = read_two_bytes(work, &content);
    frame->width = read_two_bytes(work, &content);
    int count = read_byte(work, &content);
    require(work, frame->height > 0 && frame->width > 0 && count > 0 && count <= MAX_COMPONENTS);
    frame->component_count = count;

    int most_vertical = 1;
    int most_horizontal = 1;
    for (int n = 0; n < count; n++) {
        definitions->component_ids[n] = read_byte(work, &content);
        Nibbles sampling = read_nibbles(work, &content);
        definitions->table_numbers[n] = read_byte(work, &content);
        require(work, min64(sampling.high, sampling.low) >= 1);
        require(work, max64(sampling.high, sampling.low) <= MAX_SAMPLING);
        if (count == 1) sampling = (Nibbles){1, 1};
        frame->components[n].horizontal_sampling = sampling.high;
        frame->components[n].vertical_sampling = sampling.low;
        most_horizontal = (int)max64(most_horizontal, sampling.high);
        most_vertical = (int)max64(most_vertical, sampling.low);
    }
    require(work, content.size == 0);
    definitions->most_vertical_sampling = most_vertical;
    definitions->most_horizontal_sampling = most_horizontal;

    int mcu_rows = blocks_along(frame->height, 1, most_vertical);
    int mcu_columns = blocks_along(frame->width, 1, most_horizontal);
    for (int n = 0; n < count; n++) {
        Component *component = &frame->components[n];
        component->rows = mcu_rows * component->vertical_sampling;
        component->columns = mcu_columns * component->horizontal_sampling;
    }
}

/* Gives each component the quantisation table that it has now. */
static void assign_steps(Work *work, Frame *frame, const Definitions *definitions) {
    for (int n = 0; n < frame->component_count; n++) {
        int number = definitions->table_numbers[n];
        require(work, number < TABLE_NUMBERS && definitions->quantisation_tables[number].data);
        Bytes table = definitions->quantisation_tables[number];
        size_t value_bytes = table.size / POSITIONS;
        for (size_t position = 0; position < POSITIONS; position++) {
            uint64_t step = big_endian(table.data + position * value_bytes, value_bytes);
            frame->components[n].steps[position] = step ? (uint16_t)step : 1;
        }
    }
}

/* Returns the first of the frame's components that has this id. */
static const Component *component_with_id(Work *work, const Frame *frame,
                                          const Definitions *definitions, int id) {
    int n = 0;
    while (n < frame->component_count && definitions->component_ids[n] != id) {
        n++;
    }
    require(work, n < frame->component_count);
    return &frame->components[n];
}

/* Reads the end of a scan's header, which says which bits of which coefficients it holds. */
static void read_progression(Work *work, Bytes content, Scan *scan) {
    int first_position = read_byte(work, &content);
    int last_position = read_byte(work, &content);
    Nibbles shifts = read_nibbles(work, &content);
    require(work, content.size == 0);
    if (!scan->is_progressive) {
        scan->last_position = POSITIONS - 1;
        return;
    }
    bool is_dc = first_position == 0 && last_position == 0;
    bool is_ac = first_position > 0 && first_position <= last_position &&
                 last_position < POSITIONS && scan->component_count == 1;
    require(work, (is_dc || is_ac) && shifts.low <= MAX_SHIFT);
    scan->first_position = first_position;
    scan->last_position = last_position;
    scan->is_refining = shifts.high > 0;
    scan->shift = shifts.low;
}

/* Gives a scan its grid of MCUs. With one component an MCU is a block, and none is only padding. */
static void count_mcus(const Frame *frame, const Definitions *definitions, Scan *scan) {
    const Component *first = scan->components[0].component;
    bool is_alone = scan->component_count == 1;
    scan->mcu_rows = blocks_along(frame->height, is_alone ? first->vertical_sampling : 1,
                                  definitions->most_vertical_sampling);
    scan->mcu_columns = blocks_along(frame->width, is_alone ? first->horizontal_sampling : 1,
                                     definitions->most_horizontal_sampling);
}

/* Reads the content of a scan's header, and gives the scan the tables that it uses. */
static void read_scan_header(Work *work, Bytes content, const Frame *frame,
                             const Definitions *definitions, Scan *scan) {
    scan->is_progressive = definitions->is_progressive;
    scan->restart_interval = definitions->restart_interval;
    scan->component_count = read_byte(work, &content);
    require(work, scan->component_count > 0 && scan->component_count <= MAX_COMPONENTS);
    Bytes list = read_bytes(work, &content, 2 * (uint64_t)scan->component_count);
    read_progression(work, content, scan);
    for (int n = 0; n < scan->component_count; n++) {
        ScanComponent *entry = &scan->components[n];
        entry->component = component_with_id(work, frame, definitions, read_byte(work, &list));
        Nibbles numbers = read_nibbles(work, &list);
        if (scan->first_position == 0 && !scan->is_refining) {
            entry->dc = build_codes(work, definitions, CLASS_DC, numbers.high);
        }
        if (scan->last_position > 0) {
            entry->ac = build_codes(work, definitions, CLASS_AC, numbers.low);
        }
    }
    count_mcus(frame, definitions, scan);
}

/* Completes a frame and its scans from the segments in the buffer, which run from the frame's start
 * to the header of its last scan. */
void read_frame_headers(Work *work, Bytes buffer, Frame *frame) {
    Bytes input = buffer;
    read_bytes(work, &input, (uint64_t)frame->start);
    require(work, read_two_bytes(work, &input) == (MARKER_PREFIX << 8 | MARKER_START));
    Definitions definitions = {0};
    define_huffman_tables(work, frame->implied_tables, &definitions);

    int scans_read = 0;
    while (scans_read < frame->scan_count) {
        int marker = read_marker(work, &input);
        int length = read_two_bytes(work, &input);
        require(work, marker != MARKER_START && marker != MARKER_END && length >= 2);
        Bytes content = read_bytes(work, &input, (uint64_t)length - 2);
        if (marker >= MARKER_BASELINE_FRAME && marker <= MARKER_PROGRESSIVE_FRAME) {
            definitions.is_progressive = marker == MARKER_PROGRESSIVE_FRAME;
            read_frame_header(work, content, frame, &definitions);
        } else if (marker == MARKER_HUFFMAN_TABLES) {
            define_huffman_tables(work, content, &definitions);
        } else if (marker == MARKER_QUANTISATION_TABLES) {
            define_quantisation_tables(work, content, &definitions);
        } else if (marker == MARKER_RESTART_INTERVAL) {
            require(work, content.size == 2);
            definitions.restart_interval = read_two_bytes(work, &content);
        } else if (marker == MARKER_SCAN) {
            if (scans_read == 0) assign_steps(work, frame, &definitions);
            Scan *scan = &frame->scans[scans_read];
            read_scan_header(work, content, frame, &definitions, scan);
            scan->offset = buffer.size - input.size;
            scans_read++;
        }
    }
}
