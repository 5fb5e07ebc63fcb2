/* Reads a file's exact samples: from one payload or section, or from a volume of tiles. The second
 * implements "A file of tiles" in docs/format.md.
 *
 * - Exact tiles do not overlap or depend on each other. So only those that hold a wanted slice are
 *   decoded, and threads decode them side by side.
 * - A *slab* is all the tiles that hold the same slices. When one page is asked for, its whole slab
 *   is decoded anyway, and so is cached for the next page.
 * - A tile that is cut or damaged leaves zeros, if the caller asked for a partial image. */
#include "file.h"
#include "pieces.h"

#define MISFIT_TILES "its tiles do not fit its samples"

/* The cache holds at most this many bytes of slabs. The encoder's slabs are no larger. */
#define MAX_CACHE_BYTES (1 << 28)

/* A browser takes about this many seconds over a sample, with the network and without. */
#define SECONDS_WITH_NETWORK 1e-6
#define SECONDS_WITHOUT_NETWORK 2e-8

/* What the threads share while they decode some slices of one volume. Its tiles are numbered from
 * 0, with the last axis changing fastest. */
typedef struct {
    const TileIndex *index;
    const Exact *network;            /* It is NULL if no tile needs one. */
    Volume whole;                    /* This gives the shape and type of the whole volume. */
    const int64_t *tile_sides;       /* A tile at an edge is cut shorter than these. */
    int64_t tile_counts[AXIS_COUNT]; /* This many tiles lie along each axis. */
    int64_t first_entry;             /* Tile 0 has this entry in the index. */
    int64_t first_wanted_tile;
    int64_t first_wanted_slice;
    Volume output; /* It receives the wanted slices. */
} TileJob;

/* Decodes exact samples of a part's height and width, and returns them in new memory. */
uint8_t *read_exact_picture(Work *work, const File *file, const Part *part, Bytes coded_samples,
                            int channels, Type type) {
    Volume volume = {.sides = {1, part->height, part->width, channels}, .type = type};
    volume.samples = ALLOCATE(uint8_t, sample_count(&volume) * type.bytes);
    decode_exact(work, exact_network_for(work, file, coded_samples), coded_samples, &volume);
    return volume.samples;
}

/* Returns the bytes that a volume's samples take. */
static int64_t bytes_of(const Volume *volume) {
    return sample_count(volume) * volume->type.bytes;
}

/* Returns the key under which the slab that starts at this slice of a volume is cached. */
static TileKey slab_key(const File *file, int64_t volume_number, int64_t first_slice) {
    TileKey key = {.part = (int32_t)volume_number, .tile = (int32_t)first_slice};
    memcpy(key.file_hash, file->hash, HASH_BYTES);
    return key;
}

/* Returns how many bytes the cache may hold, which leaves most of the caller's limit for work. */
static int64_t cache_capacity(const Decoder *decoder) {
    return min64(MAX_CACHE_BYTES, (int64_t)decoder->options.max_bytes / 4);
}

/* Returns whether to keep a slab of which these slices are wanted. Its sides are not checked yet.
 */
static bool is_worth_caching(const Decoder *decoder, const Volume *slab, Span slices) {
    double bytes = slab->type.bytes;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        bytes *= (double)slab->sides[axis];
    bool is_one_of_several = slices.stop - slices.first == 1 && slab->sides[SLICES] > 1;
    return is_one_of_several && !decoder->image.is_incomplete &&
           bytes <= (double)cache_capacity(decoder);
}

/* Returns a copy of one slice of a slab that has these samples. A caller may change the copy. */
static Volume copy_slice(Work *work, Volume slab, const uint8_t *samples, int64_t slice) {
    Volume copy = slab;
    copy.sides[SLICES] = 1;
    copy.samples = ALLOCATE(uint8_t, bytes_of(&copy));
    memcpy(copy.samples, samples + slice * bytes_of(&copy), (size_t)bytes_of(&copy));
    return copy;
}

