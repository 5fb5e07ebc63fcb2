/* A volume's exact tiles. */
#include "file.h"

typedef struct {
    const File *file;
    const Exact *exact;
    const int64_t *shape;
    Volume whole, wanted;
    int64_t counts[4], first_slice, first_number; /* Of the first tile that is wanted. */
    int64_t first_tile;
} Reading;

static void read_some(Work *work, void *context, int64_t first, int64_t stop) {
    const Reading *own = context;
    const int64_t *sides = own->whole.sides, bytes = own->whole.type.bytes;
    for (int64_t number = own->first_number + first; number < own->first_number + stop; number++) {
        Bytes data = intact_tile(&own->file->container.index, own->first_tile + number);
        if (!data.data) continue;
        Volume tile = own->whole;
        int64_t corner[4];
        for (int64_t axis = 3, rest = number; axis >= 0; rest /= own->counts[axis--]) {
            corner[axis] = rest % own->counts[axis] * own->shape[axis];
            tile.sides[axis] = least(own->shape[axis], sides[axis] - corner[axis]);
        }
        if (count_of(&tile) > MOST_TILE_SAMPLES) damaged(work, "its tiles do not fit its samples");
        tile.samples = TAKE(uint8_t, count_of(&tile) * bytes);
        decode_exact(work, own->exact, data, &tile);
        size_t size = (size_t)(tile.sides[CHANNELS] * bytes);
        for (int64_t row = 0; row < tile.sides[SLICES] * tile.sides[ROWS]; row++) {
            int64_t slice = corner[SLICES] + row / tile.sides[ROWS] - own->first_slice;
            if (slice < 0 || slice >= own->wanted.sides[SLICES]) continue;
            int64_t pixel =
                (slice * sides[ROWS] + corner[ROWS] + row % tile.sides[ROWS]) * sides[COLUMNS] +
                corner[COLUMNS];
            for (int64_t x = 0; x < tile.sides[COLUMNS]; x++)
                memcpy(own->wanted.samples +
                           ((pixel + x) * sides[CHANNELS] + corner[CHANNELS]) * bytes,
                       tile.samples + (size_t)(row * tile.sides[COLUMNS] + x) * size, size);
        }
        give(work, tile.samples);
    }
}

Volume read_tiles(Work *work, File *file, int64_t volume, Volume whole, int64_t first, int64_t stop,
                  int64_t *first_tile) {
    const Index *index = &file->container.index;
    if (volume >= index->volumes) damaged(work, "its tiles do not fit its samples");
    Reading own = {file,
                   NULL,
                   index->shapes[volume],
                   whole,
                   whole,
                   .first_slice = first,
                   .first_tile = *first_tile};
    int64_t total = 1;
    for (int axis = 0; axis < 4; axis++)
        if (__builtin_mul_overflow(
                total, own.counts[axis] = parts_of(whole.sides[axis], own.shape[axis]), &total) ||
            total > index->count - *first_tile)
            damaged(work, "its tiles do not fit its samples");
    *first_tile += total;
    if ((own.wanted.sides[SLICES] = most(stop - first, 0)) == 0) return own.wanted;
    count_pixels(work, file->decoder, own.wanted.sides);
    int64_t layer = total / own.counts[SLICES];
    own.first_number = first / own.shape[SLICES] * layer;
    int64_t count = parts_of(stop, own.shape[SLICES]) * layer - own.first_number;
    for (int64_t n = own.first_tile + own.first_number;
         n < own.first_tile + own.first_number + count; n++) {
        Bytes data = intact_tile(index, n);
        if (!data.data && !file->decoder->options.partial)
            fail(work, BAYESINR_DAMAGED,
                 "tile %lld of its %lld is cut or damaged; get another copy", (long long)n + 1,
                 (long long)index->count);
        file->decoder->image.is_incomplete |= !data.data;
        own.exact = own.exact ? own.exact : network_for(work, file, data);
    }
    own.wanted.samples = TAKE(uint8_t, count_of(&own.wanted) * whole.type.bytes);
    share(work, count, 1, read_some, &own);
    return own.wanted;
}
