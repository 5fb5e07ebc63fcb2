/* The methods that need no model, and the fields of those that do. */
#include "exact_parts.h"
#include "unpack.h"

enum { WEBP = 4, FIRST_LINEAR, TWO_COLOURS, ZSTD, LINEAR, LEARNED, GROUPS };

bool needs_network(Bytes data) {
    return data.size && data.data[0] >= LEARNED;
}

static void from_differences(Work *work, Bytes data, int method, const Volume *volume) {
    int bytes = volume->type.bytes;
    int64_t count = sample_count(volume), channels = volume->sides[CHANNELS],
            row = volume->sides[COLUMNS] * channels;
    uint8_t *samples =
        memcpy(volume->samples, inflate_exactly(work, data, (uint64_t)(count * bytes)),
               (size_t)(count * bytes));
    for (int64_t n = row; method & 1 && n < count; n++) {
        set_sample(samples, bytes, n,
                   sample_at(samples, bytes, n) + sample_at(samples, bytes, n - row));
    }
    for (int64_t n = 0; method & 2 && n < count; n++) {
        if (n % row >= channels) {
            set_sample(samples, bytes, n,
                       sample_at(samples, bytes, n) + sample_at(samples, bytes, n - channels));
        }
    }
}

static void from_drawing(Work *work, Bytes data, const Volume *volume) {
    static const int shifts[4][4] = {{8}, {8, 24}, {16, 8, 0}, {16, 8, 0, 24}};
    int64_t height = volume->sides[SLICES] * volume->sides[ROWS], width = volume->sides[COLUMNS],
            channels = volume->sides[CHANNELS];
    if (volume->type.bytes > 1 || channels > 4 || max64(height, width) > 16383) {
        fail_damaged(work, "its method does not suit its samples");
    }
    const uint32_t *pixels = decode_webp(work, data, (int)height, (int)width);
    for (int64_t n = 0; n < sample_count(volume); n++) {
        volume->samples[n] = (uint8_t)(pixels[n / channels] >> shifts[channels - 1][n % channels]);
    }
}

static Codes codes_for(Work *work, const Volume *volume) {
    const int64_t *sides = volume->sides;
    return (Codes){sides[SLICES],   sides[ROWS], sides[COLUMNS],
                   sides[CHANNELS], .period = 1, .values = ALLOCATE(int32_t, sample_count(volume))};
}

static void from_first_linear(Work *work, Bytes data, const Volume *volume) {
    int bytes = volume->type.bytes;
    if (bytes > 2 || volume->sides[CHANNELS] > 4) {
        fail_damaged(work, "its method does not suit its samples");
    }
    Codes codes = codes_for(work, volume);
    int every = 1 << 8 * bytes, count = 0;
    codes.rows *= codes.slices, codes.slices = 1,
                                codes.error = read_varint_up_to(work, &data, 65535);
    Bytes table = read_framed(work, &data);
    const uint8_t *marks = table.size ? inflate_exactly(work, table, (uint64_t)every / 8) : NULL;
    uint16_t *values = ALLOCATE(uint16_t, every);
    for (int n = 0; n < every; n++) {
        if (!marks || marks[n / 8] >> (7 - n % 8) & 1) values[count++] = (uint16_t)n;
    }
    if (!count) fail_damaged(work, "its table of values is empty");
    codes.top = count - 1;
    Range coder = range_of(data, false);
    read_linear(work, &coder, &codes);
    end_range(work, &coder);
    for (int64_t n = 0; n < sample_count(volume); n++) {
        set_sample(volume->samples, bytes, n, values[codes.values[n]]);
    }
}

static void from_codes(Work *work, const Exact *exact, Bytes data, bool is_learned,
                       const Volume *volume) {
    Codes codes = codes_for(work, volume);
    codes.top = read_varint_up_to(work, &data, 1 << 22);
    int both = read_varint_up_to(work, &data, 16 * codes.top + 15);
    codes.error = both / 16, codes.period = both % 16 + 1;
    Bytes mapping = read_framed(work, &data);
    Range coder = range_of(data, false);
    if (is_learned && min64(codes.rows, codes.columns) < 8) {
        fail_damaged(work, "its method does not suit its samples");
    }
    if (is_learned) {
        read_learned(work, exact, &coder, &codes);
    } else {
        read_linear(work, &coder, &codes);
    }
    end_range(work, &coder);
    map_codes(work, mapping, &codes, volume);
}

static void from_groups(Work *work, const Exact *exact, Bytes data, const Volume *volume) {
    int64_t channels = volume->sides[CHANNELS], bytes = volume->type.bytes, first = 0;
    while (data.size) {
        Volume own = *volume;
        int64_t count = own.sides[CHANNELS] = read_varint(work, &data);
        Bytes part = read_framed(work, &data);
        if (!count || count > channels - first || !part.size || part.data[0] == GROUPS) {
            fail_damaged(work, "its groups of channels do not fit");
        }
        own.samples = ALLOCATE(uint8_t, sample_count(&own) * bytes);
        decode_exact(work, exact, part, &own);
        for (int64_t n = 0; n < sample_count(volume) / channels; n++) {
            memcpy(volume->samples + (n * channels + first) * bytes,
                   own.samples + n * count * bytes, (size_t)(count * bytes));
        }
        release(work, own.samples);
        first += count;
    }
    if (first != channels) fail_damaged(work, "its groups of channels do not fit");
}

void decode_exact(Work *work, const Exact *exact, Bytes data, const Volume *volume) {
    void *start = mark_memory(work);
    int method = read_byte(work, &data);
    int64_t count = sample_count(volume);
    if (method < WEBP) {
        from_differences(work, data, method, volume);
    } else if (method == WEBP) {
        from_drawing(work, data, volume);
    } else if (method == FIRST_LINEAR) {
        from_first_linear(work, data, volume);
    } else if (method == TWO_COLOURS) {
        read_two_colours(work, data, volume);
    } else if (method == ZSTD) {
        unshuffle(decode_zstd(work, data, (uint64_t)(count * volume->type.bytes)), count,
                  volume->type.bytes, volume->samples);
    } else if (method < GROUPS) {
        from_codes(work, exact, data, method == LEARNED, volume);
    } else if (method == GROUPS) {
        from_groups(work, exact, data, volume);
    } else {
        fail_damaged(work, "its samples name an unknown method");
    }
    release_since(work, start);
}
