/* Writes a PNG file, with no library. docs/decoder.md says what it holds. `write_png`, at the end,
 * is the way in.
 *
 * - Every row has Paeth's filter. Its Deflate (RFC 1951) looks for no matches but runs of one byte,
 *   and relies on Huffman codes. That is quick, and suits photos. A stored PNG has neither.
 * - The file is streamed. Each Deflate block is one IDAT chunk, and only one is held at a time. */
#include "png.h"

#include <stdlib.h>
#include <string.h>

#include "src/crc.h"

#define SIGNATURE "\x89PNG\r\n\x1A\n"
#define SIGNATURE_BYTES 8
#define NO_FILTER 0
#define PAETH_FILTER 4

/* A pixel has at most four samples of two bytes. */
#define MAX_PIXEL_BYTES 8

/* The bits of a colour type. */
#define HAS_COLOUR 2
#define HAS_ALPHA 4

/* A text's key has at most 79 bytes. In iTXt, five zeros then say that the text is not compressed,
 * and has no language. */
#define MAX_KEY_BYTES 79
#define ZEROS_AFTER_KEY 5
#define XMP_KEY "XML:com.adobe.xmp"

/* A profile's chunk starts with a name, a zero, a zero for its method, and zlib's header. */
#define PROFILE_PREFIX "ICC Profile\0\0\x78\1"

/* These are zlib's first two bytes, lowest first: Deflate with a window of 32 KiB. */
#define ZLIB_HEADER 0x0178
#define ADLER_MODULUS 65521

/* Adler-32 is summed in this many lanes, for at most this many steps before it could overflow. */
#define ADLER_LANES 32
#define MAX_ADLER_STEPS 4096

/* A stored block has a header of five bytes. */
#define MAX_STORED_BYTES 65535
#define STORED_HEADER_BYTES 5

/* A coded block holds this many bytes. No codeword has more than 15 bits, so it packs into twice
 * that, and a header. */
#define BLOCK_BYTES (1 << 17)
#define MAX_PACKED_BYTES (2 * BLOCK_BYTES + 1024)
#define MAX_CODEWORD_BITS 15
#define DYNAMIC_BLOCK 2

/* The symbols are the 256 bytes, the end of a block, and then the lengths of runs. */
#define SYMBOL_COUNT 286
#define END_OF_BLOCK 256
#define FIRST_LENGTH_SYMBOL 257
#define MIN_MATCH 3

/* A shorter run is cheaper as plain bytes. The longest has the last symbol to itself. */
#define SHORTEST_RUN 4
#define LONGEST_RUN 258

/* The two sums of zlib's checksum, Adler-32. */
typedef struct {
    uint32_t sum;
    uint32_t sum_of_sums;
} Adler;

/* A plain byte, or a run that repeats the byte before it. */
typedef struct {
    uint16_t symbol;
    /* So many bits follow its codeword. They give a run's exact length, and then its distance. */
    uint8_t extra_bit_count;
    uint8_t extra_bits;
} Token;

/* The end of a Deflate stream that is being written. */
typedef struct {
    uint8_t *next; /* The next whole byte goes here. */
    uint64_t bits; /* These do not fill a byte yet. The first is the lowest. */
    int bit_count;
} BitWriter;

/* A PNG that is being written. */
typedef struct {
    Sink sink;
    void *user;
    PngPacking packing;
    CrcTables crc_tables;
    Adler adler; /* This covers all the filtered bytes in earlier blocks. */

    size_t pending_count; /* This many filtered bytes wait to be coded as the next block. */
    uint8_t pending[BLOCK_BYTES];
    Token tokens[BLOCK_BYTES];

    BitWriter stream; /* It writes into `packed`, which waits to be written as the next chunk. */
    uint8_t packed[MAX_PACKED_BYTES];
} PngWriter;

static const bayesinr_bytes NO_BYTES = {0};

/* Stores a number in four bytes, the highest first. */
static void store_uint32(uint8_t *output, uint32_t number) {
    for (int n = 0; n < 4; n++) {
        output[n] = (uint8_t)(number >> (24 - 8 * n));
    }
}

