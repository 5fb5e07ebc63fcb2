/* The payload's fields, and the walk from the coarsest level to the finest. */
#include "bytes.h"
#include "photo_parts.h"

#define REFERS 5
#define MOST_PLACES (1 << 28)

bool read_photo_payload(Work *work, Bytes data, bool is_cut, PhotoPayload *payload) {
    /* A cut one is read from a copy with zeros after it, to see how much its fields take. */
    uint8_t start[16] = {0};
    if (data.size) memcpy(start, data.data, (size_t)min64((int64_t)data.size, sizeof start));
    Bytes fields = {start, sizeof start};
    int word = (int)read_little_endian(work, &fields, 2), states = word >> 11 & 7, referred = 0;
    if (states == REFERS) states = read_byte(work, &fields), referred = states / 8, states %= 8;
    if (states >= REFERS || referred > TO_BAND) {
        fail_damaged(work, "it names an unknown trellis or reference");
    }
    *payload = (PhotoPayload){.step_index = word & 2047,
                              .states = states,
                              .referred = (Referred)referred,
                              .has_map = word >> 14 & 1,
                              .has_texture = word >> 15,
                              .is_cut = is_cut};
    read_bytes(work, &fields, payload->has_texture ? 2 : 0);
    uint64_t block_bytes = 2 * (uint64_t)read_varint(work, &fields),
             field_bytes = sizeof start - fields.size;
    if (is_cut && field_bytes + block_bytes > data.size) return false;
    read_bytes(work, &data, field_bytes);
    payload->blocks = read_bytes(work, &data, block_bytes);
    payload->latents = data;
    return true;
}

typedef struct {
    int count, heights[MOST_LEVELS + 1], widths[MOST_LEVELS + 1];
    double gains[MOST_LEVELS];
} Sizes;

static Sizes sizes_of(int height, int width) {
    Sizes sizes = {.heights = {height}, .widths = {width}};
    for (int halvings = 0; !sizes.count || height > 1 || width > 1;) {
        halvings += (height > 1) + (width > 1);
        sizes.gains[sizes.count++] = ldexp(halvings % 2 ? 1.4140625 : 1, halvings / 2);
        sizes.heights[sizes.count] = height = (height + 1) / 2;
        sizes.widths[sizes.count] = width = (width + 1) / 2;
    }
    return sizes;
}

/* Each level's picture, split into interleaved bands. */
static void split_reference(Work *work, RangeDecoder *coder, const float *reference,
                            const Sizes *sizes, bool has_colour, float **pyramid) {
    float gain = decode_bits(coder, 1)
                     ? (float)clamp64(1024 + decode_signed(coder, 7), -32768, 32768) / 1024
                     : 1;
    for (int index = 0; index < sizes->count; index++) {
        ptrdiff_t height = sizes->heights[index], width = sizes->widths[index];
        float *own = pyramid[index] = ALLOCATE(float, 3 * (int64_t)height * width);
        for (ptrdiff_t n = 0; !index && n < 3 * height * width; n++) {
            own[n] = has_colour || n % 3 == 0 ? reference[n] * gain : 0;
        }
        for (ptrdiff_t y = 0; index && y < height; y++) {
            for (ptrdiff_t x = 0; x < width; x++) {
                memcpy(own + 3 * (y * width + x),
                       pyramid[index - 1] + 6 * (y * sizes->widths[index - 1] + x),
                       3 * sizeof *own);
            }
        }
        split_level(own, (int)height, (int)width);
    }
}

/* In each block of 8 by 8 pixels where the planes are everywhere within `bound` of it. */
static void restore_unchanged(float *planes, const float *reference, const Canvas *canvas,
                              float bound) {
    ptrdiff_t height = canvas->height, length = 3 * (ptrdiff_t)canvas->width;
    for (ptrdiff_t top = 0; top < height; top += 8) {
        for (ptrdiff_t left = 0; left < length; left += 3 * 8) {
            bool is_near = true;
            for (int is_writing = 0; is_writing < 2 && is_near; is_writing++) {
                for (ptrdiff_t y = top; y < top + 8 && y < height; y++) {
                    for (ptrdiff_t x = left; x < left + 3 * 8 && x < length; x++) {
                        ptrdiff_t at = y * length + x;
                        float known = canvas->has_colour || x % 3 == 0 ? reference[at] : 0;
                        if (is_writing) {
                            planes[at] = known;
                        } else {
                            is_near &= fabsf(planes[at] - known) < bound;
                        }
                    }
                }
            }
        }
    }
}

