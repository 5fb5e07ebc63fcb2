/* Decodes a `photo` payload: its fields, as docs/format.md gives them, and then "The walk" of
 * docs/format-photo.md from the coarsest level of its pyramid to the finest. `decode_photo`, at the
 * end, is the way in.
 *
 * - Each level starts from its low band, decodes its three other bands, and merges all four into
 *   the next level's low band. Only two levels' states are ever in memory.
 * - A payload that is cut is still decoded to the finest level. Where its stream has run out, each
 *   coefficient is simply what the context model predicts. */
#include "bytes.h"
#include "photo_level.h"

/* The fields of a payload's first two bytes. */
#define STEP_INDEX_MASK 2047
#define TRELLIS_SHIFT 11
#define TRELLIS_MASK 7
#define HAS_STEP_MAP (1 << 14)
#define HAS_TEXTURE (1 << 15)

/* The number after the last trellis means that a byte follows, with the trellis and a reference. */
#define TRELLIS_COUNT 5
#define REFERRED_SHIFT 3

#define TEXTURE_GAIN_BYTES 2
#define MAX_TEXTURE_CODE 5
#define SIREN_BLOCK_BYTES 2
#define MIN_WEIGHTS_PER_BLOCK 3

/* The fields before the SIREN's weights take less than this. */
#define MAX_FIELD_BYTES 16

/* This keeps a level's places within an int. */
#define MAX_PIXELS (1 << 28)

/* The coarsest low band's code suits values of about this many levels. */
#define TYPICAL_LEVEL 16

/* A picture of at least this many pixels has previews, from this level down to level 1. Each comes
 * after about a quarter of the time that the next does. */
#define MIN_PREVIEWED_PIXELS (1 << 20)
#define FIRST_PREVIEW_LEVEL 3

/* Parses a payload's fields. Returns false if it is cut before its latents start. */
bool read_photo_payload(Work *work, Bytes data, bool is_cut, PhotoPayload *payload) {
    /* The fields are read from a copy that zeros follow, so that a cut payload does not fail. */
    uint8_t padded[MAX_FIELD_BYTES] = {0};
    if (data.size) memcpy(padded, data.data, (size_t)min64((int64_t)data.size, sizeof padded));
    Bytes fields = {padded, sizeof padded};

    int header = (int)read_little_endian(work, &fields, 2);
    int trellis = header >> TRELLIS_SHIFT & TRELLIS_MASK;
    int referred = TO_NOTHING;
    if (trellis == TRELLIS_COUNT) {
        int byte = read_byte(work, &fields);
        trellis = byte & TRELLIS_MASK;
        referred = byte >> REFERRED_SHIFT;
    }
    if (trellis >= TRELLIS_COUNT || referred > TO_BAND) {
        fail_damaged(work, "it names an unknown trellis or reference");
    }
    *payload = (PhotoPayload){.step_index = header & STEP_INDEX_MASK,
                              .trellis = trellis,
                              .referred = (Referred)referred,
                              .has_step_map = header & HAS_STEP_MAP,
                              .has_texture = header & HAS_TEXTURE,
                              .is_cut = is_cut};
    if (payload->has_texture) read_bytes(work, &fields, TEXTURE_GAIN_BYTES);
    uint64_t siren_bytes = SIREN_BLOCK_BYTES * (uint64_t)read_varint(work, &fields);

    uint64_t field_bytes = sizeof padded - fields.size;
    if (is_cut && field_bytes + siren_bytes > data.size) return false;
    read_bytes(work, &data, field_bytes);
    payload->siren_weights = read_bytes(work, &data, siren_bytes);
    payload->latents = data;
    return true;
}

/* Fails if a payload has anything that its prior has no networks for, or is too large. */
static void check_payload(Work *work, const Photo *photo, const PhotoPayload *payload,
                          bool has_reference, const Canvas *canvas) {
    bool map_is_wrong = payload->has_step_map && !photo->allows_step_map;
    bool texture_is_wrong =
        payload->has_texture && !(payload->has_step_map && photo->allows_texture);
    bool reference_is_wrong = has_reference && !photo->allows_references;
    if (map_is_wrong || texture_is_wrong || reference_is_wrong) {
        fail_damaged(work,
                     "it has a step map, a texture or a reference that its prior cannot draw");
    }
    if ((int64_t)canvas->height * canvas->width > MAX_PIXELS) {
        fail(work, BAYESINR_LIMIT, "it is too large for this decoder");
    }
}

