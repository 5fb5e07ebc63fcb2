/* Relative entropy coding: from bits to a sample of a posterior over weights, and from that to a
 * SIREN. This implements "A SIREN and its blocks" and "A message" in docs/format.md.
 *
 * - The bits do not hold the weights. They seed a hash, which picks each weight's value from the
 *   quantiles of its prior. The encoder searched for bits whose values suit its posterior.
 * - In a *message*, each value depends on a sliding state of the latest bits, as in a trellis. In
 *   the older *blocks*, a run of weights depends on one 16-bit index.
 * - Both take the weights in a fixed pseudo-random order, so that neighbours in the stream are
 *   unrelated. A weight's number in that order is its *place*. */
#include "message.h"

#include "bytes.h"

/* A message picks among 2^14 quantiles of the normal distribution, and a block among 2^12. */
#define MESSAGE_QUANTILE_BITS 14
#define BLOCK_QUANTILE_BITS 12
#define BLOCK_BYTES 2

#define MAX_SHARE (1 << 20)

/* These keep the hashes for the order of the weights, and for their places, apart from the others.
 */
#define ORDER_SEED (1u << 31)
#define PLACE_SEED (1u << 30)

/* A place's hash adds an offset of this many bits to the state, less the place's own bits. */
#define PLACE_OFFSET_BITS 12

/* A weight shifts all its bits into the state, unless it has more than this many. Such a *sharp*
 * weight shifts only a few, and the rest name a cell of its prior directly. */
#define MAX_SHIFT 6
#define SHARP_SHIFT 3
#define MAX_CELL_BITS 32

/* A sharp weight stays this far inside the outermost cells, so that its logit is finite. */
#define CELL_MARGIN (1.0 / 32)

/* Turns a normal value g into g * (linear + cubic * g^2). */
typedef struct {
    double linear;
    double cubic;
} Warp;

/* The warp for each number of bits that a weight shifts in. */
static const Warp LIGHT_TAILS[MAX_SHIFT + 1] = {
    {1, 0}, {1, 0}, {1.05, 0}, {1.08, 0}, {1.1, 0}, {1.1, 0.01}, {1.12, 0.02},
};
static const Warp HEAVY_TAILS[MAX_SHIFT + 1] = {
    {0.92, 0.05}, {0.92, 0.05}, {0.95, 0.05}, {1, 0.05}, {1.05, 0.04}, {1.05, 0.04}, {1.05, 0.04},
};

/* Deals out a number of bits to the places in turn, in proportion to their shares. */
typedef struct {
    int64_t total_bits;
    int64_t total_shares;
    int64_t dealt_bits;
    int64_t dealt_shares;
} BitDealer;

/* Returns a hash of a number, which is different for each. It is MurmurHash3's finaliser. */
static uint32_t scramble(uint32_t x) {
    x += 0x9E3779B9u;
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13) * 0xC2B2AE35u;
    return x ^ x >> 16;
}

/* Returns the normal distribution's quantile at a probability below a half, by Newton's method. The
 * distribution function is convex there, so from a guess above it every step is downward. */
static double normal_quantile(double probability, double guess) {
    double step;
    do {
        double excess = erfc(-guess / sqrt(2)) / 2 - probability;
        step = excess * sqrt(2 * M_PI) * exp(guess * guess / 2);
        guess -= step;
    } while (step > 1e-9);
    return guess;
}

/* Returns the normal distribution's quantiles at the middles of `count` equal shares. */
static double *normal_quantiles(Work *work, int count) {
    double *quantiles = ALLOCATE(double, count);
    double quantile = 0;
    for (int n = count / 2 - 1; n >= 0; n--) {
        quantile = normal_quantile((n + 0.5) / count, quantile);
        quantiles[n] = quantile;
        quantiles[count - 1 - n] = -quantile;
    }
    return quantiles;
}

/* Returns the normal distribution's quantiles, from which a message picks its values. */
double *message_quantiles(Work *work) {
    return normal_quantiles(work, 1 << MESSAGE_QUANTILE_BITS);
}

