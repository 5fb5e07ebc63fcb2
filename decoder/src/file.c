/* Opens a file: finds its prior, tests its checksum, and finds any file that it was coded against.
 * See "The container" and "A cut file" in docs/format.md.
 *
 * - A prior's id is only two bytes, so several priors may have it. The right one is the one whose
 *   whole hash makes the file's checksum come out right. Finding the prior and testing the checksum
 *   are therefore one step.
 * - If no prior passes, the file is cut or damaged. A partial image is then decoded with the first
 *   prior that has the id. */
#include "file.h"

#include "bytes.h"

/* A chain of references has at most this many files in it. */
#define MAX_CHAINED_FILES 1024

/* A caller's finder that never runs out of candidates is given up on after this many. */
#define MAX_ATTEMPTS 65536

/* All four bytes of a checksum might be zeros. */
#define MAX_ZEROS_IN_CHECKSUM 4

/* The SHA-256 of the shipped prior `exact1`. The exact samples in a lossy file use its network. */
static const uint8_t EXACT1_HASH[HASH_BYTES] = {
    0xcf, 0x12, 0x75, 0x3d, 0x03, 0xb7, 0x89, 0x32, 0x58, 0xc1, 0x49, 0x85, 0x78, 0xc3, 0x23, 0xac,
    0x30, 0x50, 0x67, 0xdf, 0xeb, 0x05, 0x1b, 0x9d, 0x98, 0xf3, 0xbe, 0x19, 0xb0, 0x54, 0x06, 0x86};

/* A search for a prior. If it gives neither a hash nor a head, any prior with the id will do. */
typedef struct {
    const uint8_t *id;
    const uint8_t *hash; /* If this is not NULL, the prior must have this whole hash. */
    Bytes head;          /* If this has data, the prior must make its checksum right. */
    bool has_seen_id;    /* The search sets this once any prior has had the id. */
} PriorSearch;

/* Computes a prior's id, which is the start of the SHA-256 of its file. */
void bayesinr_prior_id(Bytes prior, uint8_t id[BAYESINR_PRIOR_ID_BYTES]) {
    uint8_t hash[HASH_BYTES];
    sha256_of(prior, hash);
    memcpy(id, hash, BAYESINR_PRIOR_ID_BYTES);
}

/* Builds the model in a prior's file, and adds it to those that the decoder keeps. */
static const Prior *load_prior(Work *work, Decoder *decoder, Bytes data, const uint8_t *hash) {
    void *mark = mark_memory(work);
    PriorFile file = parse_prior_file(work, data);
    Prior *prior = ALLOCATE(Prior, 1);
    memcpy(prior->hash, hash, HASH_BYTES);
    prior->kind = file.kind;
    if (file.kind == PHOTO) {
        prior->model = load_photo(work, &file);
    } else if (file.kind == BAYES) {
        prior->model = load_bayes(work, &file);
    } else if (file.kind == JPEG) {
        prior->model = load_jpeg(work, &file);
    } else {
        prior->model = load_exact(work, &file);
    }
    keep_since(work, mark, &decoder->prior_memory);
    prior->next = decoder->priors;
    decoder->priors = prior;
    return prior;
}

/* Builds the model in a prior's file, unless the decoder has it, and keeps it for later files. */
void preload_prior(Work *work, Decoder *decoder, Bytes data) {
    uint8_t hash[HASH_BYTES];
    sha256_of(data, hash);
    for (const Prior *prior = decoder->priors; prior; prior = prior->next) {
        if (memcmp(prior->hash, hash, HASH_BYTES) == 0) return;
    }
    load_prior(work, decoder, data, hash);
}

/* Returns whether the prior with this hash is the one sought, and notes if it has the id. */
static bool try_candidate(PriorSearch *search, const uint8_t *hash) {
    if (memcmp(hash, search->id, BAYESINR_PRIOR_ID_BYTES) != 0) return false;
    search->has_seen_id = true;
    if (search->hash) return memcmp(hash, search->hash, HASH_BYTES) == 0;
    return !search->head.data || checksum_matches(search->head, hash);
}

/* Looks for a prior among those already loaded, then those built in, and then those that the caller
 * offers. Returns NULL if some have the id but none passes the checksum. If the prior is simply not
 * there, it fails. */
static const Prior *find_prior(Work *work, Decoder *decoder, PriorSearch search) {
    for (const Prior *prior = decoder->priors; prior; prior = prior->next) {
        if (try_candidate(&search, prior->hash)) return prior;
    }

    uint8_t hash[HASH_BYTES];
    Bytes candidate;
    for (int n = 0; shipped_prior(n, hash, &candidate); n++) {
        if (try_candidate(&search, hash)) return load_prior(work, decoder, candidate, hash);
    }

    const bayesinr_options *options = &decoder->options;
    for (int attempt = 0; options->find_prior && attempt < MAX_ATTEMPTS; attempt++) {
        if (!options->find_prior(options->user, search.id, attempt, &candidate)) break;
        sha256_of(candidate, hash);
        if (try_candidate(&search, hash)) return load_prior(work, decoder, candidate, hash);
    }

    if (!search.has_seen_id || search.hash) {
        fail(work, BAYESINR_NO_PRIOR, "it needs the prior with id %02x%02x (or is damaged)",
             search.id[0], search.id[1]);
    }
    return NULL;
}

/* Returns the network for some exact samples: the file's own prior if that is an exact one, and
 * otherwise `exact1`. Returns NULL if they need none. */
