/* Drawing a lossy part: tile by tile, and each after the pictures that it refers to. */
#include "file.h"

#define HELD_BYTES (1 << 26)

typedef struct Link {
    File *file;
    int part;
    PhotoPayload payload;
    struct Link *later;
} Link;

static Part *part_of(const Link *link) { return &link->file->container.parts[link->part]; }

typedef struct {
    int starts[2], sides[2];
} Box;

static Box box_of(const Part *part, int tile) {
    const Tiling *tiling = &part->tiling;
    Box box;
    for (int axis = 0; axis < 2; axis++) {
        box.starts[axis] =
            (axis ? tile % tiling->counts[1] : tile / tiling->counts[1]) * tiling->pitches[axis];
        box.sides[axis] = (int)least(tiling->pitches[axis] + OVERLAP,
                                     (axis ? part->width : part->height) - box.starts[axis]);
    }
    return box;
}

/* False if too little of it is there to draw from. */
static bool read_payload(Work *work, Link *link, int tile) {
    const Part *part = part_of(link);
    const Index *index = &link->file->container.index;
    if (!part->tiling.layers)
        return photo_payload_of(work, part->payload, part->is_cut, &link->payload);
    int count = part->tiling.counts[0] * part->tiling.counts[1], layers = 0;
    Bytes pieces[6];
    size_t size = 0;
    while (layers < part->tiling.layers &&
           (pieces[layers] = intact_tile(index, part->tiling.first + layers * count + tile)).data)
        size += pieces[layers++].size;
    bool is_cut = layers < part->tiling.layers;
    if (is_cut && (!link->file->decoder->options.partial || link->file->depth))
        fail(work, BAYESINR_DAMAGED, "tile %d of its %d is cut or damaged; get another copy",
             tile + 1, count);
    link->file->decoder->image.is_incomplete |= is_cut;
    uint8_t *joined = TAKE(uint8_t, size), *out = joined;
    for (int n = 0; n < layers; out += pieces[n++].size)
        memcpy(out, pieces[n].data, pieces[n].size);
    return photo_payload_of(work, (Bytes){joined, size}, is_cut, &link->payload);
}

static Link *referred(Work *work, Link *link) {
    const Part *part = part_of(link);
    Link *other = TAKE(Link, 1);
    *other = (Link){.file = link->file, .part = part->band ? link->part - 1 : -1, .later = link};
    if (link->payload.referred == TO_PAGE) {
        other->file = part->page ? link->file : reference_of(work, link->file);
        const Container *container = other->file ? &other->file->container : NULL;
        const int *firsts =
            container ? container->firsts + (part->page ? part->page : container->page_count) - 1
                      : NULL;
        other->part = firsts && firsts[0] + part->band < firsts[1] ? firsts[0] + part->band : -1;
    }
    const Part *known = other->part < 0 ? NULL : part_of(other);
    bool fits = known && other->file->prior->kind == PHOTO && !has(known, EXACT_SAMPLES) &&
                !has(known, SOURCE) && known->height == part->height && known->width == part->width;
    for (int axis = 0; fits && axis < 2; axis++)
        fits = known->tiling.counts[axis] == part->tiling.counts[axis] &&
               (part->tiling.counts[axis] == 1 ||
                known->tiling.pitches[axis] == part->tiling.pitches[axis]);
    if (!fits) damaged(work, "one of its pictures refers to another that does not fit it");
    return other;
}

static Held key_of(const Link *link, int tile) {
    Held own = {.key = {.part = link->part, .tile = tile}};
    memcpy(own.key.hash, link->file->hash, HASH_BYTES);
    return own;
}

static const float *recalled(const Link *link, int tile) {
    Held wanted = key_of(link, tile), **first = &link->file->decoder->held;
    for (Held **at = first, *own; (own = *at); at = &own->next)
        if (!memcmp(&own->key, &wanted.key, sizeof own->key)) {
            *at = own->next, own->next = *first, *first = own;
            return own->planes;
        }
    return NULL;
}

void forget_planes(Decoder *decoder, int64_t most_bytes) {
    for (Held **at = &decoder->held, *own; (own = *at);) {
        if ((most_bytes -= own->bytes) >= 0) {
            at = &own->next;
            continue;
        }
        Pool pool = own->pool;
        *at = own->next;
        empty(&pool);
    }
}

