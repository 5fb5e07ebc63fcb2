#include "prior.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "bytes.h"
#include "unpack.h"

#define LARGEST 1e4f

void fail_damaged_prior(Work *work, const char *cause) {
    fail(work, BAYESINR_DAMAGED, "its prior is damaged: %s; get another copy", cause);
}

static bool is_blank(uint8_t c) {
    return c <= ' ' || c == ',' || c == ':';
}

/* The next JSON value or key, with its quotes or brackets. It is empty after the last. */
static Bytes next_item(Bytes *text) {
    size_t start = 0, depth = 0;
    while (start < text->size && is_blank(text->data[start])) {
        start++;
    }
    size_t at = start;
    for (bool is_quoted = false; at < text->size; at++) {
        uint8_t c = text->data[at];
        if (is_quoted && c == '\\' && at + 1 < text->size) {
            at++;
        } else if (c == '"') {
            is_quoted = !is_quoted;
        } else if (is_quoted) {
            continue;
        } else if (c == '{' || c == '[') {
            depth++;
        } else if (!depth && is_blank(c)) {
            break;
        } else if (depth && (c == '}' || c == ']')) {
            depth--;
        }
    }
    if (start == at) return (Bytes){0};
    Bytes item = {text->data + start, at - start};
    *text = (Bytes){text->data + at, text->size - at};
    return item;
}

static Bytes inside(Bytes item) {
    return item.size < 2 ? (Bytes){0} : (Bytes){item.data + 1, item.size - 2};
}

static bool is_text(Bytes item, const char *text) {
    return item.size == strlen(text) && starts_with(item, text, item.size);
}

/* `members` is what is between an object's brackets. */
static Bytes member(Bytes members, const char *key) {
    for (Bytes own; (own = next_item(&members)).size;) {
        Bytes value = next_item(&members);
        if (is_text(inside(own), key)) return value;
    }
    return (Bytes){0};
}

static int64_t whole_number(Work *work, Bytes item) {
    if (is_text(item, "true") || is_text(item, "false")) return item.data[0] == 't';
    int64_t number = 0;
    if (!item.size || item.size > 15) fail_damaged_prior(work, "a number is wrong");
    for (size_t n = 0; n < item.size; n++) {
        if (item.data[n] < '0' || item.data[n] > '9') fail_damaged_prior(work, "a number is wrong");
        number = 10 * number + item.data[n] - '0';
    }
    return number;
}

/* Of JSON within a string: only quotes and backslashes matter to its structure. */
static Bytes unescaped(Work *work, Bytes text) {
    uint8_t *plain = ALLOCATE(uint8_t, text.size);
    size_t size = 0;
    for (size_t at = 0; at < text.size; at++) {
        plain[size++] = text.data[at += text.data[at] == '\\' && at + 1 < text.size];
    }
    return (Bytes){plain, size};
}

_Noreturn static void newer(Work *work) {
    fail(work, BAYESINR_UNSUPPORTED, "its prior is from a newer release; upgrade this decoder");
}

PriorFile parse_prior_file(Work *work, Bytes file) {
    if (file.size < 10 || file.size > MAX_PRIOR_BYTES ||
        little_endian(file.data, 8) > file.size - 8) {
        fail_damaged_prior(work, "it is not a bayesinr prior");
    }
    Bytes header = read_bytes(work, &file, read_little_endian(work, &file, 8));
    PriorFile prior = {.header = inside(next_item(&header)), .data = file};
    Bytes text = member(inside(member(prior.header, "__metadata__")), "bayesinr");
    Bytes entry = inside(unescaped(work, inside(text))), config = inside(member(entry, "config"));
    if (whole_number(work, member(entry, "version")) > 3) newer(work);
    Bytes kind = inside(member(config, "kind"));
    if (is_text(kind, "siren")) {
        fail(work, BAYESINR_UNSUPPORTED,
             "it is a siren file, of a network's weights alone; `bayesinr decompress` opens it");
    }
    if (!is_text(kind, "photo") && !is_text(kind, "bayes") && !is_text(kind, "exact")) newer(work);
    prior.kind = kind.data[0] == 'p' ? PHOTO : kind.data[0] == 'b' ? BAYES : EXACT;
    prior.network = inside(member(config, "network"));
    return prior;
}

void check_keys(Work *work, const PriorFile *prior, const char *known) {
    for (Bytes members = prior->network, key; (key = inside(next_item(&members))).size;
         next_item(&members)) {
        const char *own = known;
        while (*own && !(strcspn(own, " ") == key.size && !memcmp(own, key.data, key.size))) {
            own = strchr(own, ' ') + 1;
        }
        if (!*own) newer(work);
    }
}

int setting(Work *work, const PriorFile *prior, const char *key, int usual, int low, int high) {
    Bytes item = member(prior->network, key);
    int64_t value = item.size ? whole_number(work, item) : usual;
    if (value < low || value > high) fail_damaged_prior(work, "a setting is out of range");
    return (int)value;
}

static Bytes content_of(Work *work, const PriorFile *prior, Bytes entry, const char *type) {
    Bytes ends = inside(member(inside(entry), "data_offsets"));
    if (!is_text(inside(member(inside(entry), "dtype")), type)) {
        fail_damaged_prior(work, "a tensor is missing, or has the wrong type");
    }
    int64_t start = whole_number(work, next_item(&ends)),
            stop = whole_number(work, next_item(&ends));
    if (start > stop || (uint64_t)stop > prior->data.size) {
        fail_damaged_prior(work, "it ends too soon");
    }
    return (Bytes){prior->data.data + start, (size_t)(stop - start)};
}

void *tensor(Work *work, const PriorFile *prior, const char *type, int64_t count, const char *name,
             ...) {
    char key[96];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(key, sizeof key - 16, name, arguments);
    va_end(arguments);
    size_t width = (size_t)atoi(type + 1) / 8;
    uint64_t size = (uint64_t)count * width;
    Bytes entry = member(prior->header, key), content = {0};
    if (entry.size && (content = content_of(work, prior, entry, type)).size != size) {
        fail_damaged_prior(work, "a tensor has the wrong shape");
    }
    uint8_t *planes = NULL;
    if (!entry.size) {
        content = content_of(work, prior, member(prior->header, strcat(key, ".deflated")), "U8");
        planes = inflate_exactly(work, content, size);
    }
    uint8_t *values = ALLOCATE(uint8_t, size);
    if (!planes) memcpy(values, content.data, content.size);
    for (size_t byte = 0; planes && byte < width; byte++) {
        for (size_t n = 0; n < (size_t)count; n++) {
            values[n * width + byte] = planes[byte * (size_t)count + n];
        }
    }
    release(work, planes);
    for (int64_t n = 0; !strcmp(type, "F32") && n < count; n++) {
        if (!(fabsf(((float *)values)[n]) <= LARGEST)) {
            fail_damaged_prior(work, "a value is out of range");
        }
    }
    return values;
}