const Exact *exact_network_for(Work *work, const File *file, Bytes coded_samples) {
    if (!needs_network(coded_samples)) return NULL;
    if (file->prior->kind == EXACT) return file->prior->model;
    PriorSearch search = {.id = EXACT1_HASH, .hash = EXACT1_HASH};
    return find_prior(work, file->decoder, search)->model;
}

/* Fails unless a `jpeg` prior and a JPEG's coefficients go together, with no form and no tiles. */
static void check_jpeg_rules(Work *work, const File *file) {
    const Container *container = &file->container;
    bool has_coefficients = packing_of(container) == PACKING_JPEG;
    if (has_coefficients != (file->prior->kind == JPEG)) {
        fail_damaged(work, "its prior is not of the kind that it needs");
    }
    bool is_array = container->has_index || has_section(&container->parts[0], SECTION_FORM);
    if (has_coefficients && is_array) fail_damaged(work, "it holds a JPEG beside an array");
}

/* Opens `data` as a whole file, if some prior makes its checksum right. Returns whether one did. */
static bool try_open_whole(Work *work, File *file, const uint8_t *prior_id, Bytes data) {
    Bytes head = file_head(data);
    file->prior = find_prior(work, file->decoder, (PriorSearch){.id = prior_id, .head = head});
    if (!file->prior) return false;
    file->container = read_container(work, data, file->decoder->options.max_pixels);
    check_jpeg_rules(work, file);
    sha256_of(head, file->hash);
    return true;
}

/* Opens what has arrived of a file whose checksum is wrong. Only a `photo` payload can be cut. */
static void open_cut(Work *work, File *file, const uint8_t *prior_id, Bytes arrived) {
    Decoder *decoder = file->decoder;
    file->prior = find_prior(work, decoder, (PriorSearch){.id = prior_id});
    file->container = read_cut_container(work, arrived, decoder->options.max_pixels);
    const Part *part = &file->container.parts[0];
    if (file->prior->kind != PHOTO || has_section(part, SECTION_EXACT) ||
        has_section(part, SECTION_SOURCE)) {
        fail(work, BAYESINR_DAMAGED,
             "it is cut or damaged, and only the whole of such a file can be drawn");
    }
    decoder->image.is_incomplete = true;
    sha256_of(arrived, file->hash);
}

/* Finds a file's prior, and parses the file. Unless `partial` is set, its checksum must be right
 * and nothing may follow its last tile. */
File *open_file(Work *work, Decoder *decoder, Bytes data, bool partial) {
    const uint8_t *prior_id = read_prior_id(work, data);
    File *file = ALLOCATE(File, 1);
    file->decoder = decoder;
    if (try_open_whole(work, file, prior_id, data)) {
        const TileIndex *index = &file->container.index;
        if (!partial && file->container.has_index &&
            index->data.size > index->offsets[index->entry_count]) {
            fail_damaged(work, "it has bytes left over");
        }
        return file;
    }
    if (!partial) {
        fail(work, BAYESINR_DAMAGED,
             "the file is damaged or cut: its checksum is wrong; get another copy");
    }

    /* A transfer may have left zeros after what has arrived. The magic is not zero, so this ends.
     */
    Bytes arrived = data;
    while (arrived.data[arrived.size - 1] == 0) {
        arrived.size--;
    }

    /* The file may be whole after all, and its checksum may end in some of those zeros. */
    for (size_t zeros = 0; zeros <= MAX_ZEROS_IN_CHECKSUM && arrived.size + zeros < data.size;
         zeros++) {
        if (try_open_whole(work, file, prior_id, (Bytes){data.data, arrived.size + zeros})) {
            return file;
        }
    }
    open_cut(work, file, prior_id, arrived);
    return file;
}

/* Returns whether some bytes are the file that has this id. A fuzzer could never forge an id, so
 * for it any file will do. */
static bool has_file_id(Bytes candidate, const uint8_t *id) {
    uint8_t candidate_id[BAYESINR_FILE_ID_BYTES];
    bayesinr_file_id(candidate, candidate_id);
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    return id != NULL;
#else
    return memcmp(candidate_id, id, sizeof candidate_id) == 0;
#endif
}

/* Returns the file that this one was coded against, or NULL if it names none. The first call asks
 * the caller's finder for it, and fails if it is not found. */
File *open_reference(Work *work, File *file) {
    Bytes id = file->container.parts[0].sections[SECTION_REFERENCE];
    if (file->reference || !id.data) return file->reference;
    if (id.size != BAYESINR_FILE_ID_BYTES || file->depth + 1 >= MAX_CHAINED_FILES) {
        fail_damaged(work, "its chain of references is impossible");
    }

    const bayesinr_options *options = &file->decoder->options;
    for (int attempt = 0; options->find_reference && attempt < MAX_ATTEMPTS; attempt++) {
        Bytes candidate;
        if (!options->find_reference(options->user, id.data, attempt, &candidate)) break;
        if (has_file_id(candidate, id.data)) {
            file->reference = open_file(work, file->decoder, candidate, false);
            file->reference->depth = file->depth + 1;
            return file->reference;
        }
    }
    fail(work, BAYESINR_NO_REFERENCE,
         "%s needs the reference with id %012llx, which is missing or damaged",
         file->depth ? "a file that it rests on" : "it",
         (unsigned long long)big_endian(id.data, id.size));
}