/* Decodes one tile, and holds its planes if anything is likely to refer to them. */
static const float *decoded(Work *work, const Link *link, int tile, const float *reference,
                            const Canvas *like, uint16_t *samples) {
    const Part *part = part_of(link);
    const Container *container = &link->file->container;
    Decoder *decoder = link->file->decoder;
    Box box = box_of(part, tile);
    Canvas canvas = *like;
    canvas.height = box.sides[0], canvas.width = box.sides[1],
    canvas.has_colour = part->colour == RGB, canvas.samples = samples;
    void *start = mark(work);
    float *planes =
        decode_photo(work, link->file->prior->model, &link->payload, reference, &canvas);
    if (samples && (link->payload.is_cut || (!reference && link->part + 1 == container->count))) {
        give_since(work, start);
        return NULL;
    }
    int64_t bands = container->firsts[part->page + 1] - container->firsts[part->page],
            page_bytes = 12 * bands * part->height * part->width;
    Held *own = TAKE(Held, 1);
    *own = key_of(link, tile);
    own->planes = planes, own->bytes = 12 * (int64_t)canvas.height * canvas.width + 4096;
    keep_since(work, start, &own->pool);
    own->next = decoder->held, decoder->held = own;
    forget_planes(decoder, most(most(HELD_BYTES, own->bytes),
                                container->page_count > 1
                                    ? least(2 * page_bytes, (int64_t)decoder->options.max_bytes / 2)
                                    : 0));
    return planes;
}

/* False if too little of it has arrived. */
static bool draw_tile(Work *work, File *file, int number, int tile, const Canvas *like,
                      uint16_t *samples) {
    Link own = {.file = file, .part = number}, *link = &own;
    const float *planes = NULL;
    if (!read_payload(work, link, tile)) return false;
    file->decoder->image.has_texture |= own.payload.has_texture;
    while (link->payload.referred) {
        Link *before = referred(work, link);
        if ((planes = recalled(before, tile))) break;
        if (!read_payload(work, link = before, tile)) return false;
    }
    for (; link != &own; link = link->later) planes = decoded(work, link, tile, planes, like, NULL);
    decoded(work, link, tile, planes, like, samples);
    return true;
}

static int weight_at(int at, int start, int side, int length) {
    if (start && at < OVERLAP) return 2 * at + 1;
    return start + side < length && at >= side - OVERLAP ? 2 * (side - 1 - at) + 1 : 2 * OVERLAP;
}

/* The sums hold one row of tiles. Its last rows go on to the next. */
static void draw_tiles(Work *work, File *file, int number, const Canvas *canvas) {
    const Part *part = &file->container.parts[number];
    const int *counts = part->tiling.counts;
    Box first = box_of(part, 0);
    int64_t channels = canvas->channels, pitch = canvas->width * channels, drawn = 0;
    uint32_t *sums = TAKE(uint32_t, first.sides[0] * pitch);
    uint16_t *samples = TAKE(uint16_t, channels * first.sides[0] * first.sides[1]);
    for (int tile = 0; tile < counts[0] * counts[1]; tile++) {
        Box box = box_of(part, tile);
        bool is_drawn = draw_tile(work, file, number, tile, canvas, samples);
        drawn += is_drawn;
        for (int y = 0; is_drawn && y < box.sides[0]; y++)
            for (int x = 0, down = weight_at(y, box.starts[0], box.sides[0], canvas->height);
                 x < box.sides[1]; x++)
                for (int64_t n = 0, weight = down * weight_at(x, box.starts[1], box.sides[1],
                                                              canvas->width);
                     n < channels; n++)
                    sums[y * pitch + (box.starts[1] + x) * channels + n] +=
                        (uint32_t)(weight *
                                   samples[((int64_t)y * box.sides[1] + x) * channels + n]);
        if ((tile + 1) % counts[1]) continue;
        int64_t count = box.sides[0] * pitch,
                shared = tile + 1 < counts[0] * counts[1] ? OVERLAP * pitch : 0;
        for (int64_t n = 0; n < count - shared; n++)
            canvas->samples[box.starts[0] * pitch + n] = (uint16_t)((sums[n] + 512) >> 10);
        memmove(sums, sums + count - shared, sizeof *sums * (size_t)shared);
        memset(sums + shared, 0, sizeof *sums * (size_t)(count - shared));
    }
    if (!drawn) fail(work, BAYESINR_DAMAGED, "too little of it has arrived to draw; wait for more");
    give(work, sums), give(work, samples);
}

void draw_lossy(Work *work, File *file, int number, const Canvas *canvas) {
    const Part *part = &file->container.parts[number];
    if (file->prior->kind == EXACT || (file->prior->kind == BAYES && part->tiling.layers))
        damaged(work, "its payload is not of its prior's kind");
    if (file->prior->kind == BAYES) decode_bayes(work, file->prior->model, part->payload, canvas);
    else if (part->tiling.layers) draw_tiles(work, file, number, canvas);
    else if (!draw_tile(work, file, number, 0, canvas, canvas->samples))
        fail(work, BAYESINR_DAMAGED, "too little of it has arrived to draw; wait for more");
}
