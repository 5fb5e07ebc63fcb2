#include <stdlib.h>

#include "photo_parts.h"

static int tallied(RangeDecoder *coder, int64_t tally[2]) {
    int bit =
        decode_bit(coder, clamp64(PROBABILITY_ONE * (1 + tally[1]) / (2 + tally[0] + tally[1]), 128,
                                  PROBABILITY_ONE - 128));
    tally[bit] += 2;
    return bit;
}

void read_cells(Work *work, RangeDecoder *coder, const StepMap *map, int16_t *cells, int low,
                int high) {
    int64_t tallies[4][5][2] = {0};
    for (int y = 0, columns = map->columns; y < map->rows; y++, cells += columns) {
        for (int x = 0; x < columns; x++) {
            int above = y   ? cells[x - columns]
                        : x ? cells[x - 1]
                            : 0,
                left = x ? cells[x - 1] : above;
            int corner = y ? cells[max64(x - 1, 0) - columns] : left;
            int ahead = y ? cells[min64(x + 1, columns - 1) - columns] : left;
            int64_t guess = clamp64(left + above - corner, min64(left, above), max64(left, above));
            int64_t(*own)[2] = tallies
                [(min64(abs(left - corner) + abs(above - corner) + abs(ahead - above), 5) + 1) / 2];
            if (tallied(coder, own[0])) {
                int sign = tallied(coder, own[1]) ? -1 : 1, size = 1;
                while (size < high - low && tallied(coder, own[min64(size + 1, 4)])) {
                    size++;
                }
                guess += sign * size;
            }
            cells[x] = (int16_t)clamp64(guess, low, high);
        }
        check_range_decoder(work, coder);
    }
}

StepMap read_step_map(Work *work, RangeDecoder *coder, int height, int width) {
    StepMap map = {.cell_bits = 3 + (int)decode_bits(coder, 3)};
    if (decode_bits(coder, 1)) {
        for (int n = 0; n < 2 * LEVEL_KINDS; n++) {
            map.weights[n / 2][n % 2] = (int)clamp64(decode_signed(coder, 3), -32, 32);
        }
    }
    map.rows = (int)ceil_div(height, 1 << map.cell_bits),
    map.columns = (int)ceil_div(width, 1 << map.cell_bits);
    read_cells(work, coder, &map, map.cells = ALLOCATE(int16_t, map.rows * map.columns), -16, 16);
    return map;
}

static int16_t pooled(int u, int v) {
    return (int16_t)((double)min64(u, v) +
                     round_even(-16 * log2((1 + exp2(-abs(u - v) / 16.0)) / 2)));
}

/* The value at place `at`, of `2^bits` for each of `count` values that lie `stride` apart. */
static int16_t stretched(const int16_t *values, int count, int stride, int bits, int at) {
    int64_t twice = 2 * at + 1 - (1 << bits), before = floor_div(twice, 2 << bits),
            part = twice - before * (2 << bits);
    int u = values[clamp64(before, 0, count - 1) * stride],
        v = values[clamp64(before + 1, 0, count - 1) * stride];
    return (int16_t)(u + (((v - u) * part + (1 << bits)) >> (bits + 1)));
}

void fill_shifts(Work *work, const StepMap *map, int level, int rows, int columns, int16_t *shifts,
                 int pitch) {
    void *start = mark_memory(work);
    int down = map->rows, across = map->columns, bits = map->cell_bits - level - 1;
    int16_t *cells = ALLOCATE(int16_t, down * across);
    for (int n = 0; n < down * across; n++) {
        cells[n] = (int16_t)(8 * map->cells[n]);
    }
    for (; bits < 0; bits++, down = (down + 1) / 2, across = (across + 1) / 2) {
        for (int y = 0, at = 0; y < down; y += 2) {
            for (int x = 0; x < across; x += 2) {
                const int16_t *upper = cells + y * across,
                              *lower = cells + min64(y + 1, down - 1) * across;
                int64_t next = min64(x + 1, across - 1);
                cells[at++] = pooled(pooled(upper[x], lower[x]), pooled(upper[next], lower[next]));
            }
        }
    }
    int16_t *wide = ALLOCATE(int16_t, down * columns);
    for (int y = 0; y < down; y++) {
        for (int x = 0; x < columns; x++) {
            wide[y * columns + x] = stretched(cells + y * across, across, 1, bits, x);
        }
    }
    for (int y = 0; y < rows; y++) {
        for (int x = 0; x < columns; x++) {
            shifts[y * pitch + x] = stretched(wide + x, down, columns, bits, y);
        }
    }
    release_since(work, start);
}
