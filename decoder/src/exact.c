/* Decodes exact samples, by the method that their first byte names: docs/format-exact.md.
 * `decode_exact`, at the end, is the way in.
 *
 * - The methods that wrap Deflate, WebP and Zstandard are finished here. For those that predict
 *   each sample, this file reads the fields, and others decode the stream.
 * - The data does not say what shape or type its samples have. The caller's volume does.
 * - Methods 0 to 7 take the slices as one tall picture. */
#include "exact_parts.h"
#include "unpack.h"

/* The methods. Those from 0 to 3 are Deflate, and are made of these two flags. */
enum { SUMS_DOWN_COLUMNS = 1, SUMS_ALONG_ROWS = 2 };
enum {
    METHOD_WEBP = 4,
    METHOD_OLD_LINEAR,
    METHOD_TWO_COLOURS,
    METHOD_ZSTD,
    METHOD_LINEAR,
    METHOD_LEARNED,
    METHOD_GROUPS,
    METHOD_LANES
};

/* WebP and the old linear filter hold at most RGBA. */
#define MAX_PICTURE_CHANNELS 4
#define MAX_WEBP_SIDE 16383
#define MIN_LEARNED_SIDE 8
#define MAX_PERIOD 16

#define MISFIT_GROUPS "its groups of channels do not fit"

/* Returns whether coded samples may use the network: by their own method, or in one of their
 * groups. */
bool needs_network(Bytes data) {
    return data.size > 0 && (data.data[0] == METHOD_LEARNED || data.data[0] == METHOD_GROUPS);
}

/* Adds to a sample the one that lies `distance` before it, modulo their depth. */
static inline void add_earlier_sample(uint8_t *samples, int bytes, int64_t index,
                                      int64_t distance) {
    uint64_t sum = sample_at(samples, bytes, index) + sample_at(samples, bytes, index - distance);
    set_sample(samples, bytes, index, sum);
}

/* Decodes methods 0 to 3: Deflate of the samples, or of their differences down or across or both.
 */
static void decode_differences(Work *work, Bytes data, int method, const Volume *volume) {
    int bytes = volume->type.bytes;
    int64_t count = sample_count(volume);
    int64_t channels = volume->sides[CHANNELS];
    int64_t row_samples = volume->sides[COLUMNS] * channels;
    uint8_t *samples = volume->samples;
    memcpy(samples, inflate_exactly(work, data, (uint64_t)(count * bytes)),
           (size_t)(count * bytes));
    if (method & SUMS_DOWN_COLUMNS) {
        for (int64_t n = row_samples; n < count; n++) {
            add_earlier_sample(samples, bytes, n, row_samples);
        }
    }
    if (method & SUMS_ALONG_ROWS) {
        for (int64_t row_start = 0; row_start < count; row_start += row_samples) {
            for (int64_t n = channels; n < row_samples; n++) {
                add_earlier_sample(samples, bytes, row_start + n, channels);
            }
        }
    }
}

/* Decodes method 4: a lossless WebP bitstream. Grey is its green. */
static void decode_webp_samples(Work *work, Bytes data, const Volume *volume) {
    /* Each channel lies at this bit of an ARGB pixel, for grey, grey with alpha, RGB and RGBA. */
    static const int shifts[MAX_PICTURE_CHANNELS][MAX_PICTURE_CHANNELS] = {
        {8}, {8, 24}, {16, 8, 0}, {16, 8, 0, 24}};
    int64_t height = volume->sides[SLICES] * volume->sides[ROWS];
    int64_t width = volume->sides[COLUMNS];
    int64_t channels = volume->sides[CHANNELS];
    if (volume->type.bytes > 1 || channels > MAX_PICTURE_CHANNELS ||
        max64(height, width) > MAX_WEBP_SIDE) {
        fail_damaged(work, UNSUITABLE_METHOD);
    }
    const uint32_t *pixels = decode_webp(work, data, (int)height, (int)width);
    uint8_t *samples = volume->samples;
    for (int64_t channel = 0; channel < channels; channel++) {
        int shift = shifts[channels - 1][channel];
        for (int64_t pixel = 0; pixel < height * width; pixel++) {
            samples[pixel * channels + channel] = (uint8_t)(pixels[pixel] >> shift);
        }
    }
}

/* Decodes method 7: Zstandard of the samples' bytes, with all their lowest bytes first. */
static void decode_zstd_samples(Work *work, Bytes data, const Volume *volume) {
    int64_t count = sample_count(volume);
    const uint8_t *byte_planes = decode_zstd(work, data, (uint64_t)(count * volume->type.bytes));
    unshuffle(byte_planes, count, volume->type.bytes, volume->samples);
}

/* Returns codes of a volume's shape, all zero. */
static Codes new_codes(Work *work, const Volume *volume) {
    return (Codes){
        .slices = volume->sides[SLICES],
        .rows = volume->sides[ROWS],
        .columns = volume->sides[COLUMNS],
        .channels = volume->sides[CHANNELS],
        .period = 1,
        .values = ALLOCATE(int32_t, sample_count(volume)),
    };
}

/* Reads method 5's table, which has a bit for each of the `depth` possible values. It writes those
 * that are marked to `values`, and returns how many there are. An empty table marks them all. */
static int read_value_table(Work *work, Bytes table, int depth, uint16_t *values) {
    const uint8_t *marks = table.size ? inflate_exactly(work, table, (uint64_t)depth / 8) : NULL;
    int count = 0;
    for (int value = 0; value < depth; value++) {
        if (!marks || (marks[value / 8] & (0x80 >> (value % 8)))) {
            values[count] = (uint16_t)value;
            count++;
        }
    }
    if (count == 0) fail_damaged(work, "its table of values is empty");
    return count;
}