/* Loads a prior's `count` shares of a message's bits, and checks their range. */
int32_t *load_shares(Work *work, const PriorFile *prior, int count) {
    int32_t *shares = load_tensor(work, prior, "I32", count, "kl_shares");
    for (int n = 0; n < count; n++) {
        if (shares[n] < 1 || shares[n] > MAX_SHARE) {
            fail_damaged_prior(work, "a share is out of range");
        }
    }
    return shares;
}

/* Loads the deviations and the shares of a SIREN's prior. Its means are left to the caller. */
SirenPrior load_siren_prior(Work *work, const PriorFile *prior, SirenShape shape) {
    int first_layer = (shape.features + 1) * shape.hidden;
    int middle_layers = (shape.layer_count - 2) * (shape.hidden + 1) * shape.hidden;
    int last_layer = (shape.hidden + 1) * SIREN_OUTPUTS;
    int skip = (shape.skipped + 1) * SIREN_OUTPUTS;
    SirenPrior siren = {.shape = shape,
                        .weight_count = first_layer + middle_layers + last_layer + skip};
    siren.deviations = LOAD_FLOATS(siren.weight_count, "prior_std");
    siren.shares = load_shares(work, prior, siren.weight_count);
    siren.quantiles = message_quantiles(work);
    return siren;
}

/* Returns the weight at each place: their numbers, sorted by their hashes with a radix sort. */
static uint32_t *shuffled_order(Work *work, int64_t count) {
    uint32_t *order = ALLOCATE(uint32_t, count);
    uint32_t *spare = ALLOCATE(uint32_t, count);
    for (int64_t n = 0; n < count; n++) {
        order[n] = (uint32_t)n;
    }
    for (int shift = 0; shift < 32; shift += 8) {
        int64_t starts[256 + 1] = {0};
        for (int64_t n = 0; n < count; n++) {
            uint8_t digit = (uint8_t)(scramble(ORDER_SEED + order[n]) >> shift);
            starts[digit + 1]++;
        }
        for (int digit = 0; digit < 256; digit++) {
            starts[digit + 1] += starts[digit];
        }
        uint32_t *sorted = spare;
        for (int64_t n = 0; n < count; n++) {
            uint8_t digit = (uint8_t)(scramble(ORDER_SEED + order[n]) >> shift);
            sorted[starts[digit]] = order[n];
            starts[digit]++;
        }
        spare = order;
        order = sorted;
    }
    release(work, spare);
    return order;
}

/* Returns the sum of some shares. */
static int64_t sum_of_shares(const int32_t *shares, int64_t count) {
    int64_t sum = 0;
    for (int64_t n = 0; n < count; n++) {
        sum += shares[n];
    }
    return sum;
}

/* Returns how many bits the next place gets, given its share. */
static inline int64_t deal_bits(BitDealer *dealer, int32_t share) {
    dealer->dealt_shares += share;
    int64_t bits =
        dealer->dealt_shares * dealer->total_bits / dealer->total_shares - dealer->dealt_bits;
    dealer->dealt_bits += bits;
    return bits;
}

/* Takes the next bit off the front of a message. */
static inline uint32_t next_bit(Message *message) {
    int64_t position = message->first_bit;
    message->first_bit++;
    return (message->data[position >> 3] >> (7 - (position & 7))) & 1u;
}

/* Returns the state after the message's next `count` bits have entered it from the top. */
static inline uint32_t shift_into_state(Message *message, uint32_t state, int count) {
    for (int n = 0; n < count; n++) {
        state = state >> 1 | next_bit(message) << (message->state_bits - 1);
    }
    return state;
}

/* Returns the value at a place whose own bits are the top `shift` of the state. The older bits pick
 * a random point on a circle of quantiles, and its own move that on by equal steps. So the values
 * that one place can take are spread evenly. */
