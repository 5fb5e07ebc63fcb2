/* A cache of decoded tiles. It drops those that were used longest ago, and is no part of the
 * format.
 *
 * An entry lives in the pool that it owns, so freeing the pool frees the entry too. */
#include "tile_cache.h"

/* An entry is charged this much more than its content, so that tiny tiles cannot make the list very
 * long. */
#define ENTRY_OVERHEAD_BYTES 4096

/* One tile's planes, or one slab's samples. */
struct CacheEntry {
    TileKey key;
    const void *content;
    int64_t charged_bytes;
    CacheEntry *older;
    Pool pool; /* It holds the content, and this entry. */
};

/* Returns an entry's content and moves it to the front of the list, or returns NULL. */
const void *find_cached(TileCache *cache, TileKey key) {
    for (CacheEntry **link = &cache->newest; *link; link = &(*link)->older) {
        CacheEntry *entry = *link;
        if (memcmp(&entry->key, &key, sizeof key) == 0) {
            *link = entry->older;
            entry->older = cache->newest;
            cache->newest = entry;
            return entry->content;
        }
    }
    return NULL;
}

/* Keeps the newest entries that fit in `capacity` bytes, and frees the rest. */
static void trim(TileCache *cache, int64_t capacity) {
    CacheEntry **link = &cache->newest;
    int64_t total = 0;
    while (*link) {
        CacheEntry *entry = *link;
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

/* Adds some content, with all the memory that was allocated after `mark`, and trims the cache.
 * The new entry stays even if it alone is over the capacity. */
void add_to_cache(Work *work, TileCache *cache, TileKey key, const void *content, int64_t bytes,
                  void *mark, int64_t capacity) {
    CacheEntry *entry = ALLOCATE(CacheEntry, 1);
    entry->key = key;
    entry->content = content;
    entry->charged_bytes = bytes + ENTRY_OVERHEAD_BYTES;
    keep_since(work, mark, &entry->pool);
    entry->older = cache->newest;
    cache->newest = entry;
    trim(cache, max64(capacity, entry->charged_bytes));
}

/* Frees every entry. */
void clear_tile_cache(TileCache *cache) {
    trim(cache, 0);
}
