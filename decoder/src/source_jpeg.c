/* Restores the JPEG that a file holds, byte for byte: docs/format-jpeg.md. `holds_jpeg` and
 * `restore_jpeg`, at the end, are the ways in.
 *
 * - No pixel is decoded. Whoever gets the JPEG has a decoder for it.
 * - A JPEG that the encoder could not take apart is kept whole, and is only copied or inflated.
 * - The frames are restored from the last to the first. An inner frame lies in a segment of the
 *   frame around it, whose length is only true once the inner one is whole again. */
#include "source_jpeg.h"

#include "source.h"
#include "unpack.h"

#define JPEG_MAGIC "\xFF\xD8\xFF"
#define JPEG_MAGIC_BYTES 3
#define MAX_FRAMES 64
#define MAX_SCANS 256
#define MAX_ORIENTATION 8

/* A JPEG's start marker, and then an EXIF segment whose one tag is an orientation. */
static const uint8_t ORIENTED_START[] =
    "\xFF\xD8"
    "\xFF\xE1\x00\x22"
    "Exif\0\0"
    "MM\0*\0\0\0\x08"
    "\0\x01"                       /* The directory has one entry. */
    "\x01\x12\0\x03\0\0\0\x01\0\0" /* Tag 274 has one short, whose low byte is filled in. */
    "\0\0\0\0\0\0";
#define ORIENTED_START_BYTES (sizeof ORIENTED_START - 1)
#define ORIENTATION_OFFSET 31
#define START_MARKER_BYTES 2

/* A JPEG that has been taken apart. */
typedef struct {
    int frame_count;
    Frame *frames;
    int thumbnail;            /* This is a frame's number, or 0 if none is a thumbnail. */
    int64_t thumbnail_length; /* It has this many bytes in the remainder. */
    int orientation;          /* This is the main picture's, by which the thumbnail is shown. */
    Bytes remainder;          /* This is the source without its scans. */
} JpegLayout;

/* Reads a scan's fields in the index. */
static void read_scan_fields(Work *work, Bytes *index, Scan *scan) {
    scan->length = read_varint(work, index);
    scan->padding = read_framed(work, index);
    scan->held_limit = read_varint(work, index);
    int64_t break_count = read_varint(work, index);
    scan->breaks = *index;
    for (int64_t n = 0; n < break_count; n++) {
        read_varint(work, index);
    }
    scan->breaks.size -= index->size;
}

/* Reads a frame's fields in the index, with those of its scans. */
static void read_frame_fields(Work *work, Bytes *index, Frame *frame) {
    frame->start = read_varint(work, index);
    frame->implied_tables = read_framed(work, index);
    frame->scan_count = read_varint_up_to(work, index, MAX_SCANS);
    if (frame->scan_count == 0) fail_damaged(work, IMPOSSIBLE_JPEG);
    frame->scans = ALLOCATE(Scan, frame->scan_count);
    for (int n = 0; n < frame->scan_count; n++) {
        read_scan_fields(work, index, &frame->scans[n]);
    }
}

/* Parses a JPEG's layout: its index, its remainder, and its frames' payloads. */
static JpegLayout read_jpeg_layout(Work *work, Bytes input) {
    Bytes index = inflate_field(work, read_framed(work, &input));
    JpegLayout layout = {.frame_count = read_varint_up_to(work, &index, MAX_FRAMES)};
    layout.thumbnail = read_varint_up_to(work, &index, layout.frame_count - 1);
    if (layout.thumbnail > 0) {
        layout.thumbnail_length = read_varint(work, &index);
        layout.orientation = read_varint_up_to(work, &index, MAX_ORIENTATION);
        if (layout.orientation == 0) fail_damaged(work, IMPOSSIBLE_JPEG);
    }
    layout.frames = ALLOCATE(Frame, layout.frame_count);
    for (int n = 0; n < layout.frame_count; n++) {
        Frame *frame = &layout.frames[n];
        read_frame_fields(work, &index, frame);
        bool is_in_order = n == 0 ? frame->start == 0 : frame->start > layout.frames[n - 1].start;
        if (!is_in_order) fail_damaged(work, IMPOSSIBLE_JPEG);
        frame->payload = read_framed(work, &input);
    }
    if (input.size) fail_damaged(work, "it has bytes left over");
    layout.remainder = index;
    return layout;
}

/* Fails if a frame has more pixels than the caller allows, or all frames so far twice as many. */
static void count_frame_pixels(Work *work, Decoder *decoder, const Frame *frame) {
    double pixels = (double)frame->height * frame->width;
    decoder->counted_pixels += pixels;
    double limit = (double)decoder->options.max_pixels;
    if (pixels > limit || decoder->counted_pixels > 2 * limit) {
        fail_over_pixel_limit(work, decoder->options.max_pixels);
    }
}

/* Gives a frame's components their coefficients, in new memory. */
static void decode_coefficients(Work *work, const File *file, Frame *frame) {
    for (int n = 0; n < frame->component_count; n++) {
        Component *component = &frame->components[n];
        int64_t blocks = (int64_t)component->rows * component->columns;
        component->coefficients = ALLOCATE(int16_t, blocks * POSITIONS);
    }
    decode_jpeg(work, file->prior->model, frame->payload, frame->components,
                frame->component_count);
}

