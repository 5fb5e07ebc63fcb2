/* Finding a file's prior and its reference. */
#include "file.h"

#include "bytes.h"

#define MOST_FILES 1024
#define MOST_ATTEMPTS 65536

void bayesinr_prior_id(Bytes prior, uint8_t id[BAYESINR_PRIOR_ID_BYTES]) {
    uint8_t hash[HASH_BYTES];
    sha256_of(prior, hash);
    memcpy(id, hash, BAYESINR_PRIOR_ID_BYTES);
}

static const Prior *loaded(Work *work, Decoder *decoder, Bytes data, const uint8_t *hash) {
    void *start = mark(work);
    PriorFile file = prior_file_of(work, data);
    Prior *prior = TAKE(Prior, 1);
    memcpy(prior->hash, hash, HASH_BYTES);
    prior->kind = file.kind;
    if (file.kind == PHOTO) prior->model = photo_of(work, &file);
    else if (file.kind == BAYES) prior->model = bayes_of(work, &file);
    else prior->model = exact_of(work, &file);
    keep_since(work, start, &decoder->kept);
    prior->next = decoder->priors;
    return decoder->priors = prior;
}

/* A prior must have the id, and then pass a head's checksum, or have a whole hash, or neither. */
typedef struct {
    const uint8_t *id, *hash;
    Bytes head;
    bool has_id;
} Wanted;

static bool suits(const uint8_t *hash, Wanted *wanted) {
    if (memcmp(hash, wanted->id, BAYESINR_PRIOR_ID_BYTES)) return false;
    wanted->has_id = true;
    return wanted->hash ? !memcmp(hash, wanted->hash, HASH_BYTES)
                        : !wanted->head.data || is_intact(wanted->head, hash);
}

/* NULL if some have the id, but none of them suits. */
static const Prior *found_prior(Work *work, Decoder *decoder, Wanted wanted) {
    for (const Prior *prior = decoder->priors; prior; prior = prior->next)
        if (suits(prior->hash, &wanted)) return prior;
    const bayesinr_options *options = &decoder->options;
    uint8_t hash[HASH_BYTES];
    Bytes found;
    for (int n = 0; shipped_prior(n, hash, &found); n++)
        if (suits(hash, &wanted)) return loaded(work, decoder, found, hash);
    for (int n = 0; options->find_prior && n < MOST_ATTEMPTS &&
                    options->find_prior(options->user, wanted.id, n, &found);
         n++) {
        sha256_of(found, hash);
        if (suits(hash, &wanted)) return loaded(work, decoder, found, hash);
    }
    if (!wanted.has_id || wanted.hash)
        fail(work, BAYESINR_NO_PRIOR, "it needs the prior with id %02x%02x (or is damaged)",
             wanted.id[0], wanted.id[1]);
    return NULL;
}

static const Prior *prior_for(Work *work, Decoder *decoder, const uint8_t *id, Bytes head) {
    return found_prior(work, decoder, (Wanted){.id = id, .head = head});
}

const Exact *network_for(Work *work, const File *file, Bytes samples) {
    static const uint8_t exact1[HASH_BYTES] = {0xcf, 0x12, 0x75, 0x3d, 0x03, 0xb7, 0x89, 0x32,
                                               0x58, 0xc1, 0x49, 0x85, 0x78, 0xc3, 0x23, 0xac,
                                               0x30, 0x50, 0x67, 0xdf, 0xeb, 0x05, 0x1b, 0x9d,
                                               0x98, 0xf3, 0xbe, 0x19, 0xb0, 0x54, 0x06, 0x86};
    if (!needs_network(samples)) return NULL;
    if (file->prior->kind == EXACT) return file->prior->model;
    return found_prior(work, file->decoder, (Wanted){.id = exact1, .hash = exact1})->model;
}

File *open_file(Work *work, Decoder *decoder, Bytes data, bool partial) {
    const uint8_t *id = prior_id_of(work, data);
    File *file = TAKE(File, 1);
    Bytes head = head_of(data), start = data;
    file->decoder = decoder;
    file->prior = prior_for(work, decoder, id, head);
    /* A transfer may have left zeros after what has arrived, and the checksum may end in zeros. */
    while (!start.data[start.size - 1]) start.size--;
    for (size_t size = start.size;
         partial && !file->prior && size < data.size && size <= start.size + 4; size++)
        if ((file->prior = prior_for(work, decoder, id, head = head_of((Bytes){data.data, size}))))
            data.size = size;
    if (file->prior) {
        file->container = container_of(work, data, decoder->options.max_pixels);
        const Index *index = &file->container.index;
        if (file->container.has_index && !partial && index->data.size > index->starts[index->count])
            damaged(work, "it has bytes left over");
    } else if (partial) {
        file->prior = prior_for(work, decoder, id, (Bytes){0});
        file->container = start_of(work, head = start, decoder->options.max_pixels);
        const Part *part = file->container.parts;
        if (file->prior->kind != PHOTO || has(part, EXACT_SAMPLES) || has(part, SOURCE))
            fail(work, BAYESINR_DAMAGED,
                 "it is cut or damaged, and only the whole of such a file can be drawn");
        decoder->image.is_incomplete = true;
    } else {
        fail(work, BAYESINR_DAMAGED,
             "the file is damaged or cut: its checksum is wrong; get another copy");
    }
    sha256_of(head, file->hash);
    return file;
}

File *reference_of(Work *work, File *file) {
    const bayesinr_options *options = &file->decoder->options;
    Bytes id = file->container.parts[0].sections[REFERENCE], found;
    if (file->reference || !id.data) return file->reference;
    if (id.size != BAYESINR_FILE_ID_BYTES || file->depth + 1 >= MOST_FILES)
        damaged(work, "its chain of references is impossible");
    for (int n = 0; options->find_reference && n < MOST_ATTEMPTS &&
                    options->find_reference(options->user, id.data, n, &found);
         n++) {
        uint8_t own[BAYESINR_FILE_ID_BYTES];
        bayesinr_file_id(found, own);
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
        if (memcmp(own, id.data, sizeof own)) continue;
#endif
        file->reference = open_file(work, file->decoder, found, false);
        file->reference->depth = file->depth + 1;
        return file->reference;
    }
    fail(work, BAYESINR_NO_REFERENCE,
         "%s needs the reference with id %012llx, which is missing or damaged",
         file->depth ? "a file that it rests on" : "it", (unsigned long long)big(id.data, id.size));
}
