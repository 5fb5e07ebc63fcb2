/* Decodes a lossy part: it picks the codec, follows references, and blends tiles. This implements
 * "Lossy tiles", and the references of "The `photo` payload", in docs/format.md.
 *
 * - A part that is not tiled is handled as one tile.
 * - A `photo` tile may be predicted from the same tile of the band or the page before, which may be
 *   predicted in turn, even from another file. That chain can be thousands long, so it is followed
 *   in a loop and not by recursion, back to a tile that is cached or stands alone.
 * - Tiles are blended one row of tiles at a time, so the sums never cover the whole picture. Where
 *   two rows overlap is a *seam*. Those are finished last, so that the rows are independent. */
#include "file.h"
#include "pieces.h"

/* The cache of planes may always hold this much, which is several frames of HD video. */
#define MIN_CACHE_BYTES (64 << 20)

/* A pixel of the exact planes is three floats. */
#define PLANE_BYTES_PER_PIXEL (3 * (int64_t)sizeof(float))

/* Along one axis, the weights of the tiles that cover a pixel add up to this. The two axes' weights
 * are multiplied, which gives 2^10. */
#define FULL_WEIGHT (2 * TILE_OVERLAP)
#define WEIGHT_BITS 10

/* A browser takes about this many seconds over a pixel. */
#define SECONDS_PER_PIXEL 1e-6

#define NO_PART (-1)

/* One picture in a chain of references, with the payload of the tile that is being decoded. */
typedef struct Link {
    File *file;
    int part_number;
    PhotoPayload payload;
    struct Link *dependent; /* This is the picture that is predicted from it. */
} Link;

/* The pixels that a tile covers, with its overlaps. */
typedef struct {
    int top;
    int left;
    int height;
    int width;
} Box;

/* Returns the part that a link stands for. */
static const Part *part_of(const Link *link) {
    return &link->file->container.parts[link->part_number];
}

/* Returns the pixels that a tile covers. Tiles are numbered row by row. */
static Box tile_box(const Part *part, int tile) {
    const Tiling *tiling = &part->tiling;
    Box box;
    box.top = tile / tiling->tiles_across * tiling->row_pitch;
    box.left = tile % tiling->tiles_across * tiling->column_pitch;
    box.height = (int)min64(tiling->row_pitch + TILE_OVERLAP, part->height - box.top);
    box.width = (int)min64(tiling->column_pitch + TILE_OVERLAP, part->width - box.left);
    return box;
}

/* Returns a copy of some pieces, joined end to end. */
static Bytes concatenate(Work *work, const Bytes *pieces, int count) {
    size_t size = 0;
    for (int n = 0; n < count; n++) {
        size += pieces[n].size;
    }
    uint8_t *joined = ALLOCATE(uint8_t, size);
    size_t offset = 0;
    for (int n = 0; n < count; n++) {
        memcpy(joined + offset, pieces[n].data, pieces[n].size);
        offset += pieces[n].size;
    }
    return (Bytes){joined, size};
}

/* Parses one tile's payload into the link. A tiled part's payload is the tile's layers, up to the
 * first that is cut or damaged. Returns false if too little is there to decode. */
static bool read_tile_payload(Work *work, Link *link, int tile) {
    const Part *part = part_of(link);
    const Tiling *tiling = &part->tiling;
    if (tiling->layers == 0) {
        return read_photo_payload(work, part->payload, part->is_cut, &link->payload);
    }

    int tile_count = tiling->tiles_down * tiling->tiles_across;
    Bytes layers[MAX_TILE_LAYERS];
    int intact_layers = 0;
    while (intact_layers < tiling->layers) {
        int64_t entry = tiling->first_entry + intact_layers * tile_count + tile;
        layers[intact_layers] = intact_tile(&link->file->container.index, entry);
        if (!layers[intact_layers].data) break;
        intact_layers++;
    }

    bool is_cut = intact_layers < tiling->layers;
    if (is_cut) {
        Decoder *decoder = link->file->decoder;
        bool is_reference = link->file->depth > 0;
        if (!decoder->options.partial || is_reference) {
            fail(work, BAYESINR_DAMAGED, "tile %d of its %d is cut or damaged; get another copy",
                 tile + 1, tile_count);
        }
        decoder->image.is_incomplete = true;
    }
    return read_photo_payload(work, concatenate(work, layers, intact_layers), is_cut,
                              &link->payload);
}

