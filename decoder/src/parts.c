/* Assembles a file's pages from their parts, as "The container" in docs/format.md describes them.
 * `read_parts`, at the end, is the way in.
 *
 * - A page's channels are its colours, then any alpha, and then one for each further band. The
 *   colours are one part, and each band is another. Each part is lossy or exact by itself.
 * - Alpha is either the last channel of an exact payload, or a section of its own.
 * - A neutral picture has three colours in the page, but only one in the file.
 * - In a file of exact tiles the parts have no payloads. There a run of like pages is one volume,
 *   which is decoded first and then dealt out to the pages. */
#include "bytes.h"
#include "file.h"
#include "metadata.h"
#include "unpack.h"

/* The first number of an exact section has this bit set if the payload holds alpha too. */
#define EXACT_HAS_ALPHA 1

/* In a part that has exceptions, a sample of this value stands for the next of them. */
#define EXCEPTION_MARKER UINT16_MAX

/* One page's exact samples as the file holds them: (height, width, channels), in the page's type.
 */
typedef struct {
    const uint8_t *samples;
    int64_t channels;
    int64_t first_channel; /* The part that is being copied starts here. */
} CodedChannels;

/* How a lossy part's 16-bit samples map to another type: each stands for `offset + step * sample`.
 */
typedef struct {
    double offset;
    double step;
    Bytes exceptions; /* These are values that the mapping cannot give, such as NaN. */
} Scale;

/* Returns the type of a part's samples. Without a scale section, they are unsigned. */
static Type part_type(Work *work, const Part *part) {
    bool is_deep = has_section(part, SECTION_RANGE);
    if (!has_section(part, SECTION_SCALE)) return (Type){.kind = 'u', .bytes = is_deep ? 2 : 1};
    Bytes section = part->sections[SECTION_SCALE];
    Type type = sample_type(work, read_byte(work, &section));
    if (!is_deep || type.kind == 'b') fail_damaged(work, "its samples' type is impossible");
    return type;
}

/* Returns whether two types are the same. */
static bool is_same_type(Type one, Type other) {
    return one.kind == other.kind && one.bytes == other.bytes;
}

/* Returns whether a part's exact payload ends with a channel of alpha. */
static bool payload_has_alpha(const Part *part) {
    Bytes section = part->sections[SECTION_EXACT];
    return section.size > 0 && (section.data[0] & EXACT_HAS_ALPHA);
}

/* Returns whether a part has alpha, in its payload or in a section. */
static bool part_has_alpha(const Part *part) {
    return has_section(part, SECTION_ALPHA) || payload_has_alpha(part);
}

/* Returns how many colour channels a part gives its page. */
static int colour_count(const Part *part) {
    return part->colour == COLOUR_GREY ? 1 : 3;
}

/* Returns how many channels a part's exact samples have in the file. */
static int coded_channel_count(const Part *part) {
    int colours = part->colour == COLOUR_RGB ? 3 : 1;
    return payload_has_alpha(part) ? colours + 1 : colours;
}

/* Copies one of a part's coded channels to a channel of the page. */
static void copy_channel(CodedChannels coded, int coded_channel, const bayesinr_page *page,
                         int page_channel) {
    int bytes = page->type.bytes;
    int page_channels = page->channels;
    uint8_t *page_samples = page->samples;
    int64_t pixels = pixel_count(page);
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        uint64_t bits = sample_at(coded.samples, bytes,
                                  pixel * coded.channels + coded.first_channel + coded_channel);
        set_sample(page_samples, bytes, pixel * page_channels + page_channel, bits);
    }
}

/* Copies an exact part's colours, and any alpha among them, to the page from `first_channel` on. */
static void copy_exact_part(const Part *part, CodedChannels coded, const bayesinr_page *page,
                            int first_channel) {
    int colours = colour_count(part);
    for (int colour = 0; colour < colours; colour++) {
        int coded_channel = part->colour == COLOUR_RGB ? colour : 0;
        copy_channel(coded, coded_channel, page, first_channel + colour);
    }
    if (payload_has_alpha(part)) {
        copy_channel(coded, coded_channel_count(part) - 1, page, first_channel + colours);
    }
}

