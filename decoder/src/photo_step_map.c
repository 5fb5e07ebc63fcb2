/* Decodes the map that makes a `photo` picture's step finer or coarser from place to place, and
 * resamples it for each level: "The step map" in docs/format-photo.md.
 *
 * The map is a coarse grid of *cells*. A level's *shifts* are those cells at its own resolution.
 * Both are logarithms of the step, and everything is in integers, so that all decoders agree. */
#include <stdlib.h>

#include "photo_level.h"

/* A cell's side is 2^3 pixels or more, and three bits say how much more. */
#define MIN_CELL_BITS 3
#define MAX_CELL 16

/* A level's weights are coded with a code of this order. */
#define WEIGHT_ORDER 3
#define MAX_WEIGHT 32

/* A cell is coded by its difference from a guess, as these flags. The last serves for all larger
 * sizes. Each flag has a tally for each of four degrees of roughness among the neighbours. */
enum { FLAG_DIFFERS, FLAG_NEGATIVE, FLAG_OVER_ONE, FLAG_OVER_TWO, FLAG_OVER_MORE, FLAG_COUNT };
#define ROUGHNESS_LEVELS 4
#define MAX_ROUGHNESS 5

/* No flag is coded as less likely than this many in 65,536. */
#define MIN_FLAG_PROBABILITY 128

/* The square of the step doubles for every so many shifts. */
#define SHIFTS_PER_DOUBLED_SQUARE 16

/* Twice the number of times that a flag has been 0, and 1. */
typedef struct {
    int64_t counts[2];
} Tally;

/* The cells around one cell that have been decoded already. */
typedef struct {
    int left;
    int above;
    int above_left;
    int above_right;
} Neighbours;

/* Some values on a grid, row by row. */
typedef struct {
    int16_t *values;
    int rows;
    int columns;
} Grid;

/* Decodes a flag with the probability that its tally gives, and adds it to the tally. */
static int decode_flag(RangeDecoder *coder, Tally *tally) {
    int64_t zeros = 1 + tally->counts[0];
    int64_t ones = 1 + tally->counts[1];
    int64_t probability = PROBABILITY_ONE * ones / (zeros + ones);
    int flag = decode_bit(
        coder, clamp64(probability, MIN_FLAG_PROBABILITY, PROBABILITY_ONE - MIN_FLAG_PROBABILITY));
    tally->counts[flag] += 2;
    return flag;
}

/* Returns the neighbours of the cell at column `x` of a row. Those that are missing take the value
 * of the nearest one that exists, or 0 for the very first cell. */
static Neighbours neighbours_of(const int16_t *row, int columns, bool is_first_row, int x) {
    if (is_first_row) {
        int left = x > 0 ? row[x - 1] : 0;
        return (Neighbours){left, left, left, left};
    }
    const int16_t *row_above = row - columns;
    return (Neighbours){
        .left = x > 0 ? row[x - 1] : row_above[x],
        .above = row_above[x],
        .above_left = row_above[max64(x - 1, 0)],
        .above_right = row_above[min64(x + 1, columns - 1)],
    };
}

/* Decodes a cell's difference from its guess, whose size is at most `max_size`. */
static int decode_difference(RangeDecoder *coder, Tally tallies[FLAG_COUNT], int max_size) {
    if (!decode_flag(coder, &tallies[FLAG_DIFFERS])) return 0;
    bool is_negative = decode_flag(coder, &tallies[FLAG_NEGATIVE]);
    int size = 1;
    while (size < max_size &&
           decode_flag(coder, &tallies[min64(FLAG_OVER_ONE + size - 1, FLAG_OVER_MORE)])) {
        size++;
    }
    return is_negative ? -size : size;
}

/* Decodes a number from `low` to `high` for each of the map's cells, row by row. The guess for each
 * is the median of its left neighbour, its upper one, and the plane through those and the corner.
 */
void decode_cells(Work *work, RangeDecoder *coder, const StepMap *map, int16_t *cells, int low,
                  int high) {
    Tally tallies[ROUGHNESS_LEVELS][FLAG_COUNT] = {0};
    for (int y = 0; y < map->rows; y++) {
        int16_t *row = cells + y * map->columns;
        for (int x = 0; x < map->columns; x++) {
            Neighbours near = neighbours_of(row, map->columns, y == 0, x);
            int64_t guess = clamp64(near.left + near.above - near.above_left,
                                    min64(near.left, near.above), max64(near.left, near.above));
            int roughness = abs(near.left - near.above_left) + abs(near.above - near.above_left) +
                            abs(near.above_right - near.above);
            int64_t context = (min64(roughness, MAX_ROUGHNESS) + 1) / 2;
            int difference = decode_difference(coder, tallies[context], high - low);
            row[x] = (int16_t)clamp64(guess + difference, low, high);
        }
        check_range_decoder(work, coder);
    }
}