/* Returns the number of the part that is one band of a page, or NO_PART if it has no such band. */
static int find_band(const Container *container, int page, int band) {
    return band < band_count(container, page) ? container->first_parts[page] + band : NO_PART;
}

/* Returns whether two parts are of one size, and are cut into the same tiles. */
static bool have_same_tiles(const Part *one, const Part *other) {
    const Tiling *a = &one->tiling;
    const Tiling *b = &other->tiling;
    bool same_rows =
        a->tiles_down == b->tiles_down && (a->tiles_down == 1 || a->row_pitch == b->row_pitch);
    bool same_columns = a->tiles_across == b->tiles_across &&
                        (a->tiles_across == 1 || a->column_pitch == b->column_pitch);
    return one->height == other->height && one->width == other->width && same_rows && same_columns;
}

/* Returns whether a link's picture exists, and is one that `part` can be predicted from. */
static bool can_predict(const Link *reference, const Part *part) {
    if (reference->part_number == NO_PART || reference->file->prior->kind != PHOTO) return false;
    const Part *candidate = part_of(reference);
    return !has_section(candidate, SECTION_EXACT) && !has_section(candidate, SECTION_SOURCE) &&
           have_same_tiles(candidate, part);
}

/* Returns a new link for the picture that this link's payload is predicted from. The page before a
 * file's first is the last page of its reference file. */
static Link *follow_reference(Work *work, Link *link) {
    const Part *part = part_of(link);
    Link *reference = ALLOCATE(Link, 1);
    *reference = (Link){.file = link->file, .part_number = NO_PART, .dependent = link};
    if (link->payload.referred == TO_BAND) {
        if (part->band > 0) reference->part_number = link->part_number - 1;
    } else if (part->page > 0) {
        reference->part_number = find_band(&link->file->container, part->page - 1, part->band);
    } else {
        reference->file = open_reference(work, link->file);
        if (reference->file) {
            const Container *container = &reference->file->container;
            reference->part_number = find_band(container, container->page_count - 1, part->band);
        }
    }
    if (!can_predict(reference, part)) {
        fail_damaged(work, "one of its pictures refers to another that does not fit it");
    }
    return reference;
}

/* Returns the key under which one tile of a link's picture is cached. */
static TileKey tile_key(const Link *link, int tile) {
    TileKey key = {.part = link->part_number, .tile = tile};
    memcpy(key.file_hash, link->file->hash, HASH_BYTES);
    return key;
}

/* Returns how many bytes the cache may hold. A file of several pages is given room for two whole
 * pages, if that is within half the limit on memory, so that no page is decoded twice. */
static int64_t cache_capacity(const Link *link) {
    const Container *container = &link->file->container;
    const Part *part = part_of(link);
    if (container->page_count == 1) return MIN_CACHE_BYTES;
    int64_t page_bytes =
        PLANE_BYTES_PER_PIXEL * band_count(container, part->page) * part->height * part->width;
    int64_t half_the_limit = (int64_t)link->file->decoder->options.max_bytes / 2;
    return max64(MIN_CACHE_BYTES, min64(2 * page_bytes, half_the_limit));
}

/* Decodes one link's payload, given the planes of its reference if it has one. `target` gives the
 * channels and the range of the samples. If its samples are NULL, only the planes are wanted.
 *
 * Returns the tile's planes, which are now cached, or NULL if nothing is likely to refer to them.
 */
static const float *decode_link(Work *work, const Link *link, int tile,
                                const float *reference_planes, Canvas target) {
    const Part *part = part_of(link);
    Box box = tile_box(part, tile);
    target.height = box.height;
    target.width = box.width;
    target.has_colour = part->colour == COLOUR_RGB;

    void *mark = mark_memory(work);
    const float *planes =
        decode_photo(work, link->file->prior->model, &link->payload, reference_planes, &target);

    /* A file's last part is only worth keeping if it is itself predicted, as in a sequence. */
    bool is_last_part = link->part_number + 1 == link->file->container.part_count;
    bool stands_alone = is_last_part && !reference_planes;
    if (target.samples && (link->payload.is_cut || stands_alone)) {
        release_since(work, mark);
        return NULL;
    }
    int64_t bytes = PLANE_BYTES_PER_PIXEL * box.height * box.width;
    add_to_cache(work, &link->file->decoder->tile_cache, tile_key(link, tile), planes, bytes, mark,
                 cache_capacity(link));
    return planes;
}

