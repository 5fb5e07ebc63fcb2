/* Reads files, and searches the disk for the prior and the references that one names by id.
 * docs/decoder.md says where it looks, and docs/format.md defines the ids.
 *
 * - A file's name says nothing of its id, so each candidate is read and hashed.
 * - Several files may have one id. The library then asks again, and the search starts over and
 *   passes by the matches that it has offered already.
 * - A file or a folder that cannot be read is passed by in silence. */
#include "search.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_PRIOR_BYTES (64 << 20)
#define FIRST_READ_BYTES 4096

/* A file's third byte has both these bits set if it is a file of tiles. */
#define TILED_FLAGS 3
#define CHECKSUM_BYTES 4

/* A fit keeps its earlier priors in a folder whose name ends with this. */
#define CHECKPOINTS_SUFFIX ".checkpoints"

#ifdef __APPLE__
#define DATA_FOLDER_IN_HOME "Library/Application Support"
#else
#define DATA_FOLDER_IN_HOME ".local/share"
#endif

/* A file's bytes, in a list of all that have been read. */
struct LoadedFile {
    LoadedFile *older;
    uint8_t data[];
};

/* One search for a prior or a reference. */
typedef struct {
    Search *search;
    const uint8_t *id;
    bool is_prior;
    int matches_to_pass; /* This many were offered in earlier attempts. */
    bayesinr_bytes *result;
} Query;

/* Reads a stream to its end, or until it is seen not to start with `magic`. Returns the bytes in
 * new memory and sets their size, or returns NULL and leaves the cause in errno. */
static LoadedFile *read_stream(FILE *stream, const char *magic, size_t *size) {
    LoadedFile *file = NULL;
    size_t capacity = 0;
    *size = 0;
    while (true) {
        capacity = 2 * capacity + FIRST_READ_BYTES;
        LoadedFile *larger =
            capacity < SIZE_MAX / 2 ? realloc(file, sizeof *file + capacity) : NULL;
        if (larger) {
            file = larger;
            *size += fread(file->data + *size, 1, capacity - *size, stream);
        }
        if (!larger || ferror(stream)) {
            int error = larger ? errno : ENOMEM;
            free(file);
            errno = error;
            return NULL;
        }
        if (*size < capacity || memcmp(file->data, magic, strlen(magic)) != 0) return file;
    }
}

/* Reads a whole file, or standard input if `path` is NULL, and keeps it until `end_search`. */
bayesinr_bytes read_whole_file(Search *search, const char *path, const char *magic) {
    FILE *stream = path ? fopen(path, "rb") : stdin;
    if (!stream) return (bayesinr_bytes){0};
    size_t size;
    LoadedFile *file = read_stream(stream, magic, &size);
    int error = errno;
    if (path) fclose(stream);
    if (!file) {
        errno = error;
        return (bayesinr_bytes){0};
    }
    file->older = search->newest_file;
    search->newest_file = file;
    return (bayesinr_bytes){file->data, size};
}

/* Frees the file that was read last. */
static void free_newest_file(Search *search) {
    LoadedFile *newest = search->newest_file;
    search->newest_file = newest->older;
    free(newest);
}

/* Frees every file that has been read. */
void end_search(Search *search) {
    while (search->newest_file) {
        free_newest_file(search);
    }
}

/* Returns whether a stream ends with the checksum that a reference's id starts with. */
static bool ends_with_checksum(FILE *stream, const uint8_t *id) {
    uint8_t checksum[CHECKSUM_BYTES];
    if (fseek(stream, -CHECKSUM_BYTES, SEEK_END) != 0 ||
        !fread(checksum, sizeof checksum, 1, stream)) {
        return false;
    }
    return memcmp(checksum, id, sizeof checksum) == 0;
}

/* Returns whether a file could be the reference with this id, from a few bytes at its ends. A file
 * of tiles has its checksum in the middle, so it always could. */
static bool may_be_reference(const char *path, const uint8_t *id) {
    FILE *stream = fopen(path, "rb");
    if (!stream) return false;
    uint8_t start[3];
    bool is_candidate = false;
    if (fread(start, sizeof start, 1, stream) &&
        memcmp(start, FILE_MAGIC, strlen(FILE_MAGIC)) == 0) {
        is_candidate = (start[2] & TILED_FLAGS) == TILED_FLAGS || ends_with_checksum(stream, id);
    }
    fclose(stream);
    return is_candidate;
}

/* Returns whether some bytes have the id that is sought. */
static bool has_id(const Query *query, bayesinr_bytes candidate) {
    uint8_t id[BAYESINR_FILE_ID_BYTES];
    if (query->is_prior) {
        bayesinr_prior_id(candidate, id);
        return memcmp(id, query->id, BAYESINR_PRIOR_ID_BYTES) == 0;
    }
    bayesinr_file_id(candidate, id);
    return memcmp(id, query->id, BAYESINR_FILE_ID_BYTES) == 0;
}

