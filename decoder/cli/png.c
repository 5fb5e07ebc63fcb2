/* Writes a PNG file, with no library. docs/decoder.md says what it holds. `write_png`, at the end,
 * is the way in.
 *
 * - Every row has Paeth's filter. Its Deflate (RFC 1951) looks for no matches but runs of one byte,
 *   and relies on Huffman codes. That is quick, and suits photos.
 * - The file is streamed. Each Deflate block is one IDAT chunk, and only one is held at a time. */
#include "png.h"

#include <stdlib.h>
#include <string.h>

#define SIGNATURE "\x89PNG\r\n\x1A\n"
#define SIGNATURE_BYTES 8
#define PAETH_FILTER 4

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
#define CRC_POLYNOMIAL 0xEDB88320u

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

/* A PNG that is being written. */
typedef struct {
    Sink sink;
    void *user;
    uint32_t crc_table[256];
    Adler adler; /* This covers all the filtered bytes so far. */

    size_t pending_count; /* This many filtered bytes wait to be coded as the next block. */
    uint8_t pending[BLOCK_BYTES];

    uint64_t bits; /* These are coded, but do not fill a byte yet. The first is the lowest. */
    int bit_count;
    size_t packed_count; /* This many coded bytes wait to be written as the next chunk. */
    uint8_t packed[MAX_PACKED_BYTES];
} PngWriter;

/* A plain byte, or a run that repeats the byte before it. */
typedef struct {
    int symbol;
    int length;          /* It stands for this many bytes. */
    int extra_bit_count; /* So many bits follow its codeword, to give a run's exact length. */
    uint32_t extra_bits;
} Token;

static const bayesinr_bytes NO_BYTES = {0};

/* Stores a number in four bytes, the highest first. */
static void store_uint32(uint8_t *output, uint32_t number) {
    for (int n = 0; n < 4; n++) {
        output[n] = (uint8_t)(number >> (24 - 8 * n));
    }
}

/* Adds one byte to an Adler-32. */
static inline void add_to_adler(Adler *adler, uint8_t byte) {
    adler->sum += byte;
    if (adler->sum >= ADLER_MODULUS) adler->sum -= ADLER_MODULUS;
    adler->sum_of_sums += adler->sum;
    if (adler->sum_of_sums >= ADLER_MODULUS) adler->sum_of_sums -= ADLER_MODULUS;
}

/* Stores an Adler-32 in four bytes. */
static void store_adler(uint8_t *output, Adler adler) {
    store_uint32(output, adler.sum_of_sums << 16 | adler.sum);
}

/* Fills in the table that takes a CRC-32 on by one byte. */
static void fill_crc_table(uint32_t table[256]) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++) {
            remainder = (remainder >> 1) ^ (remainder & 1 ? CRC_POLYNOMIAL : 0);
        }
        table[byte] = remainder;
    }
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
    for (size_t n = 0; n < bytes.size; n++) {
        crc = writer->crc_table[(crc ^ bytes.data[n]) & 255] ^ (crc >> 8);
    }
    return crc;
}

/* Writes a chunk whose content is `prefix` and then `content`. */
static void write_chunk(const PngWriter *writer, const char *name, bayesinr_bytes prefix,
                        bayesinr_bytes content) {
    write_uint32(writer, (uint32_t)(prefix.size + content.size));
    uint32_t crc = write_with_crc(writer, UINT32_MAX, (bayesinr_bytes){(const uint8_t *)name, 4});
    crc = write_with_crc(writer, crc, prefix);
    crc = write_with_crc(writer, crc, content);
    write_uint32(writer, ~crc);
}