/* Returns a copy of the buffer, in new memory, with one frame's scans put back. */
static Bytes restore_frame(Work *work, const File *file, Bytes buffer, Frame *frame) {
    read_frame_headers(work, buffer, frame);
    count_frame_pixels(work, file->decoder, frame);
    uint64_t size = buffer.size;
    for (int n = 0; n < frame->scan_count; n++) {
        check_scan(work, &frame->scans[n]);
        size += (uint64_t)frame->scans[n].length;
    }
    uint8_t *restored = ALLOCATE(uint8_t, size);

    void *mark = mark_memory(work);
    decode_coefficients(work, file, frame);
    uint8_t *end = restored;
    size_t copied = 0;
    for (int n = 0; n < frame->scan_count; n++) {
        const Scan *scan = &frame->scans[n];
        memcpy(end, buffer.data + copied, scan->offset - copied);
        end += scan->offset - copied;
        copied = scan->offset;
        write_scan(work, scan, end);
        end += scan->length;
    }
    memcpy(end, buffer.data + copied, buffer.size - copied);
    release_since(work, mark);
    return (Bytes){restored, (size_t)size};
}

/* Returns the whole source, with every frame restored. */
static Bytes restore_frames(Work *work, const File *file, const JpegLayout *layout) {
    Bytes buffer = layout->remainder;
    for (int n = layout->frame_count - 1; n >= 0; n--) {
        Bytes restored = restore_frame(work, file, buffer, &layout->frames[n]);
        if (buffer.data != layout->remainder.data) release(work, (void *)buffer.data);
        buffer = restored;
    }
    return buffer;
}

/* Returns the thumbnail as a JPEG of its own. It is given the main picture's orientation, so that
 * whatever shows it turns it in the same way. */
static Bytes restore_thumbnail(Work *work, const File *file, const JpegLayout *layout) {
    Frame *frame = &layout->frames[layout->thumbnail];
    Bytes rest = layout->remainder;
    read_bytes(work, &rest, (uint64_t)frame->start);
    Bytes buffer = read_bytes(work, &rest, (uint64_t)layout->thumbnail_length);
    frame->start = 0;
    Bytes segments = restore_frame(work, file, buffer, frame);
    read_bytes(work, &segments, START_MARKER_BYTES);

    size_t size = ORIENTED_START_BYTES + segments.size;
    uint8_t *oriented = ALLOCATE(uint8_t, size);
    memcpy(oriented, ORIENTED_START, ORIENTED_START_BYTES);
    oriented[ORIENTATION_OFFSET] = (uint8_t)layout->orientation;
    memcpy(oriented + ORIENTED_START_BYTES, segments.data, segments.size);
    return (Bytes){oriented, size};
}

/* Returns the layout of a file that holds a source. */
static Bytes layout_of(Work *work, const File *file) {
    Bytes payload = file->container.parts[0].payload;
    return read_framed(work, &payload);
}

/* Returns a source that is stored or deflated, in new memory. */
static Bytes read_whole_source(Work *work, const File *file) {
    Bytes layout = layout_of(work, file);
    if (packing_of(&file->container) == PACKING_STORED) {
        detach_from_file(work, &layout);
        return layout;
    }
    uint64_t size = (uint64_t)read_varint(work, &layout);
    return (Bytes){inflate_exactly(work, layout, size), (size_t)size};
}

/* Returns whether a file holds a JPEG that `restore_jpeg` gives back. A source that is kept whole
 * is known by its first bytes, whatever its extension. */
bool holds_jpeg(Work *work, const File *file) {
    int packing = packing_of(&file->container);
    if (packing != PACKING_STORED && packing != PACKING_DEFLATED) return packing == PACKING_JPEG;
    Bytes start = layout_of(work, file);
    if (packing == PACKING_DEFLATED && start.size > 0) {
        read_varint(work, &start); /* This is its inflated size. */
        start = inflate_start(work, start, JPEG_MAGIC_BYTES);
    }
    return starts_with(start, JPEG_MAGIC, JPEG_MAGIC_BYTES);
}

/* Fills the decoder's JPEG with the one that a file holds, or with its thumbnail if the options
 * prefer that. It fails if the file holds none. */
void restore_jpeg(Work *work, File *file) {
    Decoder *decoder = file->decoder;
    const Part *part = &file->container.parts[0];
    if (packing_of(&file->container) == PACKING_JPEG_XL) fail_jpeg_xl(work);
    if (!holds_jpeg(work, file)) fail(work, BAYESINR_NO_JPEG, "it holds no JPEG to restore");
    read_source_section(work, file);
    choose_pages(work, decoder, 1);

    bayesinr_jpeg *jpeg = &decoder->jpeg;
    *jpeg = (bayesinr_jpeg){.height = part->height, .width = part->width};
    memcpy(jpeg->source, decoder->image.source, sizeof jpeg->source);
    if (packing_of(&file->container) != PACKING_JPEG) {
        jpeg->file = read_whole_source(work, file);
        return;
    }
    JpegLayout layout = read_jpeg_layout(work, layout_of(work, file));
    jpeg->is_thumbnail = decoder->options.prefers_thumbnail && layout.thumbnail > 0;
    if (jpeg->is_thumbnail) {
        jpeg->file = restore_thumbnail(work, file, &layout);
    } else {
        jpeg->file = restore_frames(work, file, &layout);
    }
}
