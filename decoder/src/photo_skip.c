/* Decodes which blocks of a `photo` level have no coefficients: "Skipped blocks" in
 * docs/format-photo.md.
 *
 * A flat or unchanged block costs one flag, and one small network instead of six passes. Its
 * coefficients are zeros, or the reference's if there is one. Only the two finest levels have
 * flags, since they hold nearly all the places. */
#include "photo_level.h"

#define SKIPPABLE_LEVELS 2

/* A block is this many places a side. Its flag is predicted from those in even rows and columns. */
#define BLOCK_SIDE 8
#define SAMPLED_PLACES (BLOCK_SIDE * BLOCK_SIDE / 4)

/* The logits of a place are padded to this many. */
#define PADDED_LOGITS 16

/* Writes the means of the logits that the state gives in the block whose corner is at (top, left).
 */
static void find_mean_logits(const Level *level, int top, int left, int64_t means[SKIP_LOGITS]) {
    int32_t places[SAMPLED_PLACES];
    int count = 0;
    for (int y = top; y < min64(top + BLOCK_SIDE, level->rows); y += 2) {
        for (int x = left; x < min64(left + BLOCK_SIDE, level->columns); x += 2) {
            places[count] = place_at(level, y, x);
            count++;
        }
    }
    int16_t logits[SAMPLED_PLACES * PADDED_LOGITS];
    read_states(level, &level->tier->skip_flag, places, count, NULL, logits);
    for (int kind = 0; kind < SKIP_LOGITS; kind++) {
        int64_t sum = 0;
        for (int n = 0; n < count; n++) {
            sum += logits[n * PADDED_LOGITS + kind];
        }
        means[kind] = floor_div(sum, count);
    }
}

/* Decodes one block's flag, and marks its places if it is skipped. A flag that rests on bytes that
 * were cut off does not count. */
static void decode_block_flag(const Level *level, int top, int left) {
    uint8_t *corner = level->is_skipped + place_at(level, top, left);
    int64_t logits[SKIP_LOGITS];
    find_mean_logits(level, top, left, logits);
    int64_t logit = logits[0];
    if (corner[-1]) logit += logits[1];
    if (corner[-level->pitch]) logit += logits[2];
    bool is_skipped = decode_bit(level->coder, probability_of_logit(level->photo, logit));
    if (!is_skipped || has_run_out(level->coder)) return;

    int64_t rows = min64(BLOCK_SIDE, level->rows - top);
    int64_t columns = min64(BLOCK_SIDE, level->columns - left);
    for (int y = 0; y < rows; y++) {
        memset(corner + y * level->pitch, true, (size_t)columns);
    }
}

/* Updates the states of the skipped places in some rows, and gives them any reference's
 * coefficients. The context is the Level. */
static void finish_skipped_rows_task(Work *work, void *context, int64_t first, int64_t stop) {
    const Level *level = context;
    int32_t *places = ALLOCATE(int32_t, level->columns);
    for (int y = (int)first; y < stop; y++) {
        int first_place = place_at(level, y, 0);
        int count = 0;
        for (int place = first_place; place < first_place + level->columns; place++) {
            if (level->is_skipped[place]) {
                places[count] = place;
                count++;
            }
        }
        update_states(level, &level->tier->skip, places, count, NULL);
        if (!level->reference_planes) continue;
        for (int n = 0; n < count; n++) {
            for (int band = ACROSS; band <= DIAGONAL; band++) {
                memcpy(coefficients_at(level, band, places[n]),
                       reference_at(level, band, places[n]), COLOURS * sizeof(float));
            }
        }
    }
}

/* Decodes the flags of a level's blocks, if it has any, and finishes the places that are skipped.
 */
void decode_skipped_blocks(Work *work, const Level *level) {
    if (!level->photo->has_skip_flags || level->index >= SKIPPABLE_LEVELS) return;
    for (int top = 0; top < level->rows; top += BLOCK_SIDE) {
        for (int left = 0; left < level->columns && !has_run_out(level->coder);
             left += BLOCK_SIDE) {
            decode_block_flag(level, top, left);
        }
    }
    check_range_decoder(work, level->coder);
    run_in_parallel(work, level->rows, BLOCK_SIDE, finish_skipped_rows_task, (void *)level);
}