/* Decodes one tile of a `photo` part into the target's samples, after any tiles that it is
 * predicted from. Returns false if too little of one of them has arrived. */
static bool decode_tile(Work *work, File *file, int part_number, int tile, Canvas target) {
    Link wanted = {.file = file, .part_number = part_number};
    if (!read_tile_payload(work, &wanted, tile)) return false;
    file->decoder->image.has_texture |= wanted.payload.has_texture;

    /* Go back to the oldest picture that has to be decoded. */
    Link *link = &wanted;
    const float *planes = NULL;
    while (link->payload.referred != TO_NOTHING) {
        Link *reference = follow_reference(work, link);
        planes = find_cached(&file->decoder->tile_cache, tile_key(reference, tile));
        if (planes) break;
        if (!read_tile_payload(work, reference, tile)) return false;
        link = reference;
    }

    /* Then come forward, predicting each from the last. */
    Canvas planes_only = target;
    planes_only.samples = NULL;
    for (; link != &wanted; link = link->dependent) {
        planes = decode_link(work, link, tile, planes, planes_only);
    }
    decode_link(work, &wanted, tile, planes, target);
    return true;
}

/* Returns a tile's weight along one axis, at `offset` pixels into it. The tile covers `side` pixels
 * from `start`, of the picture's `length`. The weight ramps wherever another tile overlaps. */
static int blend_weight(int offset, int start, int side, int length) {
    if (start > 0 && offset < TILE_OVERLAP) return 2 * offset + 1;
    if (start + side < length && offset >= side - TILE_OVERLAP) return 2 * (side - 1 - offset) + 1;
    return FULL_WEIGHT;
}

/* Adds a tile's weighted samples to the sums of its row of tiles, which are as wide as the canvas.
 */
static void add_tile_to_sums(const Canvas *canvas, Box box, const uint16_t *samples,
                             uint32_t *sums) {
    int64_t channels = canvas->channels;
    for (int y = 0; y < box.height; y++) {
        int row_weight = blend_weight(y, box.top, box.height, canvas->height);
        const uint16_t *tile_row = samples + (int64_t)y * box.width * channels;
        uint32_t *sum_row = sums + ((int64_t)y * canvas->width + box.left) * channels;
        for (int x = 0; x < box.width; x++) {
            uint32_t weight =
                (uint32_t)(row_weight * blend_weight(x, box.left, box.width, canvas->width));
            for (int64_t channel = 0; channel < channels; channel++) {
                sum_row[x * channels + channel] += weight * tile_row[x * channels + channel];
            }
        }
    }
}

/* A tiled part that is being decoded. */
typedef struct {
    File *file;
    int part_number;
    const Canvas *canvas;
    int64_t seam_size; /* A seam has this many samples. */
    /* For each row of tiles, these are its sums in the seam above it, and then in the one below. */
    uint32_t *seams;
    bool has_any_tile;
} TiledPart;