static inline float value_of_state(const Message *message, const double *quantiles, uint32_t state,
                                   int shift, int64_t place) {
    int older_bits = message->state_bits - shift;
    uint32_t place_offset =
        scramble(PLACE_SEED + (uint32_t)place) >> (32 - PLACE_OFFSET_BITS + shift);
    uint32_t start = scramble(state % (1u << older_bits) + place_offset);
    uint32_t steps = (uint32_t)((uint64_t)(state >> older_bits) << (32 - shift));
    double normal = quantiles[(start + steps) >> (32 - MESSAGE_QUANTILE_BITS)];
    Warp warp = message->has_heavy_tails ? HEAVY_TAILS[shift] : LIGHT_TAILS[shift];
    return (float)(normal * (warp.linear + warp.cubic * normal * normal));
}

/* Reads a sharp weight's `bit_count` further bits, which name one of some equally likely cells of a
 * logistic distribution. Returns its final value, which `nudge` moves from the cell's middle. */
static float read_sharp_value(Message *message, int64_t bit_count, float nudge) {
    int64_t cell_bits = min64(bit_count, MAX_CELL_BITS);
    double cell = 0;
    double cell_count = 1;
    for (int64_t n = 0; n < cell_bits; n++) {
        cell += cell_count * next_bit(message);
        cell_count *= 2;
    }
    message->first_bit += bit_count - cell_bits;
    double position = clampd(cell + 0.5 + nudge / 4, CELL_MARGIN, cell_count - CELL_MARGIN);
    return (float)log(position / (cell_count - position));
}

/* Returns the whitened values of `count` weights. The message has a head that only fills the state,
 * then each place's bits for the state, and last the sharp weights' further bits. */
float *decode_message(Work *work, Message message, const double *quantiles, const int32_t *shares,
                      int64_t count) {
    float *values = ALLOCATE(float, count);
    if (message.bit_count == 0 || count == 0) return values;
    uint32_t *order = shuffled_order(work, count);
    int head_bits = (int)min64(3 * message.state_bits / 5, message.bit_count / 8);
    const BitDealer first_dealer = {.total_bits = message.bit_count - head_bits,
                                    .total_shares = sum_of_shares(shares, count)};
    int64_t largest_product;
    if (__builtin_mul_overflow(first_dealer.total_shares, message.bit_count, &largest_product)) {
        fail_damaged(work, "it has too many bits");
    }

    uint32_t state = shift_into_state(&message, 0, head_bits);
    BitDealer dealer = first_dealer;
    for (int64_t place = 0; place < count; place++) {
        int64_t bits = deal_bits(&dealer, shares[order[place]]);
        int shift = bits > MAX_SHIFT ? SHARP_SHIFT : (int)bits;
        state = shift_into_state(&message, state, shift);
        values[order[place]] = value_of_state(&message, quantiles, state, shift, place);
    }

    dealer = first_dealer;
    for (int64_t place = 0; place < count; place++) {
        uint32_t weight = order[place];
        int64_t bits = deal_bits(&dealer, shares[weight]);
        if (bits > MAX_SHIFT) {
            values[weight] = read_sharp_value(&message, bits - SHARP_SHIFT, values[weight]);
        }
    }
    release(work, order);
    return values;
}

/* Returns a SIREN's whitened weights from its message, which is `bit_count` bits from `first_bit`.
 */
float *decode_siren_message(Work *work, const SirenPrior *prior, const uint8_t *data,
                            int64_t first_bit, int64_t bit_count) {
    Message message = {.data = data,
                       .first_bit = first_bit,
                       .bit_count = bit_count,
                       .state_bits = SIREN_STATE_BITS};
    return decode_message(work, message, prior->quantiles, prior->shares, prior->weight_count);
}

/* Returns the place at which each block starts, and last the number of weights. The blocks have
 * about equal sums of shares, and each has at least one weight. */
