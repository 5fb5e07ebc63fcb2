#include "message.h"

#include "bytes.h"

#define MOST_SHIFT 6
#define PI 3.14159265358979323846

static uint32_t scramble(uint32_t x) {
    x += 0x9E3779B9u;
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13) * 0xC2B2AE35u;
    return x ^ x >> 16;
}

/* By Newton's method. The distribution function is convex below 0, so this closes in from above. */
static double quantile(double share, double above) {
    for (double change = 1; change > 1e-9; above -= change) {
        change = (erfc(-above / sqrt(2)) / 2 - share) * sqrt(2 * PI) * exp(above * above / 2);
    }
    return above;
}

static double *quantiles_of(Work *work, int count) {
    double *values = ALLOCATE(double, count), last = 0;
    for (int n = count / 2 - 1; n >= 0; n--) {
        values[count - 1 - n] = -(values[n] = last = quantile((n + 0.5) / count, last));
    }
    return values;
}

SirenPrior siren_prior_of(Work *work, const PriorFile *prior, int features, int hidden, int depth,
                          int skipped, double w0) {
    SirenPrior own = {
        .features = features, .hidden = hidden, .depth = depth, .skipped = skipped, .w0 = w0};
    own.size =
        (features + 1) * hidden + (depth - 2) * (hidden + 1) * hidden + 3 * (hidden + skipped + 2);
    own.deviations = LOAD_FLOATS(own.size, "prior_std");
    own.shares = load_tensor(work, prior, "I32", own.size, "kl_shares");
    for (int n = 0; n < own.size; n++) {
        if (own.shares[n] < 1 || own.shares[n] > 1 << 20) {
            fail_damaged_prior(work, "a share is out of range");
        }
    }
    own.quantiles = quantiles_of(work, QUANTILES);
    return own;
}

/* The weights' numbers, sorted by their scrambles a byte at a time. */
static uint32_t *shuffled(Work *work, int64_t count) {
    uint32_t *order = ALLOCATE(uint32_t, count), *other = ALLOCATE(uint32_t, count);
    for (int64_t n = 0; n < count; n++) {
        order[n] = (uint32_t)n;
    }
    for (int shift = 0; shift < 32; shift += 8) {
        int64_t starts[257] = {0};
        for (int64_t n = 0; n < count; n++) {
            starts[1 + (scramble(order[n] + (1u << 31)) >> shift & 255)]++;
        }
        for (int n = 0; n < 256; n++) {
            starts[n + 1] += starts[n];
        }
        for (int64_t n = 0; n < count; n++) {
            other[starts[scramble(order[n] + (1u << 31)) >> shift & 255]++] = order[n];
        }
        uint32_t *sorted = other;
        other = order, order = sorted;
    }
    release(work, other);
    return order;
}

static uint32_t next_bit(Stream *stream) {
    int64_t at = stream->first++;
    return stream->data[at >> 3] >> (7 - (at & 7)) & 1u;
}