static int place_of(const Level *level, ptrdiff_t y, ptrdiff_t x) {
    return level->origin + (int)(y * level->pitch + x);
}

static void lay_out(Work *work, Level *level, int index, const Sizes *sizes) {
    const int *weights = level->map->weights[min64(index, LEVEL_KINDS - 1)];
    level->index = index, level->tier = index ? &level->photo->coarse : &level->photo->fine;
    level->height = sizes->heights[index], level->width = sizes->widths[index];
    level->rows = sizes->heights[index + 1], level->columns = sizes->widths[index + 1];
    level->pitch = (level->columns + 1) | 1, level->origin = level->pitch + 1;
    level->size = level->rows * level->pitch + 2 * level->origin;
    memcpy(level->cross, (ptrdiff_t[]){0, -level->pitch, -1, 1, level->pitch}, sizeof level->cross);
    for (int colour = 0; colour < 3; colour++) {
        level->colour_shifts[colour] = 4 * weights[colour > 0];
    }
    level->state = ALLOCATE(int16_t, (int64_t)level->size * level->tier->width),
    level->shifts = ALLOCATE(int16_t, level->size);
    if (level->map->cells) {
        fill_shifts(work, level->map, index, level->rows, level->columns,
                    level->shifts + level->origin, level->pitch);
    }
}

static void inherit_rows(Work *work, void *context, int64_t first, int64_t stop) {
    const Level *parent = context, *level = parent + 1;
    ptrdiff_t width = level->tier->width;
    int16_t *handed = ALLOCATE(int16_t, parent->columns * width);
    for (ptrdiff_t row = (ptrdiff_t)first; row < stop; row++) {
        Call call = {
            .source = parent->state + (ptrdiff_t)place_of(parent, row, 0) * parent->tier->width,
            .target = handed};
        kernels()->run(&level->tier->inherit, &call, parent->columns);
        for (ptrdiff_t y = 2 * row; y < min64(2 * row + 2, level->rows); y++) {
            for (ptrdiff_t x = 0; x < level->columns; x++) {
                memcpy(level->state + place_of(level, y, x) * width, handed + x / 2 * width,
                       sizeof *handed * (size_t)width);
            }
        }
    }
}

static void take_known(Work *work, Level *level, const float *split) {
    float inverse = (float)(1 / step_size(level->step_index));
    level->known = ALLOCATE(float, 3 * PLANES * (int64_t)level->size);
    for (ptrdiff_t y = 0; y < level->height; y++) {
        for (ptrdiff_t x = 0; x < level->width; x++) {
            for (int colour = 0, band = (int)(y % 2 * 2 + x % 2),
                     place = place_of(level, y / 2, x / 2);
                 colour < 3; colour++) {
                float value = split[3 * (y * level->width + x) + colour] * inverse;
                plane_at(level, level->known, band, place)[colour] =
                    on_grid(band == LOW ? value : value / ratio_at(level, place, colour));
            }
        }
    }
}

static float *undone(Work *work, const Level *level) {
    ptrdiff_t count = 3 * (ptrdiff_t)level->height * level->width;
    float *picture = ALLOCATE(float, count), *out = picture;
    for (ptrdiff_t y = 0; y < level->height; y++) {
        for (ptrdiff_t x = 0; x < level->width; x++) {
            for (int colour = 0, band = (int)(y % 2 * 2 + x % 2),
                     place = place_of(level, y / 2, x / 2);
                 colour < 3; colour++) {
                *out++ = plane_at(level, level->planes, band, place)[colour] *
                         (band == LOW ? 1 : ratio_at(level, place, colour));
            }
        }
    }
    merge_level(picture, level->height, level->width);
    for (ptrdiff_t n = 0; n < count; n++) {
        picture[n] = on_grid(picture[n]);
    }
    return picture;
}