/* Decodes some slices of the only volume of a file that has no index, which is all one slab. */
Volume read_only_tile(Work *work, File *file, Bytes coded_samples, Volume whole, Span slices) {
    Decoder *decoder = file->decoder;
    TileKey key = slab_key(file, 0, 0);
    bool uses_cache = is_worth_caching(decoder, &whole, slices);
    const uint8_t *cached = uses_cache ? find_cached(&decoder->tile_cache, key) : NULL;
    if (cached) return copy_slice(work, whole, cached, slices.first);

    const Exact *network = exact_network_for(work, file, coded_samples);
    void *mark = mark_memory(work);
    whole.samples = ALLOCATE(uint8_t, bytes_of(&whole));
    void *scratch = mark_memory(work);
    decode_exact(work, network, coded_samples, &whole);
    release_since(work, scratch);
    if (!uses_cache) {
        whole.samples += slices.first * (bytes_of(&whole) / whole.sides[SLICES]);
        return whole;
    }
    add_to_cache(work, &decoder->tile_cache, key, whole.samples, bytes_of(&whole), mark,
                 cache_capacity(decoder));
    return copy_slice(work, whole, whole.samples, slices.first);
}

/* Returns a tile's shape and type, and sets `corner` to where it starts in the whole volume. */
static Volume locate_tile(const TileJob *job, int64_t number, int64_t corner[AXIS_COUNT]) {
    Volume tile = {.type = job->whole.type};
    for (int axis = AXIS_COUNT - 1; axis >= 0; axis--) {
        corner[axis] = number % job->tile_counts[axis] * job->tile_sides[axis];
        tile.sides[axis] = min64(job->tile_sides[axis], job->whole.sides[axis] - corner[axis]);
        number /= job->tile_counts[axis];
    }
    return tile;
}

/* Copies those slices of a decoded tile that are wanted to their place in the output. */
static void copy_tile(const TileJob *job, const Volume *tile, const int64_t corner[AXIS_COUNT]) {
    const int64_t *sides = job->output.sides;
    int64_t bytes = tile->type.bytes;
    int64_t tile_pixel_bytes = tile->sides[CHANNELS] * bytes;
    int64_t output_pixel_bytes = sides[CHANNELS] * bytes;
    for (int64_t slice = 0; slice < tile->sides[SLICES]; slice++) {
        int64_t output_slice = corner[SLICES] + slice - job->first_wanted_slice;
        if (output_slice < 0 || output_slice >= sides[SLICES]) continue;
        for (int64_t row = 0; row < tile->sides[ROWS]; row++) {
            int64_t tile_pixel = (slice * tile->sides[ROWS] + row) * tile->sides[COLUMNS];
            int64_t output_pixel =
                (output_slice * sides[ROWS] + corner[ROWS] + row) * sides[COLUMNS] +
                corner[COLUMNS];
            const uint8_t *input = tile->samples + tile_pixel * tile_pixel_bytes;
            uint8_t *output =
                job->output.samples + output_pixel * output_pixel_bytes + corner[CHANNELS] * bytes;
            if (tile_pixel_bytes == output_pixel_bytes) {
                memcpy(output, input, (size_t)(tile->sides[COLUMNS] * tile_pixel_bytes));
                continue;
            }
            for (int64_t x = 0; x < tile->sides[COLUMNS]; x++) {
                memcpy(output + x * output_pixel_bytes, input + x * tile_pixel_bytes,
                       (size_t)tile_pixel_bytes);
            }
        }
    }
}

/* Decodes one thread's share of the wanted tiles into the output. The context is a TileJob. */
static void decode_tiles_task(Work *work, void *context, int64_t first, int64_t stop) {
    const TileJob *job = context;
    for (int64_t n = first; n < stop; n++) {
        int64_t number = job->first_wanted_tile + n;
        Bytes data = intact_tile(job->index, job->first_entry + number);
        if (!data.data) continue;
        int64_t corner[AXIS_COUNT];
        Volume tile = locate_tile(job, number, corner);
        if (sample_count(&tile) > MAX_TILE_SAMPLES) fail_damaged(work, MISFIT_TILES);
        tile.samples = ALLOCATE(uint8_t, bytes_of(&tile));
        decode_exact(work, job->network, data, &tile);
        copy_tile(job, &tile, corner);
        release(work, tile.samples);
    }
}

/* Fills in the job's counts of tiles, and returns their product. It fails if the index has too few
 * entries left for them. */
