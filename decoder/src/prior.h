/* Reading a prior's file: "A prior" in docs/format.md.
 *
 * A prior is a safetensors file of trained tensors, with its network's settings as JSON in its
 * metadata. Each codec builds its model from those, by the functions here. */
#ifndef PRIOR_H
#define PRIOR_H

#include "hashes.h"

#define MAX_PRIOR_BYTES (64 << 20)

/* The codec that a prior is for. */
typedef enum { PHOTO, BAYES, EXACT, JPEG } Kind;

/* A member of a JSON object. Its name is without its quotes. */
typedef struct {
    Bytes name;
    Bytes value;
} Member;

/* Views of a prior's file. They only last while its model is being built. */
typedef struct {
    Kind kind;
    Member *entries; /* These are the members of the JSON object that lists the tensors. */
    size_t entry_count;
    Bytes network; /* These are the members of the JSON object of its network's settings. */
    Bytes data;    /* These are the bytes of all its tensors. */
} PriorFile;

/* Gives the hash and the file of a built-in prior, counted from 0. Returns false for the number
 * after the last, and must not be called with any higher. */
bool shipped_prior(int number, uint8_t hash[HASH_BYTES], Bytes *file);

/* Parses a prior's header. It fails if this decoder does not know the prior's version or kind. */
PriorFile parse_prior_file(Work *work, Bytes file);

/* Fails if the network has a setting that is not among `known_keys`, each followed by a space. */
void check_network_keys(Work *work, const PriorFile *prior, const char *known_keys);

/* Returns a setting of the network, or `fallback` if it is absent. False and true are 0 and 1. It
 * fails unless the result is from `low` to `high`. */
int network_setting(Work *work, const PriorFile *prior, const char *key, int fallback, int low,
                    int high);

/* Returns a setting of the network that is true or false. An absent one is false. */
static inline bool network_flag(Work *work, const PriorFile *prior, const char *key) {
    return network_setting(work, prior, key, 0, 0, 1);
}

/* Returns a copy of a tensor of `count` values. `type` is as safetensors names it, such as "I32".
 * The tensor's name is made as by `printf`. */
void *load_tensor(Work *work, const PriorFile *prior, const char *type, int64_t count,
                  const char *name_format, ...) __attribute__((format(printf, 5, 6)));

/* Loads a float32 tensor. It uses the variables named `work` and `prior` in the calling function.
 */
#define LOAD_FLOATS(count, ...) ((float *)load_tensor(work, prior, "F32", count, __VA_ARGS__))

/* Fails with the message that the file's prior is damaged, and why. */
_Noreturn void fail_damaged_prior(Work *work, const char *cause);

#endif
