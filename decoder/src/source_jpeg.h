/* What the files that restore a JPEG share: docs/format-jpeg.md.
 *
 * A *frame* is one JPEG picture in the source: the main one, or a thumbnail or preview inside it.
 * A *scan* is one pass of Huffman codes over some of a frame's coefficients. The scans' bytes were
 * cut out of the source, and are written again from the coefficients. */
#ifndef SOURCE_JPEG_H
#define SOURCE_JPEG_H

#include "jpeg.h"

#define IMPOSSIBLE_JPEG "its JPEG's layout is impossible"

/* A marker is this byte and then its code. */
#define MARKER_PREFIX 0xFF
#define FIRST_RESTART_MARKER 0xD0
#define RESTART_MARKER_COUNT 8

#define HUFFMAN_SYMBOLS 256

/* The Huffman code of each symbol. A symbol that has none has a length of 0. */
typedef struct {
    uint16_t codes[HUFFMAN_SYMBOLS];
    uint8_t lengths[HUFFMAN_SYMBOLS];
} CodeTable;

/* One of the components that a scan goes through, and its tables. */
typedef struct {
    const Component *component;
    CodeTable dc;
    CodeTable ac;
} ScanComponent;

/* One scan. */
typedef struct {
    /* The index gives these. */
    int64_t length;     /* So many bytes were cut out. */
    Bytes padding;      /* Each interval's last byte is filled up from the next of these. */
    int64_t held_limit; /* A run ends once it holds more bits than this, unless this is 0. */
    Bytes breaks;       /* Each varint is the distance to the next MCU before which a run ends. */

    /* The frame's headers give these. */
    size_t offset; /* Its bytes belong here in the buffer that the headers were read from. */
    int component_count;
    ScanComponent components[MAX_COMPONENTS];
    int mcu_rows;
    int mcu_columns;
    int restart_interval; /* It counts MCUs, and is 0 for none. */
    int first_position;   /* JPEG calls this Ss, and the last position Se. */
    int last_position;
    int shift;        /* The scan leaves out this many low bits, which JPEG calls Al. */
    bool is_refining; /* It adds one bit to what earlier scans gave: Ah is more than 0. */
    bool is_progressive;
} Scan;

/* One frame. */
typedef struct {
    /* The layout gives these. */
    int64_t start;
    Bytes implied_tables;
    int scan_count;
    Scan *scans;
    Bytes payload;

    /* Its headers give these. */
    int height;
    int width;
    int component_count;
    Component components[MAX_COMPONENTS];
} Frame;

/* Completes a frame and its scans from their headers in the buffer. It allocates nothing. */
void read_frame_headers(Work *work, Bytes buffer, Frame *frame);

/* Fails if a scan's length or breaks are impossible for its number of blocks. */
void check_scan(Work *work, const Scan *scan);

/* Writes a scan's `length` bytes from its components' coefficients. */
void write_scan(Work *work, const Scan *scan, uint8_t *output);

#endif
