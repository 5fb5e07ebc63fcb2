/* Writes a JPEG's Huffman-coded bytes from its coefficients: "Writing a scan" in
 * docs/format-jpeg.md. `write_scan`, at the end, is the way in.
 *
 * - A sequential scan is written as a progressive one of all positions, whose runs are one block.
 * - Only the scan's first `length` bytes count, since the source may end early or go its own way
 *   after them. Further bytes are dropped, and a symbol among them need not have a code. */
#include <stdlib.h>

#include "bytes.h"
#include "source_jpeg.h"

#define MISFIT_SCAN "its JPEG's coefficients do not fit their scan"

/* An AC symbol is 16 times a count of zeros, plus the size of the number that follows them. */
#define ZEROS_IN_SYMBOL 16
#define MAX_SIZE 15
#define SIXTEEN_ZEROS 0xF0
#define MAX_RUN 32767

/* No block adds more bytes to a scan. A coefficient takes under 4, and each may be stuffed. What is
 * over covers the end of a run, the padding and a restart marker. */
#define MAX_BLOCK_BYTES (2 * 4 * POSITIONS + 16)

/* A scan that is being written. */
typedef struct {
    Work *work;
    const Scan *scan;
    uint8_t *output;
    int64_t size;     /* This many bytes have been written. */
    uint64_t pending; /* Its lowest `pending_count` bits do not fill a byte yet. */
    int pending_count;
    int previous_dcs[MAX_COMPONENTS];

    const CodeTable *ac; /* This is the table of the latest block, and so of any run. */
    int run;             /* So many blocks' ends have not been written yet. */
    uint8_t *held_bits;  /* These follow the run's symbol. Each takes a byte here. */
    int64_t held_count;
} Writer;

/* Returns whether the scan has all the bytes that count. */
static bool is_full(const Writer *writer) {
    return writer->size == writer->scan->length;
}

/* Appends one byte, unless the scan is full. */
static void write_byte(Writer *writer, int byte) {
    if (is_full(writer)) return;
    writer->output[writer->size] = (uint8_t)byte;
    writer->size++;
}

/* Appends the lowest `count` bits of a number, at most 16. A zero follows any byte that would look
 * like the start of a marker. */
static inline void write_bits(Writer *writer, int number, int count) {
    writer->pending = writer->pending << count | ((unsigned)number & ((1U << count) - 1));
    writer->pending_count += count;
    while (writer->pending_count >= 8) {
        writer->pending_count -= 8;
        uint8_t byte = (uint8_t)(writer->pending >> writer->pending_count);
        write_byte(writer, byte);
        if (byte == MARKER_PREFIX) write_byte(writer, 0);
    }
}

/* Appends `count` bits, of which each is given as a byte. */
static void write_listed_bits(Writer *writer, const uint8_t *bits, int64_t count) {
    for (int64_t n = 0; n < count; n++) {
        write_bits(writer, bits[n], 1);
    }
}

/* Fails because something has no code, unless it lies past the bytes that count. */
static void fail_unless_full(const Writer *writer) {
    if (!is_full(writer)) fail_damaged(writer->work, MISFIT_SCAN);
}

/* Appends a symbol's code. */
static inline void write_symbol(Writer *writer, const CodeTable *table, int symbol) {
    if (table->lengths[symbol] == 0) fail_unless_full(writer);
    write_bits(writer, table->codes[symbol], table->lengths[symbol]);
}

/* Appends the symbol of a number that follows at most 15 zeros, and then its value bits. */
static inline void write_number(Writer *writer, const CodeTable *table, int zeros, int number) {
    int size = bit_length((uint64_t)abs(number));
    if (size > MAX_SIZE) {
        fail_unless_full(writer);
        return;
    }
    write_symbol(writer, table, ZEROS_IN_SYMBOL * zeros + size);
    write_bits(writer, number - (number < 0), size);
}

