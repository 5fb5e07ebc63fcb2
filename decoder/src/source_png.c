/* A source PNG as a viewer shows it. */
#include "source.h"
#include "unpack.h"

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
        if (starts_with(name, "eXIf", 4)) found->orientation = orientation_in(content);
        if (starts_with(name, "acTL", 4) && content.size == 8)
            is_animated = true, image->has_later_frames = big(content.data, 4) > 1;
        image->is_srgb |= starts_with(name, "sRGB", 4);
        is_first_frame |= starts_with(name, "fcTL", 4);
        const uint8_t *end = starts_with(name, "iCCP", 4) && !image->profile.data
                                 ? memchr(content.data, 0, content.size)
                                 : NULL;
        /* After its name come a zero, a method and zlib's two bytes. */
        if (end && content.data + content.size - end > 4)
            image->profile = inflated(
                work, (Bytes){end + 4, (size_t)(content.data + content.size - end - 4)}, 4 << 20);
    }
    if (is_before && is_animated && !is_first_frame)
        left_out(work, source, "of an animation that hides its default image");
}

void read_png(Work *work, Source *source, Bytes layout) {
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