/* Decodes the coarsest level's low band, which is one pixel, and returns it in new memory. */
static float *decode_coarsest_band(Work *work, const Level *level, const PyramidShape *shape) {
    double gain = shape->gains[shape->level_count - 1];
    int order = bit_length((uint64_t)(TYPICAL_LEVEL * gain / step_size(level->step_index)));
    float *band = ALLOCATE(float, COLOURS);
    for (int colour = 0; colour < coded_colours(level); colour++) {
        band[colour] = round_to_grid(2 * (float)decode_signed(level->coder, order));
    }
    check_range_decoder(work, level->coder);
    return band;
}

/* Makes `level` the one with this index: it sets its sizes and its steps, and gives it a state of
 * zeros. The fields that all levels share are kept. */
static void start_level(Work *work, Level *level, int index, const PyramidShape *shape) {
    level->index = index;
    level->tier = index == 0 ? &level->photo->fine : &level->photo->coarse;
    level->height = shape->heights[index];
    level->width = shape->widths[index];
    level->rows = shape->heights[index + 1];
    level->columns = shape->widths[index + 1];
    level->pitch = (level->columns + 1) | 1;
    level->origin = level->pitch + 1;
    level->place_count = level->rows * level->pitch + 2 * level->origin;
    const ptrdiff_t cross_offsets[CROSS_TAPS] = {0, -level->pitch, -1, 1, level->pitch};
    memcpy(level->cross_offsets, cross_offsets, sizeof cross_offsets);

    level->state = ALLOCATE(int16_t, (int64_t)level->place_count * level->tier->width);
    level->shifts = ALLOCATE(int16_t, level->place_count);
    if (level->map->cells) fill_shifts(work, level);
    const int *weights = level->map->weights[kind_of_level(index)];
    for (int colour = 0; colour < COLOURS; colour++) {
        level->colour_shifts[colour] = SHIFTS_PER_WEIGHT * weights[colour > 0];
    }
}

/* Frees what a level keeps for the next finer one, or for the synthesis. */
static void release_level(Work *work, const Level *level) {
    release(work, level->state);
    release(work, level->shifts);
}

/* Gives a level its planes, all zero but for the low band, which is (rows, columns, 3). */
static void set_low_band(Work *work, Level *level, const float *low_band) {
    level->planes = ALLOCATE(float, COLOURS *PLANE_COUNT *(int64_t)level->place_count);
    ptrdiff_t row_size = COLOURS * level->columns;
    for (int y = 0; y < level->rows; y++) {
        memcpy(coefficients_at(level, LOW, place_at(level, y, 0)), low_band + y * row_size,
               sizeof(float) * (size_t)row_size);
    }
}

/* Decodes the three other bands of a level that has its low band, in the format's three stages. */
static void decode_bands(Work *work, Level *level, double gain) {
    enter_level(work, level, (float)step_size(level->step_index) * (float)(1 / gain));
    level->is_skipped = ALLOCATE(uint8_t, level->place_count);
    decode_skipped_blocks(work, level);
    decode_passes(work, level);
    release(work, level->is_skipped);
    /* At level 0, the synthesis takes the place of the corrections. */
    if (level->index > 0) correct_level(work, level);
}

/* Returns the picture that a level's four bands make, (height, width, 3), in the file's steps. */
static float *merge_bands(Work *work, const Level *level) {
    ptrdiff_t count = COLOURS * (ptrdiff_t)level->height * level->width;
    float *picture = ALLOCATE(float, count);
    float *pixel = picture;
    for (int y = 0; y < level->height; y++) {
        for (int x = 0; x < level->width; x++) {
            int band = band_of_pixel(y, x);
            int place = place_at(level, y / 2, x / 2);
            const float *coefficients = coefficients_at(level, band, place);
            for (int colour = 0; colour < COLOURS; colour++) {
                pixel[colour] =
                    coefficients[colour] * (band == LOW ? 1 : ratio_at(level, place, colour));
            }
            pixel += COLOURS;
        }
    }
    merge_level(picture, level->height, level->width);
    for (ptrdiff_t n = 0; n < count; n++) {
        picture[n] = round_to_grid(picture[n]);
    }
    return picture;
}

/* Returns whether the canvas is to be shown the picture of the level with this index. */
static bool wants_preview(const Canvas *canvas, int index) {
    bool is_large = (int64_t)canvas->height * canvas->width >= MIN_PREVIEWED_PIXELS;
    bool is_coarse = index >= 1 && index <= FIRST_PREVIEW_LEVEL;
    return canvas->show_preview && canvas->samples && is_large && is_coarse;
}