/* Rounds some weighted sums to samples. */
static void round_sums(const uint32_t *sums, int64_t count, uint16_t *samples) {
    for (int64_t n = 0; n < count; n++) {
        samples[n] = (uint16_t)((sums[n] + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS);
    }
}

/* Sets aside the seams of a row of tiles, and writes the rest of it to the canvas. `box` is any
 * tile in the row. */
static void finish_row_of_tiles(const TiledPart *job, int row, Box box, const uint32_t *sums) {
    const Canvas *canvas = job->canvas;
    int64_t row_samples = (int64_t)canvas->width * canvas->channels;
    int64_t first = box.top > 0 ? job->seam_size : 0;
    int64_t size = box.height * row_samples;
    int64_t stop = box.top + box.height < canvas->height ? size - job->seam_size : size;
    uint32_t *seams = job->seams + 2 * row * job->seam_size;
    memcpy(seams, sums, sizeof *sums * (size_t)first);
    memcpy(seams + job->seam_size, sums + stop, sizeof *sums * (size_t)(size - stop));
    round_sums(sums + first, stop - first, canvas->samples + box.top * row_samples + first);
}

/* Decodes and blends some rows of tiles. A tile that has not arrived adds nothing. This is a
 * `Task`, whose context is a TiledPart. */
static void decode_rows_of_tiles(Work *work, void *context, int64_t first, int64_t stop) {
    TiledPart *job = context;
    const Canvas *canvas = job->canvas;
    const Part *part = &job->file->container.parts[job->part_number];
    int tiles_across = part->tiling.tiles_across;
    Box largest = tile_box(part, 0);
    int64_t channels = canvas->channels;
    Canvas target = *canvas;
    target.samples = ALLOCATE(uint16_t, channels * largest.height * largest.width);
    for (int row = (int)first; row < stop; row++) {
        uint32_t *sums = ALLOCATE(uint32_t, channels * largest.height * canvas->width);
        for (int tile = row * tiles_across; tile < (row + 1) * tiles_across; tile++) {
            if (decode_tile(work, job->file, job->part_number, tile, target)) {
                add_tile_to_sums(canvas, tile_box(part, tile), target.samples, sums);
                job->has_any_tile = true;
            }
        }
        finish_row_of_tiles(job, row, tile_box(part, row * tiles_across), sums);
        release(work, sums);
    }
    release(work, target.samples);
}

/* Adds the two sides of the seam above a row of tiles, and writes it to the canvas. */
static void finish_seam(const TiledPart *job, int row, int top) {
    const Canvas *canvas = job->canvas;
    uint32_t *sums = job->seams + 2 * row * job->seam_size;
    const uint32_t *from_above = sums - job->seam_size;
    for (int64_t n = 0; n < job->seam_size; n++) {
        sums[n] += from_above[n];
    }
    round_sums(sums, job->seam_size,
               canvas->samples + (int64_t)top * canvas->width * canvas->channels);
}

/* Decodes all the tiles of a part, and blends them onto the canvas. Returns whether any had
 * arrived.
 */
static bool decode_tiles(Work *work, File *file, int part_number, const Canvas *canvas) {
    const Tiling *tiling = &file->container.parts[part_number].tiling;
    bayesinr_image *image = &file->decoder->image;
    size_t pixels = (size_t)canvas->height * (size_t)canvas->width;
    TiledPart job = {.file = file, .part_number = part_number, .canvas = canvas};
    job.seam_size = (int64_t)TILE_OVERLAP * canvas->width * canvas->channels;
    int64_t seam_samples = 2 * tiling->tiles_down * job.seam_size;
    job.seams = ALLOCATE(uint32_t, seam_samples);
    const Pieces rows = {
        .name = tiling->first_entry,
        .count = tiling->tiles_down,
        .seconds = SECONDS_PER_PIXEL * (double)pixels,
        .uses_threads = true,
        .outputs = {{canvas->samples, sizeof *canvas->samples * pixels * (size_t)canvas->channels},
                    {job.seams, sizeof *job.seams * (size_t)seam_samples},
                    {&job.has_any_tile, sizeof job.has_any_tile},
                    {&image->has_texture, sizeof image->has_texture},
                    {&image->is_incomplete, sizeof image->is_incomplete}},
    };
    decode_pieces(work, &rows, decode_rows_of_tiles, &job);
    for (int row = 1; row < tiling->tiles_down; row++) {
        finish_seam(&job, row, row * tiling->row_pitch);
    }
    release(work, job.seams);
    return job.has_any_tile;
}

/* Decodes a lossy part onto a canvas of its size, with the codec that the file's prior is for. */
void decode_lossy(Work *work, File *file, int part_number, const Canvas *canvas) {
    const Part *part = &file->container.parts[part_number];
    Kind kind = file->prior->kind;
    bool is_tiled = part->tiling.layers > 0;
    if (kind == EXACT || (kind == BAYES && is_tiled)) {
        fail_damaged(work, "its payload is not of its prior's kind");
    }
    if (kind == BAYES) {
        decode_bayes(work, file->prior->model, part->payload, canvas);
        return;
    }
    Canvas untiled = *canvas;
    if (part->band == 0) untiled.show_preview = file->decoder->show_preview;
    bool is_decoded = is_tiled ? decode_tiles(work, file, part_number, canvas)
                               : decode_tile(work, file, part_number, 0, untiled);
    if (!is_decoded) {
        fail(work, BAYESINR_DAMAGED, "too little of it has arrived to draw; wait for more");
    }
}