/* Adds some bytes to an Adler-32. They are dealt out to lanes, whose sums are independent. */
static void add_to_adler(Adler *adler, bayesinr_bytes bytes) {
    uint64_t sum = adler->sum;
    uint64_t sum_of_sums = adler->sum_of_sums;
    size_t done = 0;
    while (bytes.size - done >= ADLER_LANES) {
        uint32_t sums[ADLER_LANES] = {0};
        uint32_t sums_of_sums[ADLER_LANES] = {0};
        size_t steps = (bytes.size - done) / ADLER_LANES;
        if (steps > MAX_ADLER_STEPS) steps = MAX_ADLER_STEPS;
        for (size_t step = 0; step < steps; step++) {
            for (size_t lane = 0; lane < ADLER_LANES; lane++) {
                sums[lane] += bytes.data[done + lane];
                sums_of_sums[lane] += sums[lane];
            }
            done += ADLER_LANES;
        }
        sum_of_sums += sum * steps * ADLER_LANES;
        for (uint64_t lane = 0; lane < ADLER_LANES; lane++) {
            sum_of_sums += (uint64_t)sums_of_sums[lane] * ADLER_LANES - lane * sums[lane];
            sum += sums[lane];
        }
        sum %= ADLER_MODULUS;
        sum_of_sums %= ADLER_MODULUS;
    }
    for (; done < bytes.size; done++) {
        sum += bytes.data[done];
        sum_of_sums += sum;
    }
    *adler = (Adler){(uint32_t)(sum % ADLER_MODULUS), (uint32_t)(sum_of_sums % ADLER_MODULUS)};
}

/* Stores an Adler-32 in four bytes. */
static void store_adler(uint8_t *output, Adler adler) {
    store_uint32(output, adler.sum_of_sums << 16 | adler.sum);
}

/* Writes a number in four bytes. */
static void write_uint32(const PngWriter *writer, uint32_t number) {
    uint8_t bytes[4];
    store_uint32(bytes, number);
    writer->sink(writer->user, bytes, sizeof bytes);
}

/* Writes some bytes of a chunk, and returns its running CRC with them added. */
static uint32_t write_with_crc(const PngWriter *writer, uint32_t crc, bayesinr_bytes bytes) {
    if (bytes.size) writer->sink(writer->user, bytes.data, bytes.size);
    return extend_crc(&writer->crc_tables, crc, bytes);
}

/* Writes a chunk whose content is `prefix` and then `content`. */
static void write_chunk(const PngWriter *writer, const char *name, bayesinr_bytes prefix,
                        bayesinr_bytes content) {
    write_uint32(writer, (uint32_t)(prefix.size + content.size));
    uint32_t crc = write_with_crc(writer, 0, (bayesinr_bytes){(const uint8_t *)name, 4});
    crc = write_with_crc(writer, crc, prefix);
    crc = write_with_crc(writer, crc, content);
    write_uint32(writer, crc);
}

/* Appends `count` bits to a stream, the lowest first. It may overwrite eight bytes past the end. */
static inline void put_bits(BitWriter *stream, uint32_t value, int count) {
    uint64_t bits = stream->bits | (uint64_t)value << stream->bit_count;
    int bit_count = stream->bit_count + count;
    memcpy(stream->next, &bits, sizeof bits);
    stream->next += bit_count >> 3;
    stream->bits = bits >> (bit_count & ~7);
    stream->bit_count = bit_count & 7;
}

/* Writes each symbol's depth in Huffman's tree for these weights, and returns the greatest. A
 * symbol of weight 0 is left out. The array has room for the tree's inner nodes too. */
static int find_huffman_depths(uint32_t weights[2 * SYMBOL_COUNT], uint8_t *depths) {
    int parents[2 * SYMBOL_COUNT] = {0};
    for (int new_node = SYMBOL_COUNT;; new_node++) {
        int lightest = -1;
        int second = -1;
        for (int node = 0; node < new_node; node++) {
            if (weights[node] == 0 || parents[node]) continue;
            if (lightest < 0 || weights[node] < weights[lightest]) {
                second = lightest;
                lightest = node;
            } else if (second < 0 || weights[node] < weights[second]) {
                second = node;
            }
        }
        if (second < 0) break;
        weights[new_node] = weights[lightest] + weights[second];
        parents[lightest] = new_node;
        parents[second] = new_node;
    }

    int greatest = 0;
    for (int symbol = 0; symbol < SYMBOL_COUNT; symbol++) {
        depths[symbol] = 0;
        for (int node = symbol; parents[node]; node = parents[node]) {
            depths[symbol]++;
        }
        if (depths[symbol] > greatest) greatest = depths[symbol];
    }
    return greatest;
}