/* Writes the run, if there is one, and the bits that it held. */
static inline void end_run(Writer *writer) {
    if (writer->run == 0) return;
    int extra_bits = bit_length((uint64_t)writer->run) - 1;
    write_symbol(writer, writer->ac, ZEROS_IN_SYMBOL * extra_bits);
    write_bits(writer, writer->run, extra_bits);
    write_listed_bits(writer, writer->held_bits, writer->held_count);
    writer->run = 0;
    writer->held_count = 0;
}

/* Adds a block to the run, and ends that if it may grow no more. */
static void join_run(Writer *writer) {
    const Scan *scan = writer->scan;
    writer->run++;
    bool holds_too_much = scan->held_limit > 0 && writer->held_count > scan->held_limit;
    if (!scan->is_progressive || writer->run == MAX_RUN || holds_too_much) end_run(writer);
}

/* Writes the DC of a block of the scan's component number `entry`. */
static void write_dc(Writer *writer, int entry, int coefficient) {
    const Scan *scan = writer->scan;
    int dc = coefficient >> scan->shift;
    if (scan->is_refining) {
        write_bits(writer, dc, 1);
        return;
    }
    write_number(writer, &scan->components[entry].dc, 0, dc - writer->previous_dcs[entry]);
    writer->previous_dcs[entry] = dc;
}

/* Writes a block's ACs, in the first scan that has them. */
static void write_first_acs(Writer *writer, const int16_t *block) {
    int shift = writer->scan->shift;
    int last = writer->scan->last_position;
    int zeros = 0;
    for (int position = (int)max64(writer->scan->first_position, 1); position <= last; position++) {
        int magnitude = abs(block[position]) >> shift;
        if (magnitude == 0) {
            zeros++;
            continue;
        }
        end_run(writer);
        for (; zeros >= ZEROS_IN_SYMBOL; zeros -= ZEROS_IN_SYMBOL) {
            write_symbol(writer, writer->ac, SIXTEEN_ZEROS);
        }
        write_number(writer, writer->ac, zeros, block[position] < 0 ? -magnitude : magnitude);
        zeros = 0;
    }
    if (zeros > 0) join_run(writer);
}

/* Writes one more bit of a block's ACs. One that was not 0 before gets a *correction* bit, which
 * waits for the next symbol. One that is *new* gets a symbol and a sign. */
static void write_refining_acs(Writer *writer, const int16_t *block) {
    const Scan *scan = writer->scan;
    int last_new = 0;
    for (int position = scan->first_position; position <= scan->last_position; position++) {
        if (abs(block[position]) >> scan->shift == 1) last_new = position;
    }

    uint8_t corrections[POSITIONS];
    int correction_count = 0;
    int zeros = 0;
    for (int position = scan->first_position; position <= scan->last_position; position++) {
        int magnitude = abs(block[position]) >> scan->shift;
        if (magnitude == 0) {
            zeros++;
            continue;
        }
        for (; zeros >= ZEROS_IN_SYMBOL && position <= last_new; zeros -= ZEROS_IN_SYMBOL) {
            end_run(writer);
            write_symbol(writer, writer->ac, SIXTEEN_ZEROS);
            write_listed_bits(writer, corrections, correction_count);
            correction_count = 0;
        }
        if (magnitude > 1) {
            corrections[correction_count] = magnitude & 1;
            correction_count++;
            continue;
        }
        end_run(writer);
        write_number(writer, writer->ac, zeros, block[position] < 0 ? -1 : 1);
        write_listed_bits(writer, corrections, correction_count);
        correction_count = 0;
        zeros = 0;
    }
    if (zeros > 0 || correction_count > 0) {
        memcpy(writer->held_bits + writer->held_count, corrections, (size_t)correction_count);
        writer->held_count += correction_count;
        join_run(writer);
    }
}