/* Decodes a part whose payload is exact samples into the page, from `first_channel` on. */
static void read_exact_part(Work *work, const File *file, const Part *part,
                            const bayesinr_page *page, int first_channel) {
    int channels = coded_channel_count(part);
    uint8_t *samples = read_exact_picture(work, file, part, part->payload, channels, page->type);
    copy_exact_part(part, (CodedChannels){.samples = samples, .channels = channels}, page,
                    first_channel);
    release(work, samples);
}

/* Decodes a part's alpha section into the channel that follows the page's colours. */
static void read_alpha_section(Work *work, const File *file, const Part *part,
                               const bayesinr_page *page) {
    uint8_t *alpha =
        read_exact_picture(work, file, part, part->sections[SECTION_ALPHA], 1, page->type);
    copy_channel((CodedChannels){.samples = alpha, .channels = 1}, 0, page, page->colours);
    release(work, alpha);
}

/* Parses the scale section of a lossy part of this page. */
static Scale read_scale(Work *work, Bytes section, const bayesinr_page *page) {
    Scale scale = {0};
    read_byte(work, &section); /* This is the type, which the page has already. */
    scale.offset = read_double(work, &section);
    scale.step = read_double(work, &section);
    if (section.size) {
        int64_t max_bytes = 3 * pixel_count(page) * page->type.bytes;
        scale.exceptions = inflate_up_to(work, section, (uint64_t)max_bytes);
    }
    return scale;
}

/* Converts a canvas's samples to the page's type, and stores them from `first_channel` on. */
static void store_scaled_canvas(Work *work, const Canvas *canvas, Scale scale,
                                const bayesinr_page *page, int first_channel) {
    int bytes = page->type.bytes;
    int64_t pixels = pixel_count(page);
    Bytes unused_exceptions = scale.exceptions;
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        for (int channel = 0; channel < canvas->channels; channel++) {
            uint16_t sample = canvas->samples[pixel * canvas->channels + channel];
            uint64_t bits;
            if (scale.exceptions.size && sample == EXCEPTION_MARKER) {
                /* A cut file may lack the mask that places the markers, and so have too many. Those
                 * that are left over take the first exception. */
                Bytes from_the_first = scale.exceptions;
                Bytes *input = unused_exceptions.size ? &unused_exceptions : &from_the_first;
                bits = read_little_endian(work, input, (size_t)bytes);
            } else {
                /* Halving the terms keeps their sum finite, even across the whole range of float64.
                 */
                double half_value = scale.offset / 2 + scale.step / 2 * sample;
                bits = bits_of_value(page->type, 2 * half_value);
            }
            set_sample(page->samples, bytes, pixel * page->channels + first_channel + channel,
                       bits);
        }
    }
}

/* Stores a canvas's samples, as they are, in the page from `first_channel` on. */
static void store_canvas(Canvas canvas, bayesinr_page page, int first_channel) {
    int64_t pixels = pixel_count(&page);
    if (page.type.bytes == 1 && page.channels == canvas.channels) {
        uint8_t *samples = page.samples; /* This is the usual photo, whose loop vectorises. */
        for (int64_t n = 0; n < pixels * canvas.channels; n++) {
            samples[n] = (uint8_t)canvas.samples[n];
        }
        return;
    }
    for (int channel = 0; channel < canvas.channels; channel++) {
        for (int64_t pixel = 0; pixel < pixels; pixel++) {
            uint16_t sample = canvas.samples[pixel * canvas.channels + channel];
            set_sample(page.samples, page.type.bytes,
                       pixel * page.channels + first_channel + channel, sample);
        }
    }
}

/* Returns a blank canvas for a lossy part. */
static Canvas new_canvas(Work *work, const Part *part) {
    Canvas canvas = {.height = part->height,
                     .width = part->width,
                     .channels = colour_count(part),
                     .has_colour = part->colour == COLOUR_RGB,
                     .low = 0,
                     .high = MAX_LEVEL};
    if (has_section(part, SECTION_RANGE)) {
        const uint8_t *range = part->sections[SECTION_RANGE].data;
        canvas.low = (int)little_endian(range, 2);
        canvas.high = (int)little_endian(range + 2, 2);
    }
    if (has_section(part, SECTION_CURVE)) {
        canvas.linear_peak = has_section(part, SECTION_RANGE) ? UINT16_MAX : UINT8_MAX;
    }
    canvas.samples = ALLOCATE(uint16_t, (int64_t)part->height * part->width * canvas.channels);
    return canvas;
}