/* Decodes a picture's step map: the size of its cells, any weights for the levels, and the cells.
 */
StepMap decode_step_map(Work *work, RangeDecoder *coder, int height, int width) {
    StepMap map = {.cell_bits = MIN_CELL_BITS + (int)decode_bits(coder, 3)};
    bool has_weights = decode_bits(coder, 1);
    if (has_weights) {
        for (int kind = 0; kind < LEVEL_KINDS; kind++) {
            for (int is_chroma = 0; is_chroma < 2; is_chroma++) {
                map.weights[kind][is_chroma] =
                    (int)clamp64(decode_signed(coder, WEIGHT_ORDER), -MAX_WEIGHT, MAX_WEIGHT);
            }
        }
    }
    map.rows = (int)ceil_div(height, 1 << map.cell_bits);
    map.columns = (int)ceil_div(width, 1 << map.cell_bits);
    map.cells = ALLOCATE(int16_t, map.rows * map.columns);
    decode_cells(work, coder, &map, map.cells, -MAX_CELL, MAX_CELL);
    return map;
}

/* Returns one shift for two. It averages their steps' inverse squares, so it leans to the finer. */
static int16_t pool_pair(int one, int other) {
    double relative_weight = exp2(-abs(one - other) / (double)SHIFTS_PER_DOUBLED_SQUARE);
    double excess = round_even(-SHIFTS_PER_DOUBLED_SQUARE * log2((1 + relative_weight) / 2));
    return (int16_t)((double)min64(one, other) + excess);
}

/* Halves a grid of shifts in place, by pooling pairs of rows and then of columns. A last odd one is
 * pooled with itself. */
static void halve(Grid *grid) {
    int16_t *output = grid->values;
    for (int y = 0; y < grid->rows; y += 2) {
        const int16_t *upper = grid->values + y * grid->columns;
        const int16_t *lower = grid->values + min64(y + 1, grid->rows - 1) * grid->columns;
        for (int x = 0; x < grid->columns; x += 2) {
            int64_t next = min64(x + 1, grid->columns - 1);
            *output++ =
                pool_pair(pool_pair(upper[x], lower[x]), pool_pair(upper[next], lower[next]));
        }
    }
    grid->rows = (grid->rows + 1) / 2;
    grid->columns = (grid->columns + 1) / 2;
}

/* Interpolates linearly among `count` values that lie `stride` apart. Each covers 2^bits positions
 * and sits at their middle, and the ends are held flat. */
static int16_t interpolate(const int16_t *values, int count, int stride, int bits, int position) {
    /* Distances count half positions, from the first value. */
    int64_t spacing = 2 << bits;
    int64_t distance = 2 * position + 1 - spacing / 2;
    int64_t index = floor_div(distance, spacing);
    int64_t remainder = distance - index * spacing;
    int before = values[clamp64(index, 0, count - 1) * stride];
    int after = values[clamp64(index + 1, 0, count - 1) * stride];
    return (int16_t)(before + (((after - before) * remainder + spacing / 2) >> (bits + 1)));
}

/* Fills in a level's shifts. The map's cells are pooled if a place is larger than a cell, and then
 * stretched along the rows and down the columns. */
void fill_shifts(Work *work, const Level *level) {
    const StepMap *map = level->map;
    void *mark = mark_memory(work);
    Grid grid = {.values = ALLOCATE(int16_t, map->rows * map->columns),
                 .rows = map->rows,
                 .columns = map->columns};
    for (int n = 0; n < grid.rows * grid.columns; n++) {
        grid.values[n] = (int16_t)(SHIFTS_PER_CELL_UNIT * map->cells[n]);
    }

    /* A place of level 0 is two pixels wide, so a cell is 2^bits places wide. */
    int bits = map->cell_bits - level->index - 1;
    for (; bits < 0; bits++) {
        halve(&grid);
    }

    int columns = level->columns;
    int16_t *wide_rows = ALLOCATE(int16_t, grid.rows * columns);
    for (int y = 0; y < grid.rows; y++) {
        for (int x = 0; x < columns; x++) {
            wide_rows[y * columns + x] =
                interpolate(grid.values + y * grid.columns, grid.columns, 1, bits, x);
        }
    }
    for (int y = 0; y < level->rows; y++) {
        int16_t *shifts = level->shifts + place_at(level, y, 0);
        for (int x = 0; x < columns; x++) {
            shifts[x] = interpolate(wide_rows + x, grid.rows, columns, bits, y);
        }
    }
    release_since(work, mark);
}