/* Appends `count` bits to the Deflate stream, the lowest first. */
static inline void put_bits(PngWriter *writer, uint32_t value, int count) {
    uint64_t bits = writer->bits | (uint64_t)value << writer->bit_count;
    int bit_count = writer->bit_count + count;
    for (; bit_count >= 8; bit_count -= 8) {
        writer->packed[writer->packed_count] = (uint8_t)bits;
        writer->packed_count++;
        bits >>= 8;
    }
    writer->bits = bits;
    writer->bit_count = bit_count;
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

/* Returns the token that starts at a position among the pending bytes. */
static inline Token token_at(const PngWriter *writer, size_t position) {
    const uint8_t *bytes = writer->pending + position;
    size_t run = 0;
    if (position > 0) {
        while (position + run < writer->pending_count && run < LONGEST_RUN &&
               bytes[run] == bytes[-1]) {
            run++;
        }
    }
    if (run < SHORTEST_RUN) return (Token){.symbol = bytes[0], .length = 1};
    if (run == LONGEST_RUN) return (Token){.symbol = SYMBOL_COUNT - 1, .length = LONGEST_RUN};

    /* After the first eight symbols of length, each four have one more extra bit. */
    Token token = {.length = (int)run};
    uint32_t excess = (uint32_t)run - MIN_MATCH;
    while (excess >> token.extra_bit_count >= 8) {
        token.extra_bit_count++;
    }
    token.extra_bits = excess % (1u << token.extra_bit_count);
    token.symbol =
        FIRST_LENGTH_SYMBOL + 4 * token.extra_bit_count + (int)(excess >> token.extra_bit_count);
    return token;
}

/* Appends a block's header, which gives its code. The lengths are sent in the simplest way: through
 * a code in which each of the 16 takes four bits, and the three kinds of repeat are unused. */
static void put_block_header(PngWriter *writer, const uint8_t *lengths, bool is_last) {
    const int distance_symbols = 2;
    const int length_symbols = 19;
    const int repeat_symbols = 3;
    put_bits(writer, is_last, 1);
    put_bits(writer, DYNAMIC_BLOCK, 2);
    put_bits(writer, SYMBOL_COUNT - FIRST_LENGTH_SYMBOL, 5);
    put_bits(writer, distance_symbols - 1, 5);
    put_bits(writer, length_symbols - 4, 4);
    for (int n = 0; n < length_symbols; n++) {
        put_bits(writer, n < repeat_symbols ? 0 : 4, 3);
    }
    for (int symbol = 0; symbol < SYMBOL_COUNT; symbol++) {
        put_bits(writer, reverse_bits(lengths[symbol], 4), 4);
    }
    for (int n = 0; n < distance_symbols; n++) {
        put_bits(writer, reverse_bits(1, 4), 4);
    }
}

/* Codes the pending bytes as one block, and writes that as a chunk. The last ends with the
 * checksum. */
static void flush_block(PngWriter *writer, bool is_last) {
    /* A code needs two symbols, even if the block has no bytes. */
    uint32_t counts[SYMBOL_COUNT] = {[0] = 1, [END_OF_BLOCK] = 1};
    for (size_t position = 0; position < writer->pending_count;) {
        Token token = token_at(writer, position);
        counts[token.symbol]++;
        position += (size_t)token.length;
    }
    uint8_t lengths[SYMBOL_COUNT];
    find_code_lengths(counts, lengths);
    uint32_t codewords[SYMBOL_COUNT];
    assign_codewords(lengths, codewords);

    put_block_header(writer, lengths, is_last);
    for (size_t position = 0; position < writer->pending_count;) {
        Token token = token_at(writer, position);
        put_bits(writer, codewords[token.symbol], lengths[token.symbol]);
        /* A run's distance is 1, whose codeword is a single 0 after the extra bits. */
        if (token.symbol > END_OF_BLOCK) {
            put_bits(writer, token.extra_bits, token.extra_bit_count + 1);
        }
        position += (size_t)token.length;
    }
    put_bits(writer, codewords[END_OF_BLOCK], lengths[END_OF_BLOCK]);
    if (is_last) {
        put_bits(writer, 0, (8 - writer->bit_count) % 8);
        store_adler(writer->packed + writer->packed_count, writer->adler);
        writer->packed_count += 4;
    }
    write_chunk(writer, "IDAT", NO_BYTES, (bayesinr_bytes){writer->packed, writer->packed_count});
    writer->pending_count = 0;
    writer->packed_count = 0;
}

/* Appends one filtered byte to the picture's data. */
static inline void put_filtered_byte(PngWriter *writer, uint8_t byte) {
    if (writer->pending_count == BLOCK_BYTES) flush_block(writer, false);
    writer->pending[writer->pending_count] = byte;
    writer->pending_count++;
    add_to_adler(&writer->adler, byte);
}

/* Returns whichever of three neighbours is nearest to left + above - corner. */
static inline int paeth_prediction(int left, int above, int corner) {
    int left_distance = abs(above - corner);
    int above_distance = abs(left - corner);
    int corner_distance = abs(left + above - 2 * corner);
    if (left_distance <= above_distance && left_distance <= corner_distance) return left;
    return above_distance <= corner_distance ? above : corner;
}

/* Filters and compresses a page's colours and alpha, and writes them as IDAT chunks. */
static void write_samples(PngWriter *writer, const bayesinr_page *page) {
    ptrdiff_t sample_bytes = page->type.bytes;
    ptrdiff_t pixel_bytes = page->channels * sample_bytes;
    ptrdiff_t written_bytes = (page->colours + page->has_alpha) * sample_bytes;
    ptrdiff_t row_bytes = page->width * pixel_bytes;
    put_bits(writer, ZLIB_HEADER, 16);
    for (ptrdiff_t y = 0; y < page->height; y++) {
        put_filtered_byte(writer, PAETH_FILTER);
        for (ptrdiff_t x = 0; x < page->width; x++) {
            const uint8_t *pixel = (const uint8_t *)page->samples + y * row_bytes + x * pixel_bytes;
            for (ptrdiff_t n = 0; n < written_bytes; n++) {
                /* PNG is big-endian, so the two bytes of a 16-bit sample change places. */
                const uint8_t *byte = pixel + (n ^ (sample_bytes - 1));
                int left = x > 0 ? byte[-pixel_bytes] : 0;
                int above = y > 0 ? byte[-row_bytes] : 0;
                int corner = x > 0 && y > 0 ? byte[-pixel_bytes - row_bytes] : 0;
                put_filtered_byte(writer, (uint8_t)(*byte - paeth_prediction(left, above, corner)));
            }
        }
    }
    flush_block(writer, true);
}

/* Writes an ICC profile's chunk, in Deflate's stored blocks. Returns false if memory runs out. */
static bool write_profile(const PngWriter *writer, bayesinr_bytes profile) {
    size_t max_blocks = profile.size / MAX_STORED_BYTES + 1;
    uint8_t *stream = malloc(profile.size + STORED_HEADER_BYTES * max_blocks + 4);
    if (!stream) return false;
    size_t stream_size = 0;
    for (size_t start = 0; start < profile.size; start += MAX_STORED_BYTES) {
        bool is_last = profile.size - start <= MAX_STORED_BYTES;
        size_t size = is_last ? profile.size - start : MAX_STORED_BYTES;
        const uint8_t header[STORED_HEADER_BYTES] = {is_last, (uint8_t)size, (uint8_t)(size >> 8),
                                                     (uint8_t)~size, (uint8_t)(~size >> 8)};
        memcpy(stream + stream_size, header, sizeof header);
        memcpy(stream + stream_size + sizeof header, profile.data + start, size);
        stream_size += sizeof header + size;
    }
    Adler adler = {.sum = 1};
    for (size_t n = 0; n < profile.size; n++) {
        add_to_adler(&adler, profile.data[n]);
    }
    store_adler(stream + stream_size, adler);

    bayesinr_bytes prefix = {(const uint8_t *)PROFILE_PREFIX, sizeof PROFILE_PREFIX - 1};
    write_chunk(writer, "iCCP", prefix, (bayesinr_bytes){stream, stream_size + 4});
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
bool write_png(Sink sink, void *user, const bayesinr_image *image, const bayesinr_page *page) {
    PngWriter *writer = calloc(1, sizeof *writer);
    if (!writer) return false;
    writer->sink = sink;
    writer->user = user;
    writer->adler.sum = 1;
    fill_crc_table(writer->crc_table);

    write_header(writer, page);
    bool is_complete = write_metadata(writer, image);
    write_samples(writer, page);
    write_chunk(writer, "IEND", NO_BYTES, NO_BYTES);
    free(writer);
    return is_complete;
}