/* Writes what the scan holds of a block of its component number `entry`. */
static void write_block(Writer *writer, int entry, const int16_t *block) {
    const Scan *scan = writer->scan;
    if (scan->first_position == 0) write_dc(writer, entry, block[0]);
    if (scan->last_position == 0) return;
    writer->ac = &scan->components[entry].ac;
    if (scan->is_refining) {
        write_refining_acs(writer, block);
    } else {
        write_first_acs(writer, block);
    }
}

/* Writes the blocks of the MCU in this row and column. */
static void write_mcu(Writer *writer, int64_t mcu_row, int64_t mcu_column) {
    const Scan *scan = writer->scan;
    bool is_alone = scan->component_count == 1;
    for (int entry = 0; entry < scan->component_count; entry++) {
        const Component *component = scan->components[entry].component;
        int rows = is_alone ? 1 : component->vertical_sampling;
        int columns = is_alone ? 1 : component->horizontal_sampling;
        for (int64_t row = mcu_row * rows; row < (mcu_row + 1) * rows; row++) {
            int64_t first_block = row * component->columns + mcu_column * columns;
            for (int64_t block = first_block; block < first_block + columns; block++) {
                write_block(writer, entry, component->coefficients + block * POSITIONS);
            }
        }
    }
}

/* Ends the restart interval that has this number, and fills up its last byte. */
static void end_interval(Writer *writer, int64_t number, bool is_last) {
    Bytes padding = writer->scan->padding;
    end_run(writer);
    int filling = padding.size ? padding.data[(uint64_t)number % padding.size] : UINT8_MAX;
    write_bits(writer, filling, (8 - writer->pending_count) % 8);
    memset(writer->previous_dcs, 0, sizeof writer->previous_dcs);
    if (is_last) return;
    write_byte(writer, MARKER_PREFIX);
    write_byte(writer, FIRST_RESTART_MARKER + (int)(number % RESTART_MARKER_COUNT));
}

/* Returns how many MCUs a scan has. */
static int64_t mcu_count(const Scan *scan) {
    return (int64_t)scan->mcu_rows * scan->mcu_columns;
}

/* Fails if a scan is longer than its blocks could make it, or its breaks do not rise within it. */
void check_scan(Work *work, const Scan *scan) {
    int64_t blocks_in_mcu = 0;
    for (int entry = 0; entry < scan->component_count; entry++) {
        const Component *component = scan->components[entry].component;
        blocks_in_mcu += component->vertical_sampling * component->horizontal_sampling;
    }
    if (scan->length > mcu_count(scan) * blocks_in_mcu * MAX_BLOCK_BYTES) {
        fail_damaged(work, MISFIT_SCAN);
    }
    Bytes breaks = scan->breaks;
    int64_t mcu = 0;
    while (breaks.size) {
        int64_t distance = read_varint(work, &breaks);
        mcu += distance;
        if (distance == 0 || mcu >= mcu_count(scan)) fail_damaged(work, IMPOSSIBLE_JPEG);
    }
}

/* Writes the `length` bytes of a scan that has been checked, or fails if it has fewer. */
void write_scan(Work *work, const Scan *scan, uint8_t *output) {
    Writer writer = {.work = work, .scan = scan, .output = output};
    int64_t count = mcu_count(scan);
    if (scan->is_refining) writer.held_bits = ALLOCATE(uint8_t, min64(count, MAX_RUN) * POSITIONS);
    int64_t interval = scan->restart_interval ? scan->restart_interval : count;
    Bytes breaks = scan->breaks;
    int64_t next_break = breaks.size ? read_varint(work, &breaks) : count;
    for (int64_t mcu = 0; mcu < count && !is_full(&writer); mcu++) {
        if (mcu == next_break) {
            end_run(&writer);
            if (breaks.size) next_break += read_varint(work, &breaks);
        }
        write_mcu(&writer, mcu / scan->mcu_columns, mcu % scan->mcu_columns);
        bool is_last = mcu + 1 == count;
        if (is_last || (mcu + 1) % interval == 0) end_interval(&writer, mcu / interval, is_last);
    }
    fail_unless_full(&writer);
    release(work, writer.held_bits);
}
