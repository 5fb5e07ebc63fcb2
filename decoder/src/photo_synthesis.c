/* From the finest level to pixels. Each block of the network keeps only its last three rows. */
#include "photo_parts.h"

#define ROWS_A_TASK 32
#define BORDER 2

typedef struct {
    const Level *level;
    const float *planes;
    const Siren *siren;
    const Canvas *canvas;
} Drawing;

typedef struct {
    const Drawing *drawing;
    size_t bytes;     /* Of an activation. */
    ptrdiff_t length; /* Of a row of activations, in places. */
    char *rows;       /* One of zeros, and then three for each stage. */
    int window_pitch;
    float *window;  /* (3 colours, 5 rows) of the picture, around one row. */
    float *details; /* Four rows, by their numbers modulo 4. */
    void *patches, *state;
    float *learned, *stack;
} Strip;

static char *row_of(const Strip *strip, int stage, int y) {
    const Level *level = strip->drawing->level;
    ptrdiff_t number = y < 0 || y >= level->rows ? 0 : 1 + 3 * stage + y % 3;
    return strip->rows + (size_t)((number * strip->length + 1) * level->tier->width) * strip->bytes;
}

static float *window_row(const Strip *strip, int colour, int down) {
    return strip->window + (5 * colour + BORDER + down) * strip->window_pitch + BORDER;
}

static void fill_window(const Strip *strip, int y, int reach) {
    const Level *level = strip->drawing->level;
    for (int down = -reach; down <= reach; down++) {
        const float *row =
            strip->drawing->planes + 3 * clamp64(y + down, 0, level->height - 1) * level->width;
        for (int colour = 0; colour < 3; colour++) {
            float *own = window_row(strip, colour, down);
            for (int x = -BORDER; x < strip->window_pitch - BORDER; x++) {
                own[x] = row[3 * clamp64(x, 0, level->width - 1) + colour];
            }
        }
    }
}

static float ratio_of_pixel(const Level *level, int y, int x) {
    return level->photo->ratios[MOST_SHIFT + level->shifts[level->origin + y / 2 * level->pitch +
                                                           min64(x / 2, level->columns - 1)]];
}

static float *detail_row(const Strip *strip, int y) {
    return strip->details + (y + 4) % 4 * 3 * (2 * strip->drawing->level->columns + 2);
}

static void fill_detail(const Strip *strip, int y) {
    const Level *level = strip->drawing->level;
    float *out =
        memset(detail_row(strip, y), 0, sizeof(float) * 3 * (size_t)(2 * level->columns + 2));
    if (y < 0 || y >= 2 * level->rows) return;
    fill_window(strip, y, 1);
    for (int colour = 0; colour < 3; colour++) {
        const float *above = window_row(strip, colour, -1), *own = window_row(strip, colour, 0),
                    *below = window_row(strip, colour, 1);
        for (int x = 0; x < 2 * level->columns; x++) {
            float sum = 0;
            for (int n = x - 1; n <= x + 1; n++) {
                sum += above[n] + own[n] + below[n];
            }
            float detail = (own[x] - sum / 9) / ratio_of_pixel(level, y, x);
            out[3 * (x + 1) + colour] = detail / sqrtf(fabsf(detail) + 1);
        }
    }
}

static void run_stem(const Strip *strip, int y, bool is_first) {
    const Level *level = strip->drawing->level;
    const Network *stem = &level->photo->stem;
    const int16_t *state =
        level->state + (ptrdiff_t)(level->origin + y * level->pitch) * level->tier->width;
    for (int n = is_first ? -1 : 1; n < 3; n++) {
        fill_detail(strip, 2 * y + n);
    }
    for (int row = 0; row < 4; row++) {
        const float *details = detail_row(strip, 2 * y - 1 + row);
        for (int x = 0; x < level->columns; x++) {
            for (int n = 0, at = 48 * x + 12 * row; n < 12; n++, at++) {
                float detail = details[6 * x + n];
                if (stem->is_whole) {
                    ((int16_t *)strip->patches)[at] =
                        (int16_t)round_evenf(clampf(UNIT * detail, -LIMIT, LIMIT));
                } else {
                    ((float *)strip->patches)[at] = detail;
                }
            }
        }
    }
    for (int n = 0; !stem->is_whole && n < level->columns * stem->channels; n++) {
        ((float *)strip->state)[n] = (float)state[n] / UNIT;
    }
    Call call = {.source = stem->is_whole ? (const void *)state : strip->state,
                 .extra = strip->patches,
                 .target = row_of(strip, 0, y)};
    kernels()->run(stem, &call, level->columns);
}

static void run_block(const Strip *strip, int number, int y) {
    const Level *level = strip->drawing->level;
    const char *middle = row_of(strip, number, y);
    ptrdiff_t near[9], place_bytes = (ptrdiff_t)strip->bytes * level->tier->width;
    for (int tap = 0; tap < 9; tap++) {
        near[tap] = (row_of(strip, number, y + tap / 3 - 1) - middle) / place_bytes + tap % 3 - 1;
    }
    Call call = {
        .source = middle, .near = near, .added = middle, .target = row_of(strip, number + 1, y)};
    kernels()->run(&level->photo->blocks[number], &call, level->columns);
}

