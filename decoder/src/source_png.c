/* Shows a source PNG as a viewer would: "A PNG's layout" in docs/format-source.md.
 *
 * - The file holds the PNG's stored samples or palette indices, already unfiltered, and its other
 *   chunks as they were. So there is no IDAT to inflate here.
 * - The container's header, and not the PNG's colour type, says which channels the result has. A
 *   palette of greys gives one colour, and alpha that hides nothing is dropped.
 * - A chunk whose CRC is wrong is ignored. */
#include "source.h"
#include "unpack.h"

/* A chunk is its content's length, its name, its content, and a CRC of the name and the content. */
#define LENGTH_BYTES 4
#define NAME_BYTES 4
#define CRC_BYTES 4
#define CHUNK_OVERHEAD (LENGTH_BYTES + NAME_BYTES + CRC_BYTES)

/* An acTL chunk is the count of frames and the count of plays, in four bytes each. */
#define ANIMATION_CONTROL_BYTES 8

/* In an iCCP chunk, the name is followed by a zero, a method, and the two bytes of zlib's header.
 */
#define BYTES_AFTER_PROFILE_NAME 4

/* The layout's first number is log2(depth) + 8 * colour type + 64 * interlace. */
#define MAX_HEADER_CODE 127

/* PNG's colour types. */
enum { PNG_GREY = 0, PNG_RGB = 2, PNG_PALETTE = 3, PNG_GREY_ALPHA = 4, PNG_RGBA = 6 };

/* What a PNG's header and chunks say about how its samples are shown. */
typedef struct {
    int colour_type;
    int bits;
    int channels;       /* A stored pixel has this many. */
    Bytes palette;      /* This is the PLTE chunk: three bytes for each colour. */
    Bytes transparency; /* This is tRNS: each colour's alpha, or else the one transparent pixel. */
    int orientation;
    bool is_animated;
    bool has_frame_control; /* An fcTL chunk has been seen. */
} Png;

/* Inflates the profile in an iCCP chunk, or returns NULL data if it holds none. */
static Bytes read_profile(Work *work, Bytes content) {
    const uint8_t *name_end = memchr(content.data, 0, content.size);
    if (!name_end) return (Bytes){0};
    size_t start = (size_t)(name_end - content.data) + BYTES_AFTER_PROFILE_NAME;
    if (start >= content.size) return (Bytes){0};
    return inflate_up_to(work, (Bytes){content.data + start, content.size - start},
                         MAX_PROFILE_BYTES);
}

/* Returns whether a chunk's name is the given one. */
static bool is_named(const uint8_t *name, const char *expected) {
    return memcmp(name, expected, NAME_BYTES) == 0;
}

/* Records one chunk in the image if it is of the colour space, or else in `png`. */
static void read_chunk(Work *work, const uint8_t *name, Bytes content, Png *png,
                       bayesinr_image *image) {
    if (is_named(name, "PLTE")) {
        png->palette = content;
    } else if (is_named(name, "tRNS")) {
        png->transparency = content;
    } else if (is_named(name, "eXIf")) {
        png->orientation = exif_orientation(content);
    } else if (is_named(name, "fcTL")) {
        png->has_frame_control = true;
    } else if (is_named(name, "acTL") && content.size == ANIMATION_CONTROL_BYTES) {
        png->is_animated = true;
        image->has_later_frames = big_endian(content.data, 4) > 1;
    } else if (is_named(name, "sRGB")) {
        image->is_srgb = true;
    } else if (is_named(name, "gAMA") && content.size == GAMMA_BYTES) {
        image->gamma = content;
    } else if (is_named(name, "cHRM") && content.size == PRIMARIES_BYTES) {
        image->primaries = content;
    } else if (is_named(name, "cICP") && content.size == CODE_POINTS_BYTES) {
        image->code_points = content;
    } else if (is_named(name, "iCCP") && !image->profile.data) {
        image->profile = read_profile(work, content);
    }
}

/* Reads a run of chunks, up to an IEND or to one that is cut short. */
static void read_chunks(Work *work, Bytes chunks, Png *png, bayesinr_image *image) {
    while (chunks.size >= CHUNK_OVERHEAD) {
        uint64_t length = big_endian(chunks.data, LENGTH_BYTES);
        const uint8_t *name = chunks.data + LENGTH_BYTES;
        if (length > chunks.size - CHUNK_OVERHEAD || is_named(name, "IEND")) return;
        read_bytes(work, &chunks, length + CHUNK_OVERHEAD);
        Bytes content = {name + NAME_BYTES, (size_t)length};
        uint32_t crc = crc32_of(0, (Bytes){name, NAME_BYTES + content.size});
        if (crc == big_endian(content.data + content.size, CRC_BYTES)) {
            read_chunk(work, name, content, png, image);
        }
    }
}

