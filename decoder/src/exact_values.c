/* Turns codes into samples, and converts between values and the bits of a sample of any type. This
 * implements the mapping under "Codes" in docs/format-exact.md.
 *
 * - A code first becomes a 64-bit *number*. One of four kinds of mapping then turns each number
 *   into a sample's bits, in place.
 * - Samples that no number stands for, such as NaN, are *exceptions*, and are listed as they are.
 * - Floats are taken apart and put together by arithmetic, since C has no portable float16. */
#include "exact_parts.h"
#include "unpack.h"

/* A mapping's first number is its kind, plus 4 if it has exceptions, plus 8 times its shift. */
enum { MAPPING_ITSELF, MAPPING_RANKS, MAPPING_GRID, MAPPING_CELLS };
#define MAPPING_KIND_MASK 3
#define MAPPING_HAS_EXCEPTIONS 4
#define MAPPING_SHIFT_UNIT 8
#define MAX_SHIFT 63

#define MISFIT_MAPPING "its mapping does not fit its samples"

/* The layout of an IEEE 754 float. */
typedef struct {
    int mantissa_bits; /* This leaves out the implicit leading 1. */
    int exponent_bias;
} FloatFormat;

/* Some samples, listed one after another. */
typedef struct {
    uint8_t *samples;
    int64_t count;
} SampleList;

/* Returns the layout of a float of 2, 4 or 8 bytes. */
static FloatFormat float_format(Type type) {
    if (type.bytes == 2) return (FloatFormat){.mantissa_bits = 10, .exponent_bias = 15};
    if (type.bytes == 4) return (FloatFormat){.mantissa_bits = 23, .exponent_bias = 127};
    return (FloatFormat){.mantissa_bits = 52, .exponent_bias = 1023};
}

/* Returns a mask of the highest bit of a sample. */
static uint64_t sign_bit(Type type) {
    return UINT64_C(1) << (8 * type.bytes - 1);
}

