/* Looking for a file's prior and its references on disk. */
#ifndef FINDING_H
#define FINDING_H

#include "bayesinr.h"

#define MOST_NAMED 64

typedef struct Read Read;

typedef struct {
    const char *input;                                       /* NULL for standard input. */
    const char *priors[MOST_NAMED], *references[MOST_NAMED]; /* Files or folders, and then NULL. */
    Read *read;
} Search;

/* A whole file, or standard input for NULL, which lasts until `end_search`. One that does not start
 * with `magic` is not read on. With no data, errno says why. */
bayesinr_bytes read_whole(Search *search, const char *path, const char *magic);
void end_search(Search *search);

bool find_prior(void *search, const uint8_t *id, int attempt, bayesinr_bytes *found);
bool find_reference(void *search, const uint8_t *id, int attempt, bayesinr_bytes *found);

#endif