static int64_t count_tiles(Work *work, TileJob *job) {
    int64_t entries_left = job->index->entry_count - job->first_entry;
    int64_t total = 1;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        job->tile_counts[axis] = ceil_div(job->whole.sides[axis], job->tile_sides[axis]);
        bool overflows = __builtin_mul_overflow(total, job->tile_counts[axis], &total);
        if (overflows || total > entries_left) fail_damaged(work, MISFIT_TILES);
    }
    return total;
}

/* Tests the checksums of the wanted tiles, and loads the network if one of them needs it. Both
 * change the decoder, so they are done before any threads start. */
static void prepare_tiles(Work *work, File *file, TileJob *job, int64_t wanted_count) {
    for (int64_t n = 0; n < wanted_count; n++) {
        int64_t entry = job->first_entry + job->first_wanted_tile + n;
        Bytes data = intact_tile(job->index, entry);
        if (!data.data) {
            if (!file->decoder->options.partial) {
                fail(work, BAYESINR_DAMAGED,
                     "tile %lld of its %lld is cut or damaged; get another copy",
                     (long long)entry + 1, (long long)job->index->entry_count);
            }
            file->decoder->image.is_incomplete = true;
        }
        if (!job->network) job->network = exact_network_for(work, file, data);
    }
}

/* Decodes this many tiles, from the job's first wanted one, into new memory for its output. */
static void decode_wanted_tiles(Work *work, TileJob *job, int64_t count) {
    job->output.samples = ALLOCATE(uint8_t, bytes_of(&job->output));
    double seconds_per_sample = job->network ? SECONDS_WITH_NETWORK : SECONDS_WITHOUT_NETWORK;
    Pieces tiles = {.name = job->first_entry + job->first_wanted_tile,
                    .count = count,
                    .seconds = seconds_per_sample * (double)sample_count(&job->output),
                    .outputs = {{job->output.samples, (size_t)bytes_of(&job->output)}}};
    void *scratch = mark_memory(work);
    decode_pieces(work, &tiles, decode_tiles_task, job);
    release_since(work, scratch);
}

/* Decodes some slices of one of the index's volumes, and returns them as a new volume. That has no
 * samples if `slices` is empty. Either way, `*next_entry` is moved past the volume's tiles. */
Volume read_exact_tiles(Work *work, File *file, int64_t volume_number, Volume whole, Span slices,
                        int64_t *next_entry) {
    const TileIndex *index = &file->container.index;
    if (volume_number >= index->volume_count) fail_damaged(work, MISFIT_TILES);
    TileJob job = {.index = index,
                   .whole = whole,
                   .tile_sides = index->tile_shapes[volume_number],
                   .first_entry = *next_entry,
                   .first_wanted_slice = slices.first,
                   .output = whole};
    int64_t tile_count = count_tiles(work, &job);
    *next_entry += tile_count;
    job.output.sides[SLICES] = max64(slices.stop - slices.first, 0);
    if (job.output.sides[SLICES] == 0) return job.output;
    count_pixels(work, file->decoder, job.output.sides);

    /* The wanted slabs follow each other. */
    int64_t tiles_per_slab = tile_count / job.tile_counts[SLICES];
    int64_t first_slab = slices.first / job.tile_sides[SLICES];
    int64_t stop_slab = ceil_div(slices.stop, job.tile_sides[SLICES]);
    int64_t wanted_count = (stop_slab - first_slab) * tiles_per_slab;
    job.first_wanted_tile = first_slab * tiles_per_slab;

    prepare_tiles(work, file, &job, wanted_count);
    Decoder *decoder = file->decoder;
    int64_t slab_start = first_slab * job.tile_sides[SLICES];
    Volume slab = whole;
    slab.sides[SLICES] = min64(job.tile_sides[SLICES], whole.sides[SLICES] - slab_start);
    if (!is_worth_caching(decoder, &slab, slices)) {
        decode_wanted_tiles(work, &job, wanted_count);
        return job.output;
    }

    TileKey key = slab_key(file, volume_number, slab_start);
    const uint8_t *samples = find_cached(&decoder->tile_cache, key);
    if (!samples) {
        void *mark = mark_memory(work);
        job.first_wanted_slice = slab_start;
        job.output = slab;
        decode_wanted_tiles(work, &job, wanted_count);
        samples = job.output.samples;
        add_to_cache(work, &decoder->tile_cache, key, samples, bytes_of(&slab), mark,
                     cache_capacity(decoder));
    }
    return copy_slice(work, slab, samples, slices.first - slab_start);
}
