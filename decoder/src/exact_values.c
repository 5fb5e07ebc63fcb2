/* From codes to samples, and between numbers and a type's bits. */
#include "exact_parts.h"
#include "unpack.h"

enum { ITSELF, RANKS, GRID, CELLS };

static int mantissa_bits(Type type) {
    return type.bytes == 2 ? 10 : type.bytes == 4 ? 23 : 52;
}
static int exponent_bias(Type type) {
    return type.bytes == 2 ? 15 : type.bytes == 4 ? 127 : 1023;
}
static uint64_t top_bit(Type type) {
    return UINT64_C(1) << (8 * type.bytes - 1);
}

uint64_t bits_of_value(Type type, double value) {
    if (type.kind != 'f') {
        double span = ldexp(1, 8 * type.bytes), low = type.kind == 'i' ? -span / 2 : 0;
        value = clampd(rint(value), low, fmin(nextafter(low + span, 0), low + span - 1));
        return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    }
    int bits = mantissa_bits(type), bias = exponent_bias(type), exponent;
    double size = clampd(fabs(value), 0, ldexp(2 - ldexp(1, -bits), bias));
    frexp(size, &exponent);
    exponent = size > 0 ? (int)max64(exponent - 1, 1 - bias) : 1 - bias;
    /* A mantissa that rounds up carries into the exponent. */
    return (signbit(value) ? top_bit(type) : 0) + ((uint64_t)(exponent + bias - 1) << bits) +
           (uint64_t)rint(ldexp(size, bits - exponent));
}

double value_of_bits(Type type, uint64_t bits) {
    bool is_negative = type.kind != 'u' && bits & top_bit(type);
    if (type.kind != 'f') {
        return is_negative ? -(double)((~bits & (top_bit(type) - 1)) + 1) : (double)bits;
    }
    int width = mantissa_bits(type), bias = exponent_bias(type),
        exponent = (int)((bits & (top_bit(type) - 1)) >> width);
    uint64_t one = UINT64_C(1) << width, mantissa = bits % one;
    double size = exponent > 2 * bias ? (mantissa ? NAN : INFINITY)
                                      : ldexp((double)(mantissa + (exponent ? one : 0)),
                                              (int)max64(exponent, 1) - bias - width);
    return is_negative ? -size : size;
}

static uint64_t remainder_of(Work *work, BitReader *bits, int count) {
    uint64_t low = read_bits(work, bits, (int)min64(count, 32));
    return count > 32 ? low | read_bits(work, bits, count - 32) << 32 : low;
}

static uint8_t *list_of(Work *work, Bytes *from, int bytes, int64_t limit, int64_t *count) {
    if ((*count = read_varint(work, from)) > limit) fail_damaged(work, "a list in it is too long");
    uint8_t *values = ALLOCATE(uint8_t, *count * bytes);
    unshuffle(inflate_exactly(work, read_framed(work, from), (uint64_t)(*count * bytes)), *count,
              bytes, values);
    return values;
}

static void from_ranks(Work *work, Bytes *mapping, Type type, uint64_t *numbers, int64_t count) {
    int64_t length;
    uint8_t *keys = list_of(work, mapping, type.bytes, (1 << 22) + 1, &length);
    for (int64_t n = 1; n < length; n++) {
        set_sample(keys, type.bytes, n,
                   sample_at(keys, type.bytes, n) + sample_at(keys, type.bytes, n - 1));
    }
    for (int64_t n = 0; n < count; n++) {
        if (numbers[n] >= (uint64_t)length) fail_damaged(work, "a rank in it has no value");
        uint64_t key = sample_at(keys, type.bytes, (int64_t)numbers[n]);
        numbers[n] = type.kind == 'u'                          ? key
                     : type.kind == 'i' || key & top_bit(type) ? key ^ top_bit(type)
                                                               : ~key;
    }
}

static void from_grid(Work *work, Bytes *mapping, Type type, uint64_t *numbers, int64_t count) {
    double step = read_double(work, mapping), divisor = read_double(work, mapping);
    double low = value_of_bits(type, read_little_endian(work, mapping, (size_t)type.bytes));
    double high = value_of_bits(type, read_little_endian(work, mapping, (size_t)type.bytes));
    for (int64_t n = 0; n < count; n++) {
        double value = (double)(int64_t)numbers[n] * step / divisor;
        numbers[n] = bits_of_value(type, value < low ? low : value > high ? high : value);
    }
}

static void from_cells(Work *work, Bytes *mapping, Type type, uint64_t *numbers, int64_t count) {
    if (type.kind != 'f') fail_damaged(work, "its method does not suit its samples");
    int width = mantissa_bits(type), bias = exponent_bias(type),
        floor = read_varint_up_to(work, mapping, 2 * bias + 1);
    int kept = read_varint_up_to(work, mapping, width),
        zeros = read_varint_up_to(work, mapping, width - kept);
    BitReader bits = {*mapping, 0};
    for (int64_t n = 0; n < count; n++) {
        if (!numbers[n]) continue;
        bool is_negative = numbers[n] >> 63;
        uint64_t cell = (is_negative ? -numbers[n] : numbers[n]) - 1,
                 dense = cell < UINT64_C(1) << kept ? cell : UINT64_C(1) << kept;
        uint64_t remainder = remainder_of(
            work, &bits, cell ? width + 1 - zeros - bit_length(dense) : 8 * type.bytes - 1 - zeros);
        uint64_t size = bits_of_value(type, ldexp((double)dense, floor - bias - kept)) +
                        ((cell - dense) << (width - kept)) + (remainder << zeros);
        numbers[n] = size | (is_negative ? top_bit(type) : 0);
    }
    read_bytes(work, mapping, (bits.position + 7) / 8);
}

void map_codes(Work *work, Bytes mapping, const Codes *codes, const Volume *volume) {
    int head = read_varint_up_to(work, &mapping, 8 * 64 - 1), kind = head % 4,
        has_exceptions = head >> 2 & 1, shift = head / 8;
    Bytes start = read_framed(work, &mapping);
    if (start.size > 8) fail_damaged(work, "a number in it is too long");
    uint64_t low = little_endian(start.data, start.size);
    if (start.size % 8 && start.data[start.size - 1] >= 128) low |= UINT64_MAX << 8 * start.size;
    int64_t size = sample_count(volume), count = 0, exceptions = 0;
    uint64_t *numbers = ALLOCATE(uint64_t, size);
    BitReader bits = {mapping, 0};
    for (int64_t n = 0; n < size; n++) {
        if (codes->values[n] >= has_exceptions) {
            numbers[count++] = ((uint64_t)(codes->values[n] - has_exceptions) << shift) +
                               remainder_of(work, &bits, shift) + low;
        }
    }
    read_bytes(work, &mapping, (bits.position + 7) / 8);
    if (kind != ITSELF) {
        (kind == RANKS  ? from_ranks
         : kind == GRID ? from_grid
                        : from_cells)(work, &mapping, volume->type, numbers, count);
    }
    int bytes = volume->type.bytes;
    const uint8_t *listed =
        has_exceptions ? list_of(work, &mapping, bytes, size, &exceptions) : NULL;
    if (mapping.size || count + exceptions != size) {
        fail_damaged(work, "its mapping does not fit its samples");
    }
    for (int64_t n = 0, next = 0; n < size; n++) {
        set_sample(
            volume->samples, bytes, n,
            codes->values[n] >= has_exceptions ? *numbers++ : sample_at(listed, bytes, next++));
    }
}