static void soften(const float *restrict near, const float *restrict own,
                   const float *restrict ratios, float *restrict out) {
    for (int n = 0; n < SIREN_POINTS; n++) {
        float gap = (near[n] - own[n]) / ratios[n];
        out[n] = gap / sqrtf(1 + gap * gap / 4);
    }
}

static void draw_pixels(const Strip *strip, int y, int left) {
    const Level *level = strip->drawing->level;
    float step = (float)step_size(level->step_index),
          unit = level->photo->head.is_whole ? 1.0f / UNIT : 1;
    float ratios[SIREN_POINTS], planes[3][SIREN_POINTS],
        *out = strip->stack + LEARNED * SIREN_POINTS;
    for (int n = 0; n < SIREN_POINTS; n++) {
        const float *learned =
            strip->learned +
            min64((left + n) / 2, level->columns - 1) * pad_to_16(4 * (3 + LEARNED)) + 2 * (y % 2) +
            n % 2;
        ratios[n] = ratio_of_pixel(level, y, left + n);
        for (int colour = 0; colour < 3; colour++) {
            planes[colour][n] = learned[4 * colour] * unit / 10;
        }
        for (int feature = 0; feature < LEARNED; feature++) {
            strip->stack[feature * SIREN_POINTS + n] = learned[4 * (3 + feature)] * unit;
        }
    }
    for (int reach = 2; reach >= 1; reach--) {
        for (int down = -reach; down <= reach; down++) {
            for (int right = -reach; right <= reach; right++) {
                for (int colour = 2 - reach; (down || right) && colour < (reach == 2 ? 1 : 3);
                     colour++, out += SIREN_POINTS) {
                    soften(window_row(strip, colour, down) + left + right,
                           window_row(strip, colour, 0) + left, ratios, out);
                }
            }
        }
    }
    for (int colour = 0; colour < 3; colour++) {
        for (int n = 0; n < SIREN_POINTS; n++) {
            *out++ = window_row(strip, colour, 0)[left + n] * (step / 128);
        }
    }
    const float *added = kernels()->siren(strip->drawing->siren, strip->stack);
    for (int colour = 0; colour < 3; colour++) {
        for (int n = 0; n < SIREN_POINTS; n++) {
            planes[colour][n] =
                step * (window_row(strip, colour, 0)[left + n] +
                        ratios[n] * (planes[colour][n] + added[colour * SIREN_POINTS + n]));
        }
    }
    paint_row(strip->drawing->canvas, y, left, (int)min64(SIREN_POINTS, level->width - left),
              (const float *)planes, SIREN_POINTS);
}

static void draw_rows(Work *work, void *context, int64_t first, int64_t stop) {
    const Drawing *drawing = context;
    const Level *level = drawing->level;
    const Photo *photo = level->photo;
    int blocks = photo->block_count, columns = level->columns, width = level->tier->width;
    Strip strip = {
        .drawing = drawing, .bytes = photo->stem.is_whole ? 2 : 4, .length = columns + 2};
    strip.rows = allocate(work, (uint64_t)((4 + 3 * blocks) * strip.length * width), strip.bytes);
    strip.window_pitch = (int)ceil_div(2 * columns, SIREN_POINTS) * SIREN_POINTS + 2 * BORDER;
    strip.window = ALLOCATE(float, 15 * strip.window_pitch),
    strip.details = ALLOCATE(float, 12 * (2 * columns + 2));
    strip.patches = ALLOCATE(float, 48 * columns), strip.state = ALLOCATE(float, columns *width);
    strip.learned = ALLOCATE(float, columns *pad_to_16(4 * (3 + LEARNED)));
    strip.stack = ALLOCATE(float, siren_rows(drawing->siren) * SIREN_POINTS);
    for (int top = (int)max64(first - blocks, 0), lead = top; lead < stop + blocks; lead++) {
        if (lead < level->rows) run_stem(&strip, lead, lead == top);
        for (int number = 0, y = lead - 1; number < blocks; number++, y--) {
            if (y >= max64(first - (blocks - 1 - number), 0) && y < level->rows) {
                run_block(&strip, number, y);
            }
        }
        int y = lead - blocks;
        if (y < first) continue;
        kernels()->run(
            &photo->head,
            &(Call){
                .source = row_of(&strip, blocks, y), .target = strip.learned, .to_floats = true},
            columns);
        for (int row = 2 * y; row < min64(2 * y + 2, level->height); row++) {
            fill_window(&strip, row, BORDER);
            for (int left = 0; left < level->width; left += SIREN_POINTS) {
                draw_pixels(&strip, row, left);
            }
        }
    }
}

void synthesise(Work *work, const Level *level, const float *planes, const Siren *siren,
                const Canvas *canvas) {
    run_in_parallel(work, level->rows, ROWS_A_TASK, draw_rows,
                    &(Drawing){level, planes, siren, canvas});
}