/* Writes the length of each symbol's codeword. The counts are flattened until none is too long. */
static void find_code_lengths(const uint32_t *counts, uint8_t *lengths) {
    for (int shift = 0;; shift++) {
        uint32_t weights[2 * SYMBOL_COUNT];
        for (int symbol = 0; symbol < SYMBOL_COUNT; symbol++) {
            weights[symbol] = counts[symbol] ? (counts[symbol] >> shift) + 1 : 0;
        }
        if (find_huffman_depths(weights, lengths) <= MAX_CODEWORD_BITS) return;
    }
}

/* Returns a codeword's bits in reverse, since Deflate sends its highest first. */
static uint32_t reverse_bits(uint32_t codeword, int length) {
    uint32_t reversed = 0;
    for (int bit = 0; bit < length; bit++) {
        reversed = reversed << 1 | (codeword >> bit & 1);
    }
    return reversed;
}

/* Writes the canonical codeword of each symbol that has a length, ready to be sent. */
static void assign_codewords(const uint8_t *lengths, uint32_t *codewords) {
    uint32_t next = 0;
    for (int length = 1; length <= MAX_CODEWORD_BITS; length++) {
        for (int symbol = 0; symbol < SYMBOL_COUNT; symbol++) {
            if (lengths[symbol] == length) {
                codewords[symbol] = reverse_bits(next, length);
                next++;
            }
        }
        next *= 2;
    }
}

/* Returns the token for a run of this length. Its distance is 1, whose codeword is a single 0. */
static Token token_of_run(size_t length) {
    if (length == LONGEST_RUN) return (Token){.symbol = SYMBOL_COUNT - 1, .extra_bit_count = 1};

    /* After the first eight symbols of length, each four have one more extra bit. */
    size_t excess = length - MIN_MATCH;
    size_t bit_count = 0;
    while (excess >> bit_count >= 8) {
        bit_count++;
    }
    return (Token){
        .symbol = (uint16_t)(FIRST_LENGTH_SYMBOL + 4 * bit_count + (excess >> bit_count)),
        .extra_bit_count = (uint8_t)(bit_count + 1),
        .extra_bits = (uint8_t)(excess % (1u << bit_count))};
}

/* Turns the pending bytes into tokens, counts each symbol, and returns how many tokens there are.
 */
static size_t find_tokens(PngWriter *writer, uint32_t *counts) {
    size_t token_count = 0;
    size_t size = writer->pending_count;
    for (size_t position = 0; position < size;) {
        const uint8_t *bytes = writer->pending + position;
        Token token = {.symbol = bytes[0]};
        size_t length = 1;
        if (position > 0 && size - position >= SHORTEST_RUN &&
            memcmp(bytes - 1, bytes, SHORTEST_RUN) == 0) {
            while (position + length < size && length < LONGEST_RUN && bytes[length] == bytes[0]) {
                length++;
            }
            token = token_of_run(length);
        }
        writer->tokens[token_count] = token;
        token_count++;
        counts[token.symbol]++;
        position += length;
    }
    return token_count;
}

/* Appends a block's header, which gives its code. The lengths are sent in the simplest way: through
 * a code in which each of the 16 takes four bits, and the three kinds of repeat are unused. */
