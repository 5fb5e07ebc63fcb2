/* Reads the settings and tensors in a prior's safetensors file: "A prior" in docs/format.md.
 *
 * - JSON is not parsed into a tree. An *item* is the text of one key or value, with its quotes or
 *   brackets, and an object is searched again for each key. Only the long list of tensors is
 *   split into its members once.
 * - The search does not validate. Whatever is malformed simply reads as absent, and so fails later.
 * - The settings are JSON within a string of the header's own JSON, so they are unescaped first. */
#include "prior.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "bytes.h"
#include "unpack.h"

#define NEWEST_PRIOR_VERSION 3

/* The file starts with its header's length in this many bytes. The least header is "{}". */
#define LENGTH_BYTES 8
#define MIN_PRIOR_BYTES (LENGTH_BYTES + 2)

/* The format limits every float to this magnitude. */
#define MAX_FLOAT 1e4f

/* A number of this many digits cannot overflow, even when it is multiplied by a value's size. */
#define MAX_DIGITS 15

#define MAX_NAME_BYTES 80
#define DEFLATED_SUFFIX ".deflated"

/* Fails with the message that the file's prior is damaged, and why. */
void fail_damaged_prior(Work *work, const char *cause) {
    fail(work, BAYESINR_DAMAGED, "its prior is damaged: %s; get another copy", cause);
}

/* Fails because the prior has a version, a kind or a setting that this release does not know. */
_Noreturn static void fail_newer(Work *work) {
    fail(work, BAYESINR_UNSUPPORTED, "its prior is from a newer release; upgrade this decoder");
}

/* Returns whether a character lies between items: it is white space, a comma or a colon. */
static bool is_separator(uint8_t character) {
    return character <= ' ' || character == ',' || character == ':';
}

/* Takes the next item off the front of some JSON, and returns it. It is empty after the last. */
static Bytes next_item(Bytes *text) {
    size_t start = 0;
    while (start < text->size && is_separator(text->data[start])) {
        start++;
    }

    size_t end = start;
    size_t depth = 0;
    bool is_in_string = false;
    for (; end < text->size; end++) {
        uint8_t character = text->data[end];
        if (character == '"') {
            is_in_string = !is_in_string;
        } else if (is_in_string) {
            if (character == '\\' && end + 1 < text->size) end++;
        } else if (character == '{' || character == '[') {
            depth++;
        } else if (depth > 0 && (character == '}' || character == ']')) {
            depth--;
        } else if (depth == 0 && is_separator(character)) {
            break;
        }
    }
    if (start == end) return (Bytes){0};
    Bytes item = {text->data + start, end - start};
    *text = (Bytes){text->data + end, text->size - end};
    return item;
}

/* Returns what is between an item's quotes or brackets. */
static Bytes contents(Bytes item) {
    return item.size < 2 ? (Bytes){0} : (Bytes){item.data + 1, item.size - 2};
}

/* Returns whether some bytes are exactly this text. */
static bool equals(Bytes bytes, const char *text) {
    return bytes.size == strlen(text) && starts_with(bytes, text, bytes.size);
}

/* Returns the item that a key has among an object's members, or an empty one if it is absent. */
static Bytes find_member(Bytes members, const char *key) {
    while (true) {
        Bytes name = next_item(&members);
        if (name.size == 0) return (Bytes){0};
        Bytes value = next_item(&members);
        if (equals(contents(name), key)) return value;
    }
}

/* Splits an object's members, and returns how many there are. `list` may be NULL, to count them. */
static size_t split_members(Bytes members, Member *list) {
    for (size_t count = 0;; count++) {
        Bytes name = next_item(&members);
        if (name.size == 0) return count;
        Bytes value = next_item(&members);
        if (list) list[count] = (Member){contents(name), value};
    }
}

/* Returns the item that a name has in a prior's header, or an empty one if it is absent. */
static Bytes find_entry(const PriorFile *prior, const char *name) {
    size_t length = strlen(name);
    for (size_t n = 0; n < prior->entry_count; n++) {
        Member entry = prior->entries[n];
        if (entry.name.size == length && starts_with(entry.name, name, length)) return entry.value;
    }
    return (Bytes){0};
}

/* Returns the contents of the object, array or string that a key has among an object's members. */
static Bytes member_contents(Bytes members, const char *key) {
    return contents(find_member(members, key));
}

/* Returns the value of an item that is a whole number from 0 up, or false or true. */
static int64_t parse_whole_number(Work *work, Bytes item) {
    if (equals(item, "false")) return 0;
    if (equals(item, "true")) return 1;
    if (item.size == 0 || item.size > MAX_DIGITS) fail_damaged_prior(work, "a number is wrong");
    int64_t number = 0;
    for (size_t n = 0; n < item.size; n++) {
        if (item.data[n] < '0' || item.data[n] > '9') fail_damaged_prior(work, "a number is wrong");
        number = 10 * number + item.data[n] - '0';
    }
    return number;
}

/* Returns a copy of a string's contents with each escaping backslash dropped. That is right for
 * quotes and backslashes, and no other escape matters to the structure of the JSON within. */
static Bytes unescape(Work *work, Bytes text) {
    uint8_t *plain = ALLOCATE(uint8_t, text.size);
    size_t size = 0;
    for (size_t n = 0; n < text.size; n++) {
        if (text.data[n] == '\\' && n + 1 < text.size) n++;
        plain[size] = text.data[n];
        size++;
    }
    return (Bytes){plain, size};
}