/* Decodes method 5, which version 2 wrote: the linear filter, on ranks in a table of values. */
static void decode_old_linear(Work *work, Bytes data, const Volume *volume) {
    int bytes = volume->type.bytes;
    if (bytes > 2 || volume->sides[CHANNELS] > MAX_PICTURE_CHANNELS) {
        fail_damaged(work, UNSUITABLE_METHOD);
    }
    Codes codes = new_codes(work, volume);
    codes.rows *= codes.slices;
    codes.slices = 1;
    codes.max_error = read_varint_up_to(work, &data, UINT16_MAX);
    int depth = 1 << (8 * bytes);
    uint16_t *values = ALLOCATE(uint16_t, depth);
    codes.max_code = read_value_table(work, read_framed(work, &data), depth, values) - 1;

    RangeDecoder coder = start_range_decoder(data, false);
    decode_linear(work, &coder, &codes);
    finish_range_decoder(work, &coder);
    int64_t count = sample_count(volume);
    for (int64_t n = 0; n < count; n++) {
        set_sample(volume->samples, bytes, n, values[codes.values[n]]);
    }
}

/* Fills in the codes' values from the range-coded stream of method 8 or 9. */
static void decode_range_coded(Work *work, const Exact *exact, Bytes data, int method,
                               const Codes *codes) {
    RangeDecoder coder = start_range_decoder(data, false);
    if (method == METHOD_LEARNED) {
        if (min64(codes->rows, codes->columns) < MIN_LEARNED_SIDE) {
            fail_damaged(work, UNSUITABLE_METHOD);
        }
        decode_learned(work, exact, &coder, codes);
    } else {
        decode_linear(work, &coder, codes);
    }
    finish_range_decoder(work, &coder);
}

/* Decodes methods 8, 9 and 11: codes that were predicted, and their mapping. */
static void decode_codes(Work *work, const Exact *exact, Bytes data, int method,
                         const Volume *volume) {
    Codes codes = new_codes(work, volume);
    codes.max_code = read_varint_up_to(work, &data, MAX_CODE);
    int error_and_period = read_varint_up_to(work, &data, MAX_PERIOD * (codes.max_code + 1) - 1);
    codes.max_error = error_and_period / MAX_PERIOD;
    codes.period = error_and_period % MAX_PERIOD + 1;
    Bytes mapping = read_framed(work, &data);
    if (method == METHOD_LANES) {
        decode_lanes(work, data, &codes);
    } else {
        decode_range_coded(work, exact, data, method, &codes);
    }
    map_codes_to_samples(work, mapping, &codes, volume);
}

/* Copies all the channels of a group into the volume, from `first_channel` on. */
static void copy_group(const Volume *group, const Volume *volume, int64_t first_channel) {
    int64_t bytes = volume->type.bytes;
    int64_t group_pixel_bytes = group->sides[CHANNELS] * bytes;
    int64_t volume_pixel_bytes = volume->sides[CHANNELS] * bytes;
    int64_t pixels = volume->sides[SLICES] * volume->sides[ROWS] * volume->sides[COLUMNS];
    uint8_t *output = volume->samples + first_channel * bytes;
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        memcpy(output + pixel * volume_pixel_bytes, group->samples + pixel * group_pixel_bytes,
               (size_t)group_pixel_bytes);
    }
}

/* Decodes method 10: groups of channels, each by any other method. */
static void decode_groups(Work *work, const Exact *exact, Bytes data, const Volume *volume) {
    int64_t first_channel = 0;
    while (data.size) {
        int64_t channels = read_varint(work, &data);
        Bytes coded = read_framed(work, &data);
        if (channels == 0 || channels > volume->sides[CHANNELS] - first_channel ||
            coded.size == 0 || coded.data[0] == METHOD_GROUPS) {
            fail_damaged(work, MISFIT_GROUPS);
        }
        Volume group = *volume;
        group.sides[CHANNELS] = channels;
        group.samples = ALLOCATE(uint8_t, sample_count(&group) * group.type.bytes);
        decode_exact(work, exact, coded, &group);
        copy_group(&group, volume, first_channel);
        release(work, group.samples);
        first_channel += channels;
    }
    if (first_channel != volume->sides[CHANNELS]) fail_damaged(work, MISFIT_GROUPS);
}

/* Decodes into the volume's samples, and frees all the memory that it needed to do so. */
void decode_exact(Work *work, const Exact *exact, Bytes data, const Volume *volume) {
    void *mark = mark_memory(work);
    int method = read_byte(work, &data);
    if (method < METHOD_WEBP) {
        decode_differences(work, data, method, volume);
    } else if (method == METHOD_WEBP) {
        decode_webp_samples(work, data, volume);
    } else if (method == METHOD_OLD_LINEAR) {
        decode_old_linear(work, data, volume);
    } else if (method == METHOD_TWO_COLOURS) {
        decode_two_colours(work, data, volume);
    } else if (method == METHOD_ZSTD) {
        decode_zstd_samples(work, data, volume);
    } else if (method == METHOD_LINEAR || method == METHOD_LEARNED || method == METHOD_LANES) {
        decode_codes(work, exact, data, method, volume);
    } else if (method == METHOD_GROUPS) {
        decode_groups(work, exact, data, volume);
    } else {
        fail_damaged(work, "its samples name an unknown method");
    }
    release_since(work, mark);
}
