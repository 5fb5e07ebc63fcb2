/* Reading files, and searching the disk for the prior and the references that one names by id.
 * docs/decoder.md says where the program looks. */
#ifndef SEARCH_H
#define SEARCH_H

#include "bayesinr.h"

/* Every bayesinr file starts with these bytes. */
#define FILE_MAGIC "\xB1\x9E"

/* Each of --prior and --reference may be given this many times. */
#define MAX_NAMED_PATHS 63

/* The files or folders that the user named with one option. */
typedef struct {
    int count;
    const char *paths[MAX_NAMED_PATHS];
} NamedPaths;

typedef struct LoadedFile LoadedFile;

/* Where to search, and the files that have been read so far. */
typedef struct {
    const char *input_path; /* It is NULL for standard input. */
    NamedPaths priors;
    NamedPaths references;
    LoadedFile *newest_file;
} Search;

/* Reads a whole file, or standard input if `path` is NULL. Its bytes last until `end_search`.
 * Reading stops early if they do not start with `magic`. On failure the data is NULL, and errno
 * says why. */
bayesinr_bytes read_whole_file(Search *search, const char *path, const char *magic);

/* Frees every file that has been read. */
void end_search(Search *search);

/* Finds a prior on disk. This is a `bayesinr_finder`, whose `user` is a Search. */
bool find_prior(void *search, const uint8_t *id, int attempt, bayesinr_bytes *found);

/* Finds a reference on disk. This is a `bayesinr_finder`, whose `user` is a Search. */
bool find_reference(void *search, const uint8_t *id, int attempt, bayesinr_bytes *found);

#endif