static void put_block_header(BitWriter *stream, const uint8_t *lengths, bool is_last) {
    const int distance_symbols = 2;
    const int length_symbols = 19;
    const int repeat_symbols = 3;
    put_bits(stream, is_last, 1);
    put_bits(stream, DYNAMIC_BLOCK, 2);
    put_bits(stream, SYMBOL_COUNT - FIRST_LENGTH_SYMBOL, 5);
    put_bits(stream, distance_symbols - 1, 5);
    put_bits(stream, length_symbols - 4, 4);
    for (int n = 0; n < length_symbols; n++) {
        put_bits(stream, n < repeat_symbols ? 0 : 4, 3);
    }
    for (int symbol = 0; symbol < SYMBOL_COUNT; symbol++) {
        put_bits(stream, reverse_bits(lengths[symbol], 4), 4);
    }
    for (int n = 0; n < distance_symbols; n++) {
        put_bits(stream, reverse_bits(1, 4), 4);
    }
}

/* Appends the pending bytes to the stream as a block with its own Huffman code. */
static void put_coded_block(PngWriter *writer, bool is_last) {
    /* A code needs two symbols, even if the block has no bytes. */
    uint32_t counts[SYMBOL_COUNT] = {[0] = 1, [END_OF_BLOCK] = 1};
    size_t token_count = find_tokens(writer, counts);
    uint8_t lengths[SYMBOL_COUNT];
    find_code_lengths(counts, lengths);
    uint32_t codewords[SYMBOL_COUNT];
    assign_codewords(lengths, codewords);

    put_block_header(&writer->stream, lengths, is_last);
    BitWriter stream = writer->stream; /* A copy can stay in registers. */
    for (size_t n = 0; n < token_count; n++) {
        Token token = writer->tokens[n];
        int length = lengths[token.symbol];
        put_bits(&stream, codewords[token.symbol] | (uint32_t)token.extra_bits << length,
                 length + token.extra_bit_count);
    }
    put_bits(&stream, codewords[END_OF_BLOCK], lengths[END_OF_BLOCK]);
    writer->stream = stream;
}

/* Writes some bytes as a stored block, and returns where it ends. */
static uint8_t *store_block(uint8_t *output, bayesinr_bytes bytes, bool is_last) {
    size_t size = bytes.size;
    const uint8_t header[STORED_HEADER_BYTES] = {is_last, (uint8_t)size, (uint8_t)(size >> 8),
                                                 (uint8_t)~size, (uint8_t)(~size >> 8)};
    memcpy(output, header, sizeof header);
    memcpy(output + sizeof header, bytes.data, size);
    return output + sizeof header + size;
}

/* Packs the pending bytes as one block, and writes that as a chunk. The last ends with the
 * checksum. */
static void flush_block(PngWriter *writer, bool is_last) {
    BitWriter *stream = &writer->stream;
    bayesinr_bytes pending = {writer->pending, writer->pending_count};
    add_to_adler(&writer->adler, pending);
    if (writer->packing == PNG_STORED) {
        stream->next = store_block(stream->next, pending, is_last);
    } else {
        put_coded_block(writer, is_last);
    }
    if (is_last) {
        put_bits(stream, 0, (8 - stream->bit_count) % 8);
        store_adler(stream->next, writer->adler);
        stream->next += 4;
    }
    bayesinr_bytes packed = {writer->packed, (size_t)(stream->next - writer->packed)};
    write_chunk(writer, "IDAT", NO_BYTES, packed);
    writer->pending_count = 0;
    stream->next = writer->packed;
}

/* Appends filtered bytes to the picture's data. */
static void put_filtered_bytes(PngWriter *writer, const uint8_t *bytes, size_t count) {
    size_t capacity = writer->packing == PNG_STORED ? MAX_STORED_BYTES : BLOCK_BYTES;
    while (count > 0) {
        if (writer->pending_count == capacity) flush_block(writer, false);
        size_t taken = capacity - writer->pending_count;
        if (taken > count) taken = count;
        memcpy(writer->pending + writer->pending_count, bytes, taken);
        writer->pending_count += taken;
        bytes += taken;
        count -= taken;
    }
}

/* Returns how far apart two numbers are. They are kept to 16 bits, of which a vector holds most. */
static inline int16_t distance_between(int16_t a, int16_t b) {
    int16_t difference = (int16_t)(a - b);
    int16_t opposite = (int16_t)(b - a);
    return difference > opposite ? difference : opposite;
}