static int64_t *find_block_starts(Work *work, const SirenPrior *prior, const uint32_t *order,
                                  int64_t block_count) {
    int64_t weight_count = prior->weight_count;
    int64_t total_shares = sum_of_shares(prior->shares, weight_count);
    int64_t *starts = ALLOCATE(int64_t, block_count + 1);
    int64_t place = 0;
    int64_t shares_before = 0;
    int64_t surplus = 0; /* The blocks so far have this many weights beyond one each. */
    for (int64_t block = 0; block < block_count; block++) {
        for (; place < weight_count; place++) {
            int64_t shares_after = shares_before + prior->shares[order[place]];
            if (shares_after * block_count > total_shares * block) break;
            shares_before = shares_after;
        }
        surplus = max64(surplus, place - block);
        starts[block] = block + min64(surplus, weight_count - block_count);
    }
    starts[block_count] = weight_count;
    return starts;
}

/* Returns a SIREN's whitened weights from its blocks. A block's index says where its values start
 * in one fixed pseudo-random sequence. With no blocks, the weights are the prior's means. */
float *decode_siren_blocks(Work *work, const SirenPrior *prior, Bytes blocks) {
    int64_t block_count = (int64_t)blocks.size / BLOCK_BYTES;
    float *values = ALLOCATE(float, prior->weight_count);
    if (block_count == 0) return values;
    const uint32_t *order = shuffled_order(work, prior->weight_count);
    const double *quantiles = normal_quantiles(work, 1 << BLOCK_QUANTILE_BITS);
    const int64_t *starts = find_block_starts(work, prior, order, block_count);
    for (int64_t block = 0; block < block_count; block++) {
        uint32_t index = (uint32_t)little_endian(blocks.data + BLOCK_BYTES * block, BLOCK_BYTES);
        for (int64_t place = starts[block]; place < starts[block + 1]; place++) {
            values[order[place]] = (float)quantiles[scramble(index) >> (32 - BLOCK_QUANTILE_BITS)];
            index++;
        }
    }
    return values;
}

/* A cursor in a SIREN's weights, in the order that the format lists them. */
typedef struct {
    const SirenPrior *prior;
    const float *whitened;
    int next;
} WeightReader;

/* Adds the next of the format's layers, (inputs + 1, outputs) with its bias last, into a matrix for
 * the kernels. That has a row for each output, which is `columns` wide and also ends with the bias.
 * The inputs go to the columns from `first_column` on. */
static void add_layer(WeightReader *reader, int inputs, int outputs, float scale, float *matrix,
                      int columns, int first_column) {
    const SirenPrior *prior = reader->prior;
    for (int input = 0; input <= inputs; input++) {
        int column = input < inputs ? first_column + input : columns - 1;
        for (int output = 0; output < outputs; output++) {
            int n = reader->next + input * outputs + output;
            float weight = prior->means[n] + prior->deviations[n] * reader->whitened[n];
            matrix[output * columns + column] += scale * weight;
        }
    }
    reader->next += (inputs + 1) * outputs;
}

/* Returns the SIREN that has these whitened weights, laid out for the kernels. The sine layers are
 * scaled to count turns, and the skip is merged into the last layer. */
Siren build_siren(Work *work, const SirenPrior *prior, const float *whitened) {
    SirenShape shape = prior->shape;
    Siren siren = {.features = shape.features,
                   .hidden = shape.hidden,
                   .skipped = shape.skipped,
                   .layer_count = shape.layer_count};
    WeightReader reader = {.prior = prior, .whitened = whitened};
    float to_turns = (float)(shape.w0 / (2 * M_PI));
    int last = shape.layer_count - 1;
    for (int number = 0; number < last; number++) {
        int inputs = number == 0 ? shape.features : shape.hidden;
        siren.layers[number] = ALLOCATE(float, pad_to_16(shape.hidden) * (inputs + 1));
        add_layer(&reader, inputs, shape.hidden, to_turns, siren.layers[number], inputs + 1, 0);
    }
    int columns = shape.hidden + shape.skipped + 1;
    siren.layers[last] = ALLOCATE(float, pad_to_16(SIREN_OUTPUTS) * columns);
    add_layer(&reader, shape.hidden, SIREN_OUTPUTS, 1, siren.layers[last], columns, 0);
    add_layer(&reader, shape.skipped, SIREN_OUTPUTS, 1, siren.layers[last], columns, shape.hidden);
    return siren;
}
