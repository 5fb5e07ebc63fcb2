/* A cache of decoded tiles. It holds the exact planes of `photo` tiles, which later pictures may be
 * predicted from, and the slabs of exact samples that the next page is likely to lie in.
 *
 * Without it, each page of a sequence or a stack would decode many other pages again. It lasts from
 * one call of the library to the next, and is no part of the format. */
#ifndef TILE_CACHE_H
#define TILE_CACHE_H

#include "hashes.h"

/* The name of one entry. It has no padding, so keys compare as bytes. A file with lossy tiles has
 * no slabs, so the two never share a key. */
typedef struct {
    uint8_t file_hash[HASH_BYTES];
    int32_t part; /* For a slab, this is the number of its volume. */
    int32_t tile; /* For a slab, this is the number of its first slice. */
} TileKey;

typedef struct CacheEntry CacheEntry;

/* A list of entries, from the one that was used last to the one that was used longest ago. */
typedef struct {
    CacheEntry *newest;
} TileCache;

/* Returns an entry's content, and counts that as a use. It returns NULL if there is none. */
const void *find_cached(TileCache *cache, TileKey key);

/* Caches some content, which takes `bytes`. The cache takes over all the memory that was allocated
 * after `mark`. Older entries are then dropped until it holds at most `capacity` bytes. */
void add_to_cache(Work *work, TileCache *cache, TileKey key, const void *content, int64_t bytes,
                  void *mark, int64_t capacity);

/* Frees every entry in the cache. */
void clear_tile_cache(TileCache *cache);

#endif