/* Returns whichever of three neighbours is nearest to left + above - corner. */
static inline int16_t paeth_prediction(int16_t left, int16_t above, int16_t corner) {
    int16_t left_distance = distance_between(above, corner);
    int16_t above_distance = distance_between(left, corner);
    int16_t corner_distance = distance_between((int16_t)(left + above), (int16_t)(2 * corner));
    int16_t other = above_distance <= corner_distance ? above : corner;
    int16_t other_distance = above_distance <= corner_distance ? above_distance : corner_distance;
    return left_distance <= other_distance ? left : other;
}

/* Writes a row's bytes less Paeth's predictions. A pixel of zeros lies before both rows. */
static void filter_row(const uint8_t *row, const uint8_t *above, ptrdiff_t row_bytes,
                       ptrdiff_t pixel_bytes, uint8_t *restrict filtered) {
    for (ptrdiff_t n = 0; n < row_bytes; n++) {
        int16_t prediction =
            paeth_prediction(row[n - pixel_bytes], above[n], above[n - pixel_bytes]);
        filtered[n] = (uint8_t)(row[n] - prediction);
    }
}

/* Copies a row's colours and alpha. PNG is big-endian, so a 16-bit sample's bytes change places. */
static void gather_row(const bayesinr_page *page, ptrdiff_t y, uint8_t *restrict row) {
    ptrdiff_t width = page->width;
    ptrdiff_t sample_bytes = page->type.bytes;
    ptrdiff_t pixel_bytes = page->channels * sample_bytes;
    ptrdiff_t written_bytes = (page->colours + page->has_alpha) * sample_bytes;
    const uint8_t *pixels = (const uint8_t *)page->samples + y * width * pixel_bytes;
    if (sample_bytes == 1 && written_bytes == pixel_bytes) {
        memcpy(row, pixels, (size_t)(width * pixel_bytes));
        return;
    }
    for (ptrdiff_t x = 0; x < width; x++) {
        for (ptrdiff_t n = 0; n < written_bytes; n++) {
            row[x * written_bytes + n] = pixels[x * pixel_bytes + (n ^ (sample_bytes - 1))];
        }
    }
}

/* Filters and packs a page's colours and alpha, and writes them as IDAT chunks. Returns false if
 * memory runs out. */
static bool write_samples(PngWriter *writer, const bayesinr_page *page) {
    ptrdiff_t pixel_bytes = (page->colours + page->has_alpha) * page->type.bytes;
    ptrdiff_t row_bytes = page->width * pixel_bytes;
    ptrdiff_t pitch = MAX_PIXEL_BYTES + row_bytes;
    uint8_t *rows =
        calloc(3, (size_t)pitch); /* Two take turns, and the last is the filtered one. */
    if (!rows) return false;
    uint8_t *filtered = rows + 2 * pitch;
    const uint8_t filter = writer->packing == PNG_STORED ? NO_FILTER : PAETH_FILTER;
    put_bits(&writer->stream, ZLIB_HEADER, 16);
    for (ptrdiff_t y = 0; y < page->height; y++) {
        uint8_t *row = rows + y % 2 * pitch + MAX_PIXEL_BYTES;
        const uint8_t *above = rows + (y + 1) % 2 * pitch + MAX_PIXEL_BYTES;
        gather_row(page, y, row);
        if (filter == PAETH_FILTER) filter_row(row, above, row_bytes, pixel_bytes, filtered);
        put_filtered_bytes(writer, &filter, 1);
        put_filtered_bytes(writer, filter == PAETH_FILTER ? filtered : row, (size_t)row_bytes);
    }
    flush_block(writer, true);
    free(rows);
    return true;
}

/* Writes an ICC profile's chunk, in Deflate's stored blocks. Returns false if memory runs out. */
static bool write_profile(const PngWriter *writer, bayesinr_bytes profile) {
    size_t max_blocks = profile.size / MAX_STORED_BYTES + 1;
    uint8_t *stream = malloc(profile.size + STORED_HEADER_BYTES * max_blocks + 4);
    if (!stream) return false;
    uint8_t *end = stream;
    for (size_t start = 0; start < profile.size; start += MAX_STORED_BYTES) {
        bool is_last = profile.size - start <= MAX_STORED_BYTES;
        size_t size = is_last ? profile.size - start : MAX_STORED_BYTES;
        end = store_block(end, (bayesinr_bytes){profile.data + start, size}, is_last);
    }
    Adler adler = {.sum = 1};
    add_to_adler(&adler, profile);
    store_adler(end, adler);

    bayesinr_bytes prefix = {(const uint8_t *)PROFILE_PREFIX, sizeof PROFILE_PREFIX - 1};
    write_chunk(writer, "iCCP", prefix, (bayesinr_bytes){stream, (size_t)(end - stream) + 4});
    free(stream);
    return true;
}