/* Paints a coarse level's picture, which is `gain` times too strong, and shows it as a preview. */
static void show_preview(Work *work, const Level *level, const float *picture, double gain,
                         const Canvas *canvas) {
    void *mark = mark_memory(work);
    Canvas preview = *canvas;
    preview.height = level->height;
    preview.width = level->width;
    preview.samples = ALLOCATE(uint16_t, (int64_t)level->height * level->width * canvas->channels);
    float *planes = ALLOCATE(float, COLOURS * level->width);
    float levels_per_unit = (float)(step_size(level->step_index) / gain);
    for (int y = 0; y < level->height; y++) {
        for (int x = 0; x < level->width; x++) {
            for (int colour = 0; colour < COLOURS; colour++) {
                planes[colour * level->width + x] = picture[colour] * levels_per_unit;
            }
            picture += COLOURS;
        }
        paint_row(&preview, y, 0, level->width, planes, level->width);
    }
    canvas->show_preview(work, &preview);
    release_since(work, mark);
}

/* Decodes every level, and returns the finest one's picture in the file's steps. `level` starts
 * with only the fields that all levels share, and is left as the finest level. */
static float *decode_pyramid(Work *work, Level *level, const float *reference,
                             const Canvas *canvas) {
    PyramidShape shape = pyramid_shape(canvas->height, canvas->width);
    float *split_references[MAX_LEVELS] = {0};
    if (reference) {
        split_reference(work, level->coder, reference, &shape, level->has_colour, split_references);
    }
    float *picture = decode_coarsest_band(work, level, &shape);

    for (int index = shape.level_count - 1; index >= 0; index--) {
        const Level coarser = *level;
        start_level(work, level, index, &shape);
        if (coarser.state) inherit_state(work, level, &coarser);
        release_level(work, &coarser);

        set_low_band(work, level, picture);
        if (reference) set_reference_bands(work, level, split_references[index]);
        release(work, picture);
        release(work, split_references[index]);

        decode_bands(work, level, shape.gains[index]);
        release(work, level->reference_planes);
        picture = merge_bands(work, level);
        release(work, level->planes);
        if (wants_preview(canvas, index)) {
            show_preview(work, level, picture, shape.gains[index - 1], canvas);
        }
    }
    return picture;
}

/* Decodes the payload's SIREN, and paints the canvas from the finest level and its picture. */
static void paint_canvas(Work *work, const Level *level, const PhotoPayload *payload,
                         const float *picture, const Canvas *canvas) {
    const SirenPrior *prior = &level->photo->siren;
    Bytes coded = payload->siren_weights;
    if (coded.size / SIREN_BLOCK_BYTES > (size_t)prior->weight_count / MIN_WEIGHTS_PER_BLOCK) {
        fail_damaged(work, "it has more blocks than its prior allows");
    }
    void *mark = mark_memory(work);
    const float *whitened;
    if (level->photo->has_siren_message) {
        whitened = decode_siren_message(work, prior, coded.data, 0, 8 * (int64_t)coded.size);
    } else {
        whitened = decode_siren_blocks(work, prior, coded);
    }
    Siren siren = build_siren(work, prior, whitened);
    synthesise(work, level, picture, &siren, canvas);
    release_since(work, mark);
}

/* Decodes a payload, and paints the canvas unless its samples are NULL. Returns the exact planes,
 * in levels of an 8-bit picture. Nothing else that it allocated is left. */
float *decode_photo(Work *work, const Photo *photo, const PhotoPayload *payload,
                    const float *reference, const Canvas *canvas) {
    check_payload(work, photo, payload, reference != NULL, canvas);
    RangeDecoder coder = start_range_decoder(payload->latents, payload->is_cut);
    StepMap map = {0};
    if (payload->has_step_map) map = decode_step_map(work, &coder, canvas->height, canvas->width);
    Level level = {.photo = photo,
                   .map = &map,
                   .coder = &coder,
                   .step_index = payload->step_index,
                   .trellis = payload->trellis,
                   .has_colour = canvas->has_colour};
    float *picture = decode_pyramid(work, &level, reference, canvas);

    /* The texture's ceilings are only read to reach the stream's end. They overwrite the map's
     * cells, which are no longer needed. */
    if (payload->has_texture && !payload->is_cut) {
        decode_cells(work, &coder, &map, map.cells, 0, MAX_TEXTURE_CODE);
    }
    finish_range_decoder(work, &coder);

    if (canvas->samples) paint_canvas(work, &level, payload, picture, canvas);
    release_level(work, &level);
    release(work, map.cells);

    float step = (float)step_size(payload->step_index);
    ptrdiff_t count = COLOURS * (ptrdiff_t)canvas->height * canvas->width;
    for (ptrdiff_t n = 0; n < count; n++) {
        picture[n] *= step;
    }
    if (reference) restore_unchanged_blocks(picture, reference, canvas, step);
    return picture;
}
