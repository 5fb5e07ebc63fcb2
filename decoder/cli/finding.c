#include "finding.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAGIC "\xB1\x9E"
#define MAX_PRIOR_BYTES (64 << 20)

struct Read {
    Read *before;
    uint8_t data[];
};

bayesinr_bytes read_whole(Search *search, const char *path, const char *magic) {
    FILE *file = path ? fopen(path, "rb") : stdin;
    Read *own = NULL;
    size_t size = 0, room = 0;
    int error = file ? 0 : errno;
    while (!error && size == room && (!own || !memcmp(own->data, magic, strlen(magic)))) {
        Read *larger =
            room < SIZE_MAX / 4 ? realloc(own, sizeof *own + (room = 2 * room + 4096)) : NULL;
        if (larger) own = larger, size += fread(own->data + size, 1, room - size, file);
        error = !larger ? ENOMEM : ferror(file) ? errno : 0;
    }
    if (file && path) fclose(file);
    if (error) {
        free(own);
        errno = error;
        return (bayesinr_bytes){0};
    }
    own->before = search->read, search->read = own;
    return (bayesinr_bytes){own->data, size};
}

static void forget_last(Search *search) {
    Read *last = search->read;
    search->read = last->before;
    free(last);
}

void end_search(Search *search) {
    while (search->read) {
        forget_last(search);
    }
}

typedef struct {
    Search *search;
    const uint8_t *id;
    bool is_prior;
    int to_pass; /* Earlier matches. */
    bayesinr_bytes *found;
} Wanted;

/* A reference's id starts with its last four bytes, unless it has tiles. */
static bool may_be_reference(const char *path, const uint8_t *id) {
    uint8_t start[3], end[4];
    FILE *file = fopen(path, "rb");
    bool may = file && fread(start, 3, 1, file) && !memcmp(start, MAGIC, 2) &&
               (start[2] % 4 == 3 ||
                (!fseek(file, -4, SEEK_END) && fread(end, 4, 1, file) && !memcmp(end, id, 4)));
    if (file) fclose(file);
    return may;
}

static bool try_file(Wanted *wanted, const char *path) {
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode)) return false;
    if (wanted->is_prior ? status.st_size > MAX_PRIOR_BYTES : !may_be_reference(path, wanted->id)) {
        return false;
    }
    if (!(*wanted->found = read_whole(wanted->search, path, "")).data) return false;
    uint8_t id[BAYESINR_FILE_ID_BYTES];
    (wanted->is_prior ? bayesinr_prior_id : bayesinr_file_id)(*wanted->found, id);
    if (!memcmp(id, wanted->id, wanted->is_prior ? BAYESINR_PRIOR_ID_BYTES : sizeof id) &&
        !wanted->to_pass--) {
        return true;
    }
    forget_last(wanted->search);
    return false;
}

static bool ends_with(const char *name, const char *end) {
    return strlen(name) >= strlen(end) && !strcmp(name + strlen(name) - strlen(end), end);
}

static bool try_folder(Wanted *wanted, const char *folder, const char *suffix) {
    DIR *entries = opendir(*folder ? folder : "/");
    bool is_found = false;
    for (struct dirent *entry; entries && !is_found && (entry = readdir(entries));) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) >= PATH_MAX) continue;
        if (ends_with(entry->d_name, suffix)) {
            is_found = try_file(wanted, path);
        } else if (wanted->is_prior && ends_with(entry->d_name, ".checkpoints") &&
                   !ends_with(folder, ".checkpoints")) {
            is_found = try_folder(wanted, path, suffix);
        }
    }
    if (entries) closedir(entries);
    return is_found;
}

/* In the folder of a file, and in those above. */
static bool try_around(Wanted *wanted, const char *file, const char *suffix) {
    char own[PATH_MAX], whole[PATH_MAX];
    const char *slash = strrchr(file, '/');
    snprintf(own, sizeof own, "%.*s.", slash ? (int)(slash + 1 - file) : 0, file);
    if (!realpath(own, whole)) return false;
    if (try_folder(wanted, whole, wanted->is_prior ? suffix : "")) return true;
    for (char *end; (end = strrchr(whole, '/'));) {
        if (*end = 0, try_folder(wanted, whole, suffix)) return true;
    }
    return false;
}

static bool try_data_folder(Wanted *wanted, const char *suffix) {
    char folder[PATH_MAX];
    const char *home = getenv("HOME"), *chosen = getenv("XDG_DATA_HOME");
#ifdef __APPLE__
    const char *usual = "Library/Application Support";
#else
    const char *usual = ".local/share";
#endif
    if (chosen && *chosen) {
        snprintf(folder, sizeof folder, "%s/bayesinr", chosen);
    } else {
        snprintf(folder, sizeof folder, "%s/%s/bayesinr", home ? home : "", usual);
    }
    return try_folder(wanted, folder, suffix);
}

static bool find(Wanted wanted) {
    const char *suffix = wanted.is_prior ? ".safetensors" : ".bin";
    const char *const *named = wanted.is_prior ? wanted.search->priors : wanted.search->references;
    for (; *named; named++) {
        if (try_file(&wanted, *named) ||
            try_folder(&wanted, *named, wanted.is_prior ? suffix : "") ||
            try_around(&wanted, *named, suffix)) {
            return true;
        }
    }
    return (wanted.search->input && try_around(&wanted, wanted.search->input, suffix)) ||
           try_data_folder(&wanted, suffix);
}

bool find_prior(void *search, const uint8_t *id, int attempt, bayesinr_bytes *found) {
    return find((Wanted){search, id, true, attempt, found});
}
bool find_reference(void *search, const uint8_t *id, int attempt, bayesinr_bytes *found) {
    return find((Wanted){search, id, false, attempt, found});
}