/* Writes a text's chunk. PNG takes only a short key of Latin-1, so the key is cut, and any byte
 * that is not printable ASCII becomes '?'. A zero in a key starts the text's language, which is
 * dropped. */
static void write_text(const PngWriter *writer, bayesinr_bytes key, bayesinr_bytes text) {
    uint8_t prefix[MAX_KEY_BYTES + ZEROS_AFTER_KEY] = {0};
    size_t size = 0;
    for (; size < key.size && size < MAX_KEY_BYTES && key.data[size] != 0; size++) {
        uint8_t byte = key.data[size];
        prefix[size] = byte >= ' ' && byte <= '~' ? byte : '?';
    }
    if (size > 0) {
        write_chunk(writer, "iTXt", (bayesinr_bytes){prefix, size + ZEROS_AFTER_KEY}, text);
    }
}

/* Writes a chunk, unless it would be empty. */
static void write_optional_chunk(const PngWriter *writer, const char *name,
                                 bayesinr_bytes content) {
    if (content.size) write_chunk(writer, name, NO_BYTES, content);
}

/* Writes the chunks of an image's colour space and metadata. Returns false if memory runs out. */
static bool write_metadata(const PngWriter *writer, const bayesinr_image *image) {
    static const uint8_t perceptual_intent = 0;
    write_optional_chunk(writer, "cICP", image->code_points);
    if (image->is_srgb && image->profile.size == 0) {
        write_chunk(writer, "sRGB", NO_BYTES, (bayesinr_bytes){&perceptual_intent, 1});
    }
    write_optional_chunk(writer, "gAMA", image->gamma);
    write_optional_chunk(writer, "cHRM", image->primaries);
    write_optional_chunk(writer, "eXIf", image->exif);
    if (image->xmp.size) {
        write_text(writer, (bayesinr_bytes){(const uint8_t *)XMP_KEY, strlen(XMP_KEY)}, image->xmp);
    }
    for (int n = 0; n < image->text_count; n++) {
        write_text(writer, image->texts[2 * n], image->texts[2 * n + 1]);
    }
    return image->profile.size == 0 || write_profile(writer, image->profile);
}

/* Writes the signature, and the chunk that gives the page's size, depth and colour type. */
static void write_header(const PngWriter *writer, const bayesinr_page *page) {
    uint8_t header[13] = {0};
    store_uint32(header, (uint32_t)page->width);
    store_uint32(header + 4, (uint32_t)page->height);
    header[8] = (uint8_t)(8 * page->type.bytes);
    header[9] =
        (uint8_t)((page->colours == 3 ? HAS_COLOUR : 0) | (page->has_alpha ? HAS_ALPHA : 0));
    writer->sink(writer->user, SIGNATURE, SIGNATURE_BYTES);
    write_chunk(writer, "IHDR", NO_BYTES, (bayesinr_bytes){header, sizeof header});
}

/* Writes a page's colours and alpha as a PNG, with the image's colour space and metadata. Returns
 * false if memory runs out. */
bool write_png(Sink sink, void *user, const bayesinr_image *image, const bayesinr_page *page,
               PngPacking packing) {
    PngWriter *writer = calloc(1, sizeof *writer);
    if (!writer) return false;
    writer->sink = sink;
    writer->user = user;
    writer->adler.sum = 1;
    writer->packing = packing;
    writer->stream.next = writer->packed;
    fill_crc_tables(&writer->crc_tables);

    write_header(writer, page);
    bool is_complete = write_metadata(writer, image) && write_samples(writer, page);
    write_chunk(writer, "IEND", NO_BYTES, NO_BYTES);
    free(writer);
    return is_complete;
}
