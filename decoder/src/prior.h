/* A prior's safetensors file. */
#ifndef PRIOR_H
#define PRIOR_H

#include "hashes.h"

#define MAX_PRIOR_BYTES (64 << 20)

typedef enum { PHOTO, BAYES, EXACT } Kind;

/* Its text and data are only there while its model is being made. */
typedef struct {
    Kind kind;
    Bytes header, data, network;
} PriorFile;

/* Those that are built in, counted from 0. False for the one after the last. */
bool shipped_prior(int number, uint8_t hash[HASH_BYTES], Bytes *file);

PriorFile parse_prior_file(Work *work, Bytes file);

/* Refuses a key of its network that is not in `known`, which has a space after each. */
void check_keys(Work *work, const PriorFile *prior, const char *known);
/* A key of its network. A truth is 0 or 1. */
int setting(Work *work, const PriorFile *prior, const char *key, int usual, int low, int high);

/* A copy, with `count` values of a type as safetensors names it. The name is a format. */
void *tensor(Work *work, const PriorFile *prior, const char *type, int64_t count, const char *name,
             ...) __attribute__((format(printf, 5, 6)));
#define FLOATS(count, ...) ((float *)tensor(work, prior, "F32", count, __VA_ARGS__))

_Noreturn void fail_damaged_prior(Work *work, const char *cause);

#endif
