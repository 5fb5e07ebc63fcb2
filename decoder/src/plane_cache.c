/* A cache of the exact planes of `photo` tiles, which later pictures may be predicted from. It
 * drops the tiles that were used longest ago, and is no part of the format.
 *
 * An entry lives in the pool that it owns, so freeing the pool frees the entry too. */
#include "plane_cache.h"

/* An entry is charged this much more than its planes, so that tiny tiles cannot make the list very
 * long. */
#define ENTRY_OVERHEAD_BYTES 4096

/* One tile's planes. */
struct CachedPlanes {
    TileKey key;
    const float *planes;
    int64_t charged_bytes;
    CachedPlanes *older;
    Pool pool; /* It holds the planes, and this entry. */
};

/* Returns a tile's planes and moves them to the front of the list, or returns NULL. */
const float *find_cached_planes(PlaneCache *cache, TileKey key) {
    for (CachedPlanes **link = &cache->newest; *link; link = &(*link)->older) {
        CachedPlanes *entry = *link;
        if (memcmp(&entry->key, &key, sizeof key) == 0) {
            *link = entry->older;
            entry->older = cache->newest;
            cache->newest = entry;
            return entry->planes;
        }
    }
    return NULL;
}

/* Keeps the newest entries that fit in `capacity` bytes, and frees the rest. */
static void trim(PlaneCache *cache, int64_t capacity) {
    CachedPlanes **link = &cache->newest;
    int64_t total = 0;
    while (*link) {
        CachedPlanes *entry = *link;
        total += entry->charged_bytes;
        if (total <= capacity) {
            link = &entry->older;
        } else {
            Pool pool = entry->pool;
            *link = entry->older;
            free_pool(&pool);
        }
    }
}

/* Adds a tile's planes, with all the memory that was allocated after `mark`, and trims the cache.
 * The new entry stays even if it alone is over the capacity. */
void cache_planes(Work *work, PlaneCache *cache, TileKey key, const float *planes, int64_t bytes,
                  void *mark, int64_t capacity) {
    CachedPlanes *entry = ALLOCATE(CachedPlanes, 1);
    entry->key = key;
    entry->planes = planes;
    entry->charged_bytes = bytes + ENTRY_OVERHEAD_BYTES;
    keep_since(work, mark, &entry->pool);
    entry->older = cache->newest;
    cache->newest = entry;
    trim(cache, max64(capacity, entry->charged_bytes));
}

/* Frees every entry. */
void clear_plane_cache(PlaneCache *cache) {
    trim(cache, 0);
}