/* Returns whether a path is the file that is sought, and if so sets the query's result. */
static bool try_file(Query *query, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return false;
    bool is_worth_reading =
        query->is_prior ? status.st_size <= MAX_PRIOR_BYTES : may_be_reference(path, query->id);
    if (!is_worth_reading) return false;
    bayesinr_bytes candidate = read_whole_file(query->search, path, "");
    if (!candidate.data) return false;
    if (has_id(query, candidate)) {
        if (query->matches_to_pass == 0) {
            *query->result = candidate;
            return true;
        }
        query->matches_to_pass--;
    }
    free_newest_file(query->search);
    return false;
}

/* Returns whether a name ends with a suffix. */
static bool ends_with(const char *name, const char *suffix) {
    size_t name_length = strlen(name);
    size_t suffix_length = strlen(suffix);
    return name_length >= suffix_length && strcmp(name + name_length - suffix_length, suffix) == 0;
}

/* Returns the suffix that the sought file must have. In a folder that is *near*, which the user
 * named or which holds a file that they named, a reference may have any. */
static const char *required_suffix(const Query *query, bool is_near) {
    if (query->is_prior) return ".safetensors";
    return is_near ? "" : ".bin";
}

/* Tries the files in a folder. A prior is also sought one level down, in folders of checkpoints.
 * The root is the empty path. */
static bool try_folder(Query *query, const char *folder, bool is_near) {
    DIR *entries = opendir(*folder ? folder : "/");
    if (!entries) return false;
    bool enters_checkpoints = query->is_prior && !ends_with(folder, CHECKPOINTS_SUFFIX);
    bool is_found = false;
    while (!is_found) {
        const struct dirent *entry = readdir(entries);
        if (!entry) break;
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) >= PATH_MAX) continue;
        if (ends_with(entry->d_name, required_suffix(query, is_near))) {
            is_found = try_file(query, path);
        } else if (enters_checkpoints && ends_with(entry->d_name, CHECKPOINTS_SUFFIX)) {
            is_found = try_folder(query, path, is_near);
        }
    }
    closedir(entries);
    return is_found;
}

/* Tries the folder that holds a path, and then each folder above that. */
static bool try_enclosing_folders(Query *query, const char *path) {
    const char *last_slash = strrchr(path, '/');
    int prefix_length = last_slash ? (int)(last_slash + 1 - path) : 0;
    char relative[PATH_MAX];
    snprintf(relative, sizeof relative, "%.*s.", prefix_length, path);
    char folder[PATH_MAX];
    if (!realpath(relative, folder)) return false;
    if (try_folder(query, folder, true)) return true;
    for (char *slash = strrchr(folder, '/'); slash; slash = strrchr(folder, '/')) {
        *slash = '\0';
        if (try_folder(query, folder, false)) return true;
    }
    return false;
}

/* Tries bayesinr's folder among the user's data. */
static bool try_data_folder(Query *query) {
    char folder[PATH_MAX];
    const char *data_home = getenv("XDG_DATA_HOME");
    const char *home = getenv("HOME");
    if (data_home && *data_home) {
        snprintf(folder, sizeof folder, "%s/bayesinr", data_home);
    } else {
        snprintf(folder, sizeof folder, "%s/" DATA_FOLDER_IN_HOME "/bayesinr", home ? home : "");
    }
    return try_folder(query, folder, false);
}

/* Tries each path that the user named and its surroundings, then the input's, and last the data
 * folder. */
static bool run_query(Query *query) {
    const Search *search = query->search;
    const NamedPaths *named = query->is_prior ? &search->priors : &search->references;
    for (int n = 0; n < named->count; n++) {
        const char *path = named->paths[n];
        if (try_file(query, path) || try_folder(query, path, true) ||
            try_enclosing_folders(query, path)) {
            return true;
        }
    }
    if (search->input_path && try_enclosing_folders(query, search->input_path)) return true;
    return try_data_folder(query);
}

/* Finds the prior with this id that comes after `attempt` others. */
bool find_prior(void *search, const uint8_t *id, int attempt, bayesinr_bytes *found) {
    Query query = {
        .search = search, .id = id, .is_prior = true, .matches_to_pass = attempt, .result = found};
    return run_query(&query);
}

/* Finds the reference with this id that comes after `attempt` others. */
bool find_reference(void *search, const uint8_t *id, int attempt, bayesinr_bytes *found) {
    Query query = {.search = search, .id = id, .matches_to_pass = attempt, .result = found};
    return run_query(&query);
}