static Siren siren_in(Work *work, const Photo *photo, Bytes blocks) {
    const SirenPrior *prior = &photo->siren;
    if (blocks.size / 2 > (size_t)prior->size / 3) {
        fail_damaged(work, "it has more blocks than its prior allows");
    }
    Stream stream = {blocks.data, 0, 8 * (int64_t)blocks.size};
    return siren_of(work, prior,
                    photo->has_trellis ? from_message(work, prior->quantiles, prior->shares,
                                                      prior->size, stream, 16, false)
                                       : from_blocks(work, prior, blocks));
}

float *decode_photo(Work *work, const Photo *photo, const PhotoPayload *payload,
                    const float *reference, const Canvas *canvas) {
    if (payload->has_map > photo->has_map ||
        payload->has_texture > (payload->has_map && photo->has_errors) ||
        (reference && !photo->has_references)) {
        fail_damaged(work,
                     "it has a step map, a texture or a reference that its prior cannot draw");
    }
    if ((int64_t)canvas->height * canvas->width > MOST_PLACES) {
        fail(work, BAYESINR_LIMIT, "it is too large for this decoder");
    }
    RangeDecoder coder = start_range_decoder(payload->latents, payload->is_cut);
    StepMap map = payload->has_map ? read_step_map(work, &coder, canvas->height, canvas->width)
                                   : (StepMap){0};
    Sizes sizes = sizes_of(canvas->height, canvas->width);
    float *pyramid[MOST_LEVELS] = {0}, *low = ALLOCATE(float, 3);
    double step = step_size(payload->step_index);
    if (reference) split_reference(work, &coder, reference, &sizes, canvas->has_colour, pyramid);
    int order = bit_length((uint64_t)(16 * sizes.gains[sizes.count - 1] / step));
    for (int colour = 0; colour < (canvas->has_colour ? 3 : 1); colour++) {
        low[colour] = on_grid(2 * (float)decode_signed(&coder, order));
    }
    check_range_decoder(work, &coder);

    Level both[2] = {{0},
                     {.photo = photo,
                      .map = &map,
                      .coder = &coder,
                      .step_index = payload->step_index,
                      .states = payload->states,
                      .has_colour = canvas->has_colour}};
    Level *parent = &both[0], *level = &both[1];
    for (int index = sizes.count - 1; index >= 0; index--) {
        *parent = *level;
        lay_out(work, level, index, &sizes);
        if (parent->state) run_in_parallel(work, parent->rows, 16, inherit_rows, both);
        release(work, parent->state), release(work, parent->shifts);
        level->planes = ALLOCATE(float, 3 * PLANES * (int64_t)level->size);
        for (ptrdiff_t y = 0; y < level->rows; y++) {
            memcpy(plane_at(level, level->planes, LOW, place_of(level, y, 0)),
                   low + 3 * y * level->columns, 3 * sizeof *low * (size_t)level->columns);
        }
        if (reference) take_known(work, level, pyramid[index]);
        release(work, low), release(work, pyramid[index]);
        enter_level(work, level, (float)step * (float)(1 / sizes.gains[index]));
        code_level(work, level);
        if (index) correct_level(work, level);
        release(work, level->known);
        low = undone(work, level);
        release(work, level->planes);
    }
    if (payload->has_texture && !payload->is_cut) read_cells(work, &coder, &map, map.cells, 0, 5);
    finish_range_decoder(work, &coder);
    void *start = mark_memory(work);
    if (canvas->samples) {
        Siren siren = siren_in(work, photo, payload->blocks);
        synthesise(work, level, low, &siren, canvas);
    }
    release_since(work, start);
    release(work, level->state), release(work, level->shifts), release(work, map.cells);
    for (ptrdiff_t n = 0; n < 3 * (ptrdiff_t)canvas->height * canvas->width; n++) {
        low[n] *= (float)step;
    }
    if (reference) restore_unchanged(low, reference, canvas, (float)step / 4);
    return low;
}