/* Returns the kind of prior that has this name, or fails if this decoder has no codec for it. */
static Kind parse_kind(Work *work, Bytes name) {
    if (equals(name, "photo")) return PHOTO;
    if (equals(name, "bayes")) return BAYES;
    if (equals(name, "exact")) return EXACT;
    if (equals(name, "jpeg")) return JPEG;
    if (equals(name, "siren")) {
        fail(work, BAYESINR_UNSUPPORTED,
             "it is a siren file, of a network's weights alone; `bayesinr decompress` opens it");
    }
    fail_newer(work);
}

/* Parses a prior's header, and finds its kind, its network's settings and its tensors' bytes. */
PriorFile parse_prior_file(Work *work, Bytes file) {
    if (file.size < MIN_PRIOR_BYTES || file.size > MAX_PRIOR_BYTES ||
        little_endian(file.data, LENGTH_BYTES) > file.size - LENGTH_BYTES) {
        fail_damaged_prior(work, "it is not a bayesinr prior");
    }
    uint64_t header_bytes = read_little_endian(work, &file, LENGTH_BYTES);
    Bytes json = read_bytes(work, &file, header_bytes);
    Bytes header = contents(next_item(&json));
    PriorFile prior = {.entry_count = split_members(header, NULL), .data = file};
    prior.entries = ALLOCATE(Member, prior.entry_count);
    split_members(header, prior.entries);

    Bytes metadata = contents(find_entry(&prior, "__metadata__"));
    Bytes description = contents(unescape(work, member_contents(metadata, "bayesinr")));
    if (parse_whole_number(work, find_member(description, "version")) > NEWEST_PRIOR_VERSION) {
        fail_newer(work);
    }
    Bytes config = member_contents(description, "config");
    prior.kind = parse_kind(work, member_contents(config, "kind"));
    prior.network = member_contents(config, "network");
    return prior;
}

/* Returns whether a word is in a list, in which each is followed by a space. */
static bool is_listed(Bytes word, const char *list) {
    for (; *list; list = strchr(list, ' ') + 1) {
        if (strcspn(list, " ") == word.size && memcmp(list, word.data, word.size) == 0) return true;
    }
    return false;
}

/* Fails if the network has a setting that is not among `known_keys`. It might change the decoding.
 */
void check_network_keys(Work *work, const PriorFile *prior, const char *known_keys) {
    Bytes members = prior->network;
    while (true) {
        Bytes key = contents(next_item(&members));
        if (key.size == 0) return;
        if (!is_listed(key, known_keys)) fail_newer(work);
        next_item(&members);
    }
}

/* Returns a setting of the network, or `fallback`, and fails unless it is from `low` to `high`. */
int network_setting(Work *work, const PriorFile *prior, const char *key, int fallback, int low,
                    int high) {
    Bytes item = find_member(prior->network, key);
    int64_t value = item.size ? parse_whole_number(work, item) : fallback;
    if (value < low || value > high) fail_damaged_prior(work, "a setting is out of range");
    return (int)value;
}

/* Returns the bytes of the tensor that has this entry in the header. It must have this type. */
static Bytes tensor_bytes(Work *work, const PriorFile *prior, Bytes entry, const char *type) {
    Bytes members = contents(entry);
    if (!equals(member_contents(members, "dtype"), type)) {
        fail_damaged_prior(work, "a tensor is missing, or has the wrong type");
    }
    Bytes offsets = member_contents(members, "data_offsets");
    int64_t start = parse_whole_number(work, next_item(&offsets));
    int64_t stop = parse_whole_number(work, next_item(&offsets));
    if (start > stop || (uint64_t)stop > prior->data.size) {
        fail_damaged_prior(work, "it ends too soon");
    }
    return (Bytes){prior->data.data + start, (size_t)(stop - start)};
}

/* Returns the values of a tensor that is held as its shuffled and deflated bytes. */
static uint8_t *inflate_tensor(Work *work, const PriorFile *prior, const char *name, int64_t count,
                               int value_bytes) {
    char key[MAX_NAME_BYTES + sizeof DEFLATED_SUFFIX];
    snprintf(key, sizeof key, "%s" DEFLATED_SUFFIX, name);
    Bytes deflated = tensor_bytes(work, prior, find_entry(prior, key), "U8");
    uint8_t *byte_planes = inflate_exactly(work, deflated, (uint64_t)(count * value_bytes));
    uint8_t *values = ALLOCATE(uint8_t, count * value_bytes);
    unshuffle(byte_planes, count, value_bytes, values);
    release(work, byte_planes);
    return values;
}

/* Fails if any float is too large, or is not a number. */
static void check_floats(Work *work, const float *values, int64_t count) {
    int64_t sound_count = 0;
    for (int64_t n = 0; n < count; n++) {
        sound_count += fabsf(values[n]) <= MAX_FLOAT;
    }
    if (sound_count < count) fail_damaged_prior(work, "a value is out of range");
}

/* Returns a copy of a tensor, which is held plainly or deflated, and must have `count` values. */
void *load_tensor(Work *work, const PriorFile *prior, const char *type, int64_t count,
                  const char *name_format, ...) {
    char name[MAX_NAME_BYTES];
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(name, sizeof name, name_format, arguments);
    va_end(arguments);
    int value_bytes = atoi(type + 1) / 8; /* A type is a letter and a count of bits. */

    void *values;
    Bytes entry = find_entry(prior, name);
    if (entry.size) {
        Bytes stored = tensor_bytes(work, prior, entry, type);
        if (stored.size != (uint64_t)(count * value_bytes)) {
            fail_damaged_prior(work, "a tensor has the wrong shape");
        }
        values = ALLOCATE(uint8_t, stored.size);
        memcpy(values, stored.data, stored.size);
    } else {
        values = inflate_tensor(work, prior, name, count, value_bytes);
    }
    if (strcmp(type, "F32") == 0) check_floats(work, values, count);
    return values;
}