float *from_message(Work *work, const double *quantiles, const int32_t *shares, int64_t count,
                    Stream stream, int state_bits, bool has_heavy_tails) {
    static const double warps[2][MOST_SHIFT + 1][2] = {
        {{1, 0}, {1, 0}, {1.05, 0}, {1.08, 0}, {1.1, 0}, {1.1, 0.01}, {1.12, 0.02}},
        {{0.92, 0.05},
         {0.92, 0.05},
         {0.95, 0.05},
         {1, 0.05},
         {1.05, 0.04},
         {1.05, 0.04},
         {1.05, 0.04}}};
    float *values = ALLOCATE(float, count);
    if (!stream.count || !count) return values;
    uint32_t *order = shuffled(work, count), state = 0;
    int64_t head = min64(3 * state_bits / 5, stream.count / 8), total = 0, product;
    for (int64_t n = 0; n < count; n++) {
        total += shares[n];
    }
    if (__builtin_mul_overflow(total, stream.count, &product)) {
        fail_damaged(work, "it has too many bits");
    }
    for (int64_t n = 0; n < head; n++) {
        state = state >> 1 | next_bit(&stream) << (state_bits - 1);
    }
    for (int is_for_cells = 0; is_for_cells < 2; is_for_cells++) {
        for (int64_t place = 0, sum = 0, end = 0; place < count; place++) {
            float *value = &values[order[place]];
            int64_t bits = (sum += shares[order[place]]) * (stream.count - head) / total - end;
            end += bits;
            if (!is_for_cells) {
                int shift = bits > MOST_SHIFT ? 3 : (int)bits, kept = state_bits - shift;
                for (int n = 0; n < shift; n++) {
                    state = state >> 1 | next_bit(&stream) << (state_bits - 1);
                }
                uint32_t old =
                    state % (1u << kept) + (scramble((1u << 30) + (uint32_t)place) >> (20 + shift));
                double g = quantiles[((uint32_t)((uint64_t)(state >> kept) << (32 - shift)) +
                                      scramble(old)) >>
                                     18];
                const double *warp = warps[has_heavy_tails][shift];
                *value = (float)(g * (warp[0] + warp[1] * g * g));
            } else if (bits > MOST_SHIFT) {
                double cell = 0, cells = 1;
                for (int64_t n = 0; n < min64(bits - 3, 32); n++, cells *= 2) {
                    cell += cells * next_bit(&stream);
                }
                stream.first += max64(bits - 35, 0);
                double x = clampd(cell + 0.5 + *value / 4, 1.0 / 32, cells - 1.0 / 32);
                *value = (float)log(x / (cells - x));
            }
        }
    }
    release(work, order);
    return values;
}

float *from_blocks(Work *work, const SirenPrior *prior, Bytes blocks) {
    int64_t size = prior->size, count = (int64_t)blocks.size / 2, total = 0;
    float *values = ALLOCATE(float, size);
    if (!count) return values;
    const uint32_t *order = shuffled(work, size);
    const double *quantiles = quantiles_of(work, 4096);
    int64_t *starts = ALLOCATE(int64_t, count + 1);
    for (int64_t n = 0; n < size; n++) {
        total += prior->shares[n];
    }
    for (int64_t block = 0, below = 0, sum = 0, lead = 0; block < count; block++) {
        while (below < size && (sum + prior->shares[order[below]]) * count <= total * block) {
            sum += prior->shares[order[below++]];
        }
        lead = max64(lead, below - block);
        starts[block] = block + min64(size - count, lead);
    }
    starts[count] = size;
    for (int64_t block = 0; block < count; block++) {
        uint32_t index = (uint32_t)little_endian(blocks.data + 2 * block, 2);
        for (int64_t place = starts[block]; place < starts[block + 1]; place++) {
            values[order[place]] = (float)quantiles[scramble(index++) >> 20];
        }
    }
    return values;
}

Siren siren_of(Work *work, const SirenPrior *prior, const float *whitened) {
    Siren siren = {.features = prior->features,
                   .hidden = prior->hidden,
                   .skipped = prior->skipped,
                   .depth = prior->depth};
    for (int number = 0, at = 0; number < prior->depth; number++) {
        bool is_last = number + 1 == prior->depth;
        int own = number ? prior->hidden : prior->features,
            inputs = own + (is_last ? prior->skipped : 0);
        int rows = is_last ? 3 : prior->hidden;
        float scale = is_last ? 1 : (float)(prior->w0 / (2 * PI));
        float *layer = siren.layers[number] = ALLOCATE(float, pad_to_16(rows) * (inputs + 1));
        /* The skip follows the last layer, and each ends with a bias. */
        for (int input = 0; input <= inputs + is_last; input++) {
            for (int row = 0; row < rows; row++, at++) {
                layer[row * (inputs + 1) + (input == own ? inputs : input - (input > own))] +=
                    scale * (prior->mean[at] + prior->deviations[at] * whitened[at]);
            }
        }
    }
    return siren;
}