/* Decodes a lossy part, applies its sections, and stores it in the page from `first_channel` on. */
static void read_lossy_part(Work *work, File *file, int part_number, const bayesinr_page *page,
                            int first_channel) {
    const Part *part = &file->container.parts[part_number];
    Canvas canvas = new_canvas(work, part);
    decode_lossy(work, file, part_number, &canvas);

    /* The mark comes after the decoding, because a reference that it opened is needed again. */
    void *mark = mark_memory(work);
    apply_overrides(work, file, part, &canvas);
    if (has_section(part, SECTION_SCALE)) {
        Scale scale = read_scale(work, part->sections[SECTION_SCALE], page);
        store_scaled_canvas(work, &canvas, scale, page, first_channel);
    } else {
        store_canvas(canvas, *page, first_channel);
    }
    release_since(work, mark);
    release(work, canvas.samples);
}

/* Returns a page of zeros with the size, channels and type of one of the file's pages. */
static bayesinr_page new_page(Work *work, const Container *container, int page_number) {
    const Part *part = first_part_of_page(container, page_number);
    bayesinr_page page = {.height = part->height,
                          .width = part->width,
                          .colours = colour_count(part),
                          .has_alpha = part_has_alpha(part),
                          .type = part_type(work, part)};
    int further_bands = band_count(container, page_number) - 1;
    page.channels = page.colours + page.has_alpha + further_bands;
    allocate_samples(work, &page);
    return page;
}

/* Decodes all the parts of one page. If the file has exact tiles, `from_tiles` holds the page's
 * samples already. Otherwise its samples are NULL. */
static bayesinr_page read_page(Work *work, File *file, int page_number, CodedChannels from_tiles) {
    const Container *container = &file->container;
    bayesinr_page page = new_page(work, container, page_number);
    for (int band = 0; band < band_count(container, page_number); band++) {
        int part_number = container->first_parts[page_number] + band;
        const Part *part = &container->parts[part_number];
        if (!is_same_type(part_type(work, part), page.type) || (band > 0 && part_has_alpha(part))) {
            fail_damaged(work, "one of its bands does not fit the picture");
        }

        int first_channel = band == 0 ? 0 : page.colours + page.has_alpha + band - 1;
        if (!has_section(part, SECTION_EXACT)) {
            read_lossy_part(work, file, part_number, &page, first_channel);
        } else if (from_tiles.samples) {
            copy_exact_part(part, from_tiles, &page, first_channel);
            from_tiles.first_channel += coded_channel_count(part);
        } else {
            read_exact_part(work, file, part, &page, first_channel);
        }
        if (has_section(part, SECTION_ALPHA)) read_alpha_section(work, file, part, &page);
    }
    return page;
}

/* Returns whether two pages agree in size, channels, alpha, type and no-data. A run of such pages
 * makes one volume of exact tiles. */
static bool pages_are_alike(Work *work, const Container *container, int page, int other_page) {
    const Part *one = first_part_of_page(container, page);
    const Part *other = first_part_of_page(container, other_page);
    bool same_type = is_same_type(part_type(work, one), part_type(work, other));
    bool same_size = one->height == other->height && one->width == other->width;
    bool same_channels = coded_channel_count(one) == coded_channel_count(other) &&
                         payload_has_alpha(one) == payload_has_alpha(other) &&
                         band_count(container, page) == band_count(container, other_page);
    Bytes no_data = one->sections[SECTION_NO_DATA];
    Bytes other_no_data = other->sections[SECTION_NO_DATA];
    bool same_no_data =
        no_data.size == other_no_data.size &&
        (no_data.size == 0 || memcmp(no_data.data, other_no_data.data, no_data.size) == 0);
    return same_type && same_size && same_channels && same_no_data;
}

/* Returns the shape and type of the volume that the run of like pages from `first_page` makes. */
static Volume volume_from_page(Work *work, const Container *container, int first_page) {
    int stop = first_page + 1;
    while (stop < container->page_count && pages_are_alike(work, container, first_page, stop)) {
        stop++;
    }
    const Part *part = first_part_of_page(container, first_page);
    int channels = coded_channel_count(part) + band_count(container, first_page) - 1;
    return (Volume){.sides = {stop - first_page, part->height, part->width, channels},
                    .type = part_type(work, part)};
}