/* Returns the bits of the integer of this type that is nearest to a value. */
static uint64_t integer_bits(Type type, double value) {
    double depth = ldexp(1, 8 * type.bytes);
    double lowest = type.kind == 'i' ? -depth / 2 : 0;
    /* A double cannot hold the largest 64-bit integer, so there this is the next double below. */
    double highest = fmin(nextafter(lowest + depth, 0), lowest + depth - 1);
    value = clampd(rint(value), lowest, highest);
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

/* Returns the bits of the finite float of this type that is nearest to a value. */
static uint64_t float_bits(Type type, double value) {
    FloatFormat format = float_format(type);
    double largest = ldexp(2 - ldexp(1, -format.mantissa_bits), format.exponent_bias);
    double magnitude = clampd(fabs(value), 0, largest);

    /* Zero and the subnormal numbers share the lowest exponent. */
    int exponent = 1 - format.exponent_bias;
    if (magnitude > 0) exponent = (int)max64(ilogb(magnitude), exponent);

    /* The mantissa's leading 1 is added into the exponent's field, so that starts 1 lower. A
     * mantissa that rounds up carries into it in the same way. */
    uint64_t mantissa = (uint64_t)rint(ldexp(magnitude, format.mantissa_bits - exponent));
    uint64_t exponent_field = (uint64_t)(exponent + format.exponent_bias - 1)
                              << format.mantissa_bits;
    uint64_t sign = signbit(value) ? sign_bit(type) : 0;
    return sign + exponent_field + mantissa;
}

/* Returns the bits of the sample of this type that is nearest to a value. */
uint64_t bits_of_value(Type type, double value) {
    return type.kind == 'f' ? float_bits(type, value) : integer_bits(type, value);
}

/* Returns the value of a float of this type, given its bits without the sign. */
static double float_magnitude(Type type, uint64_t bits) {
    FloatFormat format = float_format(type);
    uint64_t leading_one = UINT64_C(1) << format.mantissa_bits;
    uint64_t mantissa = bits % leading_one;
    int exponent = (int)(bits >> format.mantissa_bits);
    if (exponent > 2 * format.exponent_bias) return mantissa ? NAN : INFINITY;
    if (exponent > 0) mantissa += leading_one;
    return ldexp((double)mantissa,
                 (int)max64(exponent, 1) - format.exponent_bias - format.mantissa_bits);
}

/* Returns the value of the sample of this type that has these bits. */
double value_of_bits(Type type, uint64_t bits) {
    bool is_negative = type.kind != 'u' && (bits & sign_bit(type));
    uint64_t below_the_sign = sign_bit(type) - 1;
    if (type.kind == 'f') {
        double magnitude = float_magnitude(type, bits & below_the_sign);
        return is_negative ? -magnitude : magnitude;
    }
    return is_negative ? -(double)((~bits & below_the_sign) + 1) : (double)bits;
}

/* Reads a remainder of up to 64 bits, which is more than `read_bits` can give at once. */
static inline uint64_t read_remainder(Work *work, BitReader *reader, int count) {
    uint64_t remainder = read_bits(work, reader, (int)min64(count, 32));
    if (count > 32) remainder |= read_bits(work, reader, count - 32) << 32;
    return remainder;
}

/* Reads a list of at most `limit` samples of `bytes` each: a count, and then their deflated bytes.
 */
static SampleList read_list(Work *work, Bytes *input, int bytes, int64_t limit) {
    SampleList list = {.count = read_varint(work, input)};
    if (list.count > limit) fail_damaged(work, "a list in it is too long");
    list.samples = ALLOCATE(uint8_t, list.count * bytes);
    Bytes deflated = read_framed(work, input);
    const uint8_t *byte_planes = inflate_exactly(work, deflated, (uint64_t)(list.count * bytes));
    unshuffle(byte_planes, list.count, bytes, list.samples);
    return list;
}

/* Returns the bits of the sample that has this key. Keys are unsigned, and sort as the samples do.
 */
static uint64_t bits_of_key(Type type, uint64_t key) {
    if (type.kind == 'u') return key;
    bool is_negative_float = type.kind != 'i' && !(key & sign_bit(type));
    return is_negative_float ? ~key : key ^ sign_bit(type);
}

/* Maps numbers that are ranks among the values that occur. Those are listed by the differences
 * between their keys. */
static void map_ranks(Work *work, Bytes *mapping, Type type, uint64_t *numbers, int64_t count) {
    SampleList keys = read_list(work, mapping, type.bytes, MAX_CODE + 1);
    uint64_t sum = 0;
    for (int64_t n = 0; n < keys.count; n++) {
        sum += sample_at(keys.samples, type.bytes, n);
        set_sample(keys.samples, type.bytes, n, sum);
    }
    for (int64_t n = 0; n < count; n++) {
        if (numbers[n] >= (uint64_t)keys.count) fail_damaged(work, "a rank in it has no value");
        numbers[n] = bits_of_key(type, sample_at(keys.samples, type.bytes, (int64_t)numbers[n]));
    }
}

/* Maps signed numbers that count steps on an even grid, within a lowest and a highest sample. */
static void map_grid(Work *work, Bytes *mapping, Type type, uint64_t *numbers, int64_t count) {
    double step = read_double(work, mapping);
    double divisor = read_double(work, mapping);
    double lowest = value_of_bits(type, read_little_endian(work, mapping, (size_t)type.bytes));
    double highest = value_of_bits(type, read_little_endian(work, mapping, (size_t)type.bytes));
    for (int64_t n = 0; n < count; n++) {
        double value = (double)(int64_t)numbers[n] * step / divisor;
        /* Unlike `clampd`, this keeps the sign of a zero. */
        if (value < lowest) {
            value = lowest;
        } else if (value > highest) {
            value = highest;
        }
        numbers[n] = bits_of_value(type, value);
    }
}

/* Maps signed numbers that name cells of floats. The first 2^kept cells are evenly spaced, and
 * later ones widen with the exponent. A remainder then picks one float within the cell. */
static void map_cells(Work *work, Bytes *mapping, Type type, uint64_t *numbers, int64_t count) {
    if (type.kind != 'f') fail_damaged(work, UNSUITABLE_METHOD);
    FloatFormat format = float_format(type);
    int floor_exponent = read_varint_up_to(work, mapping, 2 * format.exponent_bias + 1);
    int kept_bits = read_varint_up_to(work, mapping, format.mantissa_bits);
    int zero_bits = read_varint_up_to(work, mapping, format.mantissa_bits - kept_bits);
    uint64_t even_cell_count = UINT64_C(1) << kept_bits;
    int even_cell_exponent = floor_exponent - format.exponent_bias - kept_bits;

    BitReader remainders = {.data = *mapping};
    for (int64_t n = 0; n < count; n++) {
        if (numbers[n] == 0) continue; /* It stands for +0, whose bits are all zeros too. */
        bool is_negative = (int64_t)numbers[n] < 0;
        uint64_t cell = (is_negative ? -numbers[n] : numbers[n]) - 1;
        uint64_t even_cells = cell < even_cell_count ? cell : even_cell_count;
        int free_bits =
            cell == 0 ? 8 * type.bytes - 1 : format.mantissa_bits + 1 - bit_length(even_cells);
        uint64_t remainder = read_remainder(work, &remainders, free_bits - zero_bits);

        uint64_t bits = float_bits(type, ldexp((double)even_cells, even_cell_exponent));
        bits += (cell - even_cells) << (format.mantissa_bits - kept_bits);
        bits += remainder << zero_bits;
        numbers[n] = is_negative ? bits | sign_bit(type) : bits;
    }
    skip_bits_read(work, mapping, &remainders);
}

/* Reads a framed signed integer of 0 to 8 bytes, and returns it modulo 2^64. */
static uint64_t read_signed_integer(Work *work, Bytes *input) {
    Bytes field = read_framed(work, input);
    if (field.size > 8) fail_damaged(work, "a number in it is too long");
    uint64_t number = little_endian(field.data, field.size);
    bool needs_sign_extension =
        field.size > 0 && field.size < 8 && (field.data[field.size - 1] & 0x80);
    if (needs_sign_extension) number |= UINT64_MAX << (8 * field.size);
    return number;
}

/* Turns numbers into the bits of their samples, by the fields of this kind of mapping. */
static void map_numbers(Work *work, Bytes *mapping, int kind, Type type, uint64_t *numbers,
                        int64_t count) {
    if (kind == MAPPING_RANKS) {
        map_ranks(work, mapping, type, numbers, count);
    } else if (kind == MAPPING_GRID) {
        map_grid(work, mapping, type, numbers, count);
    } else if (kind == MAPPING_CELLS) {
        map_cells(work, mapping, type, numbers, count);
    }
}

/* Fills in samples that depend on their codes alone, by mapping each code once. */
static void map_by_table(Work *work, Bytes mapping, int kind, uint64_t lowest_number,
                         const Codes *codes, const Volume *volume) {
    const int32_t *values = codes->values;
    int64_t size = sample_count(volume);
    int32_t least = codes->max_code;
    int32_t most = 0;
    for (int64_t n = 0; n < size; n++) {
        least = values[n] < least ? values[n] : least;
        most = values[n] > most ? values[n] : most;
    }
    uint64_t *table = ALLOCATE(uint64_t, most + 1);
    for (int32_t code = least; code <= most; code++) {
        table[code] = lowest_number + (uint64_t)code;
    }
    map_numbers(work, &mapping, kind, volume->type, table + least, most - least + 1);
    if (mapping.size) fail_damaged(work, MISFIT_MAPPING);
    uint8_t *samples = volume->samples;
    int bytes = volume->type.bytes;
    for (int64_t n = 0; n < size; n++) {
        set_sample(samples, bytes, n, table[values[n]]);
    }
}

/* Fills in the volume's samples from their codes, as the bytes of `mapping` say. */
void map_codes_to_samples(Work *work, Bytes mapping, const Codes *codes, const Volume *volume) {
    int header = read_varint_up_to(work, &mapping, MAPPING_SHIFT_UNIT * (MAX_SHIFT + 1) - 1);
    int kind = header & MAPPING_KIND_MASK;
    bool has_exceptions = header & MAPPING_HAS_EXCEPTIONS;
    int shift = header / MAPPING_SHIFT_UNIT;
    uint64_t lowest_number = read_signed_integer(work, &mapping);
    int64_t size = sample_count(volume);
    if (!has_exceptions && shift == 0 && kind != MAPPING_CELLS && codes->max_code < size) {
        map_by_table(work, mapping, kind, lowest_number, codes, volume);
        return;
    }

    /* If there are exceptions, the code 0 marks them. Each other code makes a number, with the low
     * bits that were too noisy to predict. */
    int32_t first_code = has_exceptions ? 1 : 0;
    const int32_t *values = codes->values;
    uint64_t *numbers = ALLOCATE(uint64_t, size);
    int64_t count = 0;
    BitReader remainders = {.data = mapping};
    for (int64_t n = 0; n < size; n++) {
        if (values[n] < first_code) continue;
        uint64_t high_bits = (uint64_t)(values[n] - first_code) << shift;
        numbers[count] = high_bits + read_remainder(work, &remainders, shift) + lowest_number;
        count++;
    }
    skip_bits_read(work, &mapping, &remainders);
    map_numbers(work, &mapping, kind, volume->type, numbers, count);

    int bytes = volume->type.bytes;
    SampleList exceptions = {0};
    if (has_exceptions) exceptions = read_list(work, &mapping, bytes, size);
    if (mapping.size || count + exceptions.count != size) fail_damaged(work, MISFIT_MAPPING);

    int64_t next_exception = 0;
    for (int64_t n = 0; n < size; n++) {
        if (values[n] < first_code) {
            set_sample(volume->samples, bytes, n,
                       sample_at(exceptions.samples, bytes, next_exception));
            next_exception++;
        } else {
            set_sample(volume->samples, bytes, n, numbers[n - next_exception]);
        }
    }
}