/* Returns whether a stored pixel is the one colour that a tRNS chunk makes transparent. */
static bool is_colour_key(const Png *png, const uint64_t *stored) {
    if (png->transparency.size != 2 * (size_t)png->channels) return false;
    for (int channel = 0; channel < png->channels; channel++) {
        if (stored[channel] != big_endian(png->transparency.data + 2 * channel, 2)) return false;
    }
    return true;
}

/* Returns the alpha of a stored pixel, at the PNG's depth, or at 8 bits for a palette. */
static uint64_t pixel_alpha(const Png *png, const uint64_t *stored) {
    if (png->colour_type == PNG_GREY_ALPHA || png->colour_type == PNG_RGBA) {
        return stored[png->channels - 1];
    }
    if (png->colour_type == PNG_PALETTE) {
        return stored[0] < png->transparency.size ? png->transparency.data[stored[0]] : UINT8_MAX;
    }
    return is_colour_key(png, stored) ? 0 : (UINT64_C(1) << png->bits) - 1;
}

/* Returns the red, green or blue of a stored pixel. An index beyond the palette is black. */
static uint64_t pixel_colour(const Png *png, const uint64_t *stored, int colour) {
    if (png->colour_type == PNG_RGB || png->colour_type == PNG_RGBA) return stored[colour];
    if (png->colour_type != PNG_PALETTE) return stored[0];
    uint64_t offset = 3 * stored[0] + (uint64_t)colour;
    return offset < png->palette.size ? png->palette.data[offset] : 0;
}

/* Replaces a page of stored samples with one of the colours and alpha that the container names. */
static void expand_pixels(Work *work, const Source *source, const Png *png, bayesinr_page *page) {
    const uint8_t *stored_samples = page->samples;
    page->colours = source->file->container.parts[0].colour == COLOUR_GREY ? 1 : 3;
    page->has_alpha = source->flags & SOURCE_HAS_ALPHA;
    page->channels = page->colours + page->has_alpha;
    bool is_shown_as_stored = page->channels == png->channels && png->colour_type != PNG_PALETTE;
    if (is_shown_as_stored) return;
    allocate_samples(work, page);

    const bayesinr_page shown = *page;
    int bytes = shown.type.bytes;
    for (int64_t pixel = 0; pixel < pixel_count(&shown); pixel++) {
        uint64_t stored[4] = {0};
        for (int channel = 0; channel < png->channels; channel++) {
            stored[channel] = sample_at(stored_samples, bytes, pixel * png->channels + channel);
        }
        int64_t first_sample = pixel * shown.channels;
        for (int colour = 0; colour < shown.colours; colour++) {
            set_sample(shown.samples, bytes, first_sample + colour,
                       pixel_colour(png, stored, colour));
        }
        if (shown.has_alpha) {
            set_sample(shown.samples, bytes, first_sample + shown.colours,
                       pixel_alpha(png, stored));
        }
    }
}

/* Fills the image with a source PNG's picture and colour space. Of an animation, that is the first
 * frame. */
void read_png(Work *work, Source *source, Bytes layout) {
    static const int channel_counts[8] = {
        [PNG_GREY] = 1, [PNG_RGB] = 3, [PNG_PALETTE] = 1, [PNG_GREY_ALPHA] = 2, [PNG_RGBA] = 4};
    bayesinr_image *image = &source->file->decoder->image;
    int code = read_varint_up_to(work, &layout, MAX_HEADER_CODE);
    int width = read_varint_up_to(work, &layout, INT32_MAX);
    int height = read_varint_up_to(work, &layout, INT32_MAX);
    Png png = {.colour_type = code / 8 % 8, .bits = 1 << (code % 8)};
    png.channels = channel_counts[png.colour_type];
    bool has_palette = png.colour_type == PNG_PALETTE;
    int max_bits = has_palette ? 8 : 16;
    if (png.channels == 0 || png.bits > max_bits || width == 0 || height == 0) {
        fail_damaged(work, IMPOSSIBLE_LAYOUT);
    }

    /* The chunks before the samples are framed. The samples are the first frame of an animation
     * only if a frame's control is among those. */
    Bytes chunks = inflate_field(work, layout);
    if (chunks.size) read_chunks(work, read_framed(work, &chunks), &png, image);
    if (png.is_animated && !png.has_frame_control) {
        fail_left_out(work, source, "of an animation that hides its default image");
    }
    read_chunks(work, chunks, &png, image);

    Volume whole = {.sides = {1, height, width, png.channels},
                    .type = {.kind = 'u', .bytes = png.bits > 8 ? 2 : 1}};
    read_slices_as_pages(work, source, whole, whole.sides);
    expand_pixels(work, source, &png, &image->pages[0]);
    Display display = {.bits = has_palette ? 8 : png.bits,
                       .photometric = PHOTOMETRIC_UNKNOWN,
                       .orientation = png.orientation};
    apply_display(work, &image->pages[0], &display);
}