/* Decodes the wanted pages into the image, one run of like pages at a time. */
static void read_wanted_pages(Work *work, File *file, Span wanted) {
    const Container *container = &file->container;
    bayesinr_page *pages = file->decoder->image.pages;
    int64_t next_entry = 0;
    int run_start = 0;
    for (int64_t volume_number = 0; run_start < container->page_count; volume_number++) {
        Volume volume = volume_from_page(work, container, run_start);
        int run_length = (int)volume.sides[SLICES];
        Span slices = {max64(wanted.first - run_start, 0),
                       min64(wanted.stop - run_start, run_length)};
        if (container->has_exact_tiles) {
            volume = read_exact_tiles(work, file, volume_number, volume, slices, &next_entry);
        }

        int64_t slice_bytes =
            volume.sides[ROWS] * volume.sides[COLUMNS] * volume.sides[CHANNELS] * volume.type.bytes;
        for (int64_t slice = slices.first; slice < slices.stop; slice++) {
            CodedChannels from_tiles = {.channels = volume.sides[CHANNELS]};
            if (volume.samples) {
                from_tiles.samples = volume.samples + (slice - slices.first) * slice_bytes;
            }
            int page_number = run_start + (int)slice;
            pages[page_number - wanted.first] = read_page(work, file, page_number, from_tiles);
        }
        release(work, volume.samples);
        run_start += run_length;
    }
}

/* Turns each decoded page's stored values into what its tags say that a viewer shows. */
static void display_pages(Work *work, const File *file, Span wanted) {
    Display display = {.photometric = PHOTOMETRIC_UNKNOWN};
    const uint8_t *parsed_tags = NULL;
    for (int page = (int)wanted.first; page < wanted.stop; page++) {
        /* Pages often share one section, which is then inflated only once. */
        Bytes tags = first_part_of_page(&file->container, page)->sections[SECTION_TAGS];
        if (tags.data != parsed_tags) {
            display = read_display_tags(work, tags);
            parsed_tags = tags.data;
        }
        apply_display(work, &file->decoder->image.pages[page - wanted.first], &display);
    }
}

/* Turns a page of bytes into booleans, in place. A page of wider samples is left alone. */
static void convert_to_booleans(bayesinr_page *page) {
    if (page->type.bytes != 1) return;
    page->type.kind = 'b';
    uint8_t *samples = page->samples;
    int64_t count = pixel_count(page) * page->channels;
    for (int64_t n = 0; n < count; n++) {
        samples[n] = samples[n] > 0;
    }
}

/* Gives the image the axes in a form section, unless a palette or a turn has changed its shape.
 * Booleans were coded as bytes, and become booleans again. */
static void apply_form(Work *work, Bytes section, bayesinr_image *image) {
    Form form = read_form(work, section);
    const bayesinr_page *first = &image->pages[0];
    const int64_t sides[AXIS_COUNT] = {image->pages_in_file, first->height, first->width,
                                       first->channels};
    image->has_form = memcmp(sides, form.volume.sides, sizeof sides) == 0;
    if (!image->has_form) return;
    image->form = form.axes;
    if (form.volume.type.kind == 'b' && first->type.bytes == 1) {
        for (int n = 0; n < image->page_count; n++) {
            convert_to_booleans(&image->pages[n]);
        }
    }
}

/* Returns the name of the codec that coded a part. */
static const char *codec_name(const File *file, const Part *part) {
    if (has_section(part, SECTION_EXACT)) return "exact";
    return file->prior->kind == PHOTO ? "photo" : "bayes";
}

/* Fills the decoder's image with the pages that were asked for, and the first one's metadata. */
void read_parts(Work *work, File *file) {
    const Container *container = &file->container;
    bayesinr_image *image = &file->decoder->image;
    Span wanted = choose_pages(work, file->decoder, container->page_count);
    read_wanted_pages(work, file, wanted);
    display_pages(work, file, wanted);

    const Part *first_wanted = first_part_of_page(container, (int)wanted.first);
    image->codec = codec_name(file, first_wanted);
    read_metadata(work, first_wanted, image);

    const Part *first_in_file = &container->parts[0];
    image->has_reference = has_section(first_in_file, SECTION_REFERENCE);
    if (has_section(first_in_file, SECTION_FORM)) {
        apply_form(work, first_in_file->sections[SECTION_FORM], image);
    }
}
