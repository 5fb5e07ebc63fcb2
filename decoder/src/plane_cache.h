/* A cache of the exact planes of `photo` tiles, which later pictures may be predicted from.
 *
 * Without it, each frame of a sequence would decode all the frames before it again. It lasts from
 * one call of the library to the next, and is no part of the format. */
#ifndef PLANE_CACHE_H
#define PLANE_CACHE_H

#include "hashes.h"

/* The name of one tile of one part of one file. It has no padding, so keys compare as bytes. */
typedef struct {
    uint8_t file_hash[HASH_BYTES];
    int32_t part;
    int32_t tile;
} TileKey;

typedef struct CachedPlanes CachedPlanes;

/* A list of tiles, from the one that was used last to the one that was used longest ago. */
typedef struct {
    CachedPlanes *newest;
} PlaneCache;

/* Returns a tile's planes, and counts that as a use. It returns NULL if they are not cached. */
const float *find_cached_planes(PlaneCache *cache, TileKey key);

/* Caches a tile's planes, which take `bytes`. The cache takes over all the memory that was
 * allocated after `mark`. Older tiles are then dropped until it holds at most `capacity` bytes. */
void cache_planes(Work *work, PlaneCache *cache, TileKey key, const float *planes, int64_t bytes,
                  void *mark, int64_t capacity);

/* Frees every tile in the cache. */
void clear_plane_cache(PlaneCache *cache);

#endif
