/* Decodes a `jpeg` payload: "The fields" and "The order of decoding" in
 * docs/format-jpeg-coefficients.md. `decode_jpeg`, at the end, is the way in.
 *
 * - A frame is cut into *strips* of rows, which share nothing, and so are decoded side by side.
 * - In a strip, sixteen lanes each take every sixteenth row of blocks. In each *turn*, each lane
 *   decodes one block. A lane is two columns behind the one above, whose blocks it reads. */
#include "bytes.h"
#include "jpeg_parts.h"
#include "kernels.h"
#include "pieces.h"

#define MAX_MESSAGE_BYTES 65536
#define SECONDS_PER_BYTE 2e-6 /* A browser takes about this long over a byte of a stream. */
#define MISFIT_STRIPS "its strips do not fit the picture"

/* A lane is this many turns behind the one above. */
#define LANE_DELAY 2

/* A lane keeps the records of so many turns: the block to the upper left is three turns old. */
#define HISTORY 4

#define MAX_OUTPUT 10

/* A row of a layer's inputs starts with a 1 for its bias. */
#define ACTIVATION_STRIDE (MAX_HIDDEN + 16)

/* A frame's strips. A *unit* is the fewest rows of blocks that is whole in every component. */
typedef struct {
    const Jpeg *model;
    const Component *components;
    int component_count;
    int unit_count;
    int strip_units;
    Bytes *streams;
} Strips;

/* One component of one strip, as it is being decoded. */
typedef struct {
    Coding coding;
    int period; /* A lane takes so many turns for a row. */
    Block blocks[LANE_COUNT];
    Record history[LANE_COUNT][HISTORY];
    Record *last_lane; /* The first lane reads the last one's latest block in each column here. */
    float activations[LANE_COUNT][ACTIVATION_STRIDE];
    float sums[LANE_COUNT * MAX_HIDDEN];
} Wavefront;

/* Returns the record that a lane wrote `age` turns before this one, or writes now if that is 0. */
static Record *record_in_lane(Wavefront *front, int lane, int64_t turn, int age) {
    return &front->history[lane][(turn + HISTORY - age) % HISTORY];
}

/* Returns the record in the row above a lane's block, `offset` columns to the right. */
static const Record *record_above(Wavefront *front, int lane, int64_t turn, int offset) {
    if (lane == 0) return &front->last_lane[front->blocks[lane].column + offset];
    return record_in_lane(front, lane - 1, turn, LANE_DELAY - offset);
}

/* Gives a lane's block its place and its neighbours for a turn. Returns whether it has a block. */
static bool place_block(Wavefront *front, int lane, int64_t turn) {
    static const Record no_block = {0};
    const Component *component = front->coding.component;
    Block *block = &front->blocks[lane];
    int64_t progress = turn - LANE_DELAY * lane;
    if (progress < 0) return false;
    block->row = LANE_COUNT * (int)(progress / front->period) + lane;
    block->column = (int)(progress % front->period);
    if (block->row >= component->rows || block->column >= component->columns) return false;

    bool has_above = block->row > 0;
    bool has_left = block->column > 0;
    bool has_right = block->column + 1 < component->columns;
    const Record *left = has_left ? record_in_lane(front, lane, turn, 1) : &no_block;
    const Record *above = has_above ? record_above(front, lane, turn, 0) : left;
    block->record = record_in_lane(front, lane, turn, 0);
    block->neighbours[ABOVE] = above;
    block->neighbours[LEFT] = has_left ? left : above;
    block->upper_left = has_above && has_left ? record_above(front, lane, turn, -1) : above;
    block->upper_right = has_above && has_right ? record_above(front, lane, turn, 1) : above;
    return true;
}

/* Runs a position's network on the first `count` rows of activations, and leaves its outputs in
 * their place. */
static void run_layers(Wavefront *front, int position, int count) {
    const Coding *coding = &front->coding;
    const Kernels *fastest = kernels();
    int network = coding->first_network + position;
    for (int number = 0; number < LAYER_COUNT; number++) {
        const JpegLayer *layer = &coding->model->layers[number];
        int width = layer->width;
        int rows = number == 0 ? 1 + coding->input_count : layer->rows;
        const float *weights = layer->weights + network * layer->rows * width;
        fastest->multiply((const float *)front->activations, ACTIVATION_STRIDE, 1,
                          pad_to_tile_rows(count), rows, weights, width, front->sums);
        bool is_last = number == LAYER_COUNT - 1;
        float low = is_last ? -MAX_OUTPUT : 0;
        float high = is_last ? MAX_OUTPUT : INFINITY;
        for (int row = 0; row < count; row++) {
            for (int n = 0; n < width; n++) {
                front->activations[row][1 + n] = clampf(front->sums[row * width + n], low, high);
            }
        }
    }
}

/* Decodes a block's coefficient at a position. Returns false if the block ends there instead. */
static bool read_coefficient(const Coding *coding, RangeDecoder *coder, Block *block, int position,
                             const float *outputs) {
    const Component *component = coding->component;
    int64_t block_number = (int64_t)block->row * component->columns + block->column;
    int16_t *coefficients = component->coefficients + block_number * POSITIONS;
    bool may_end = position == 1 || (position > 1 && coefficients[position - 1] != 0);
    if (may_end && read_block_end(coder, outputs)) return false;

    Distribution distribution = distribution_of(outputs, block->terms);
    int value = read_value(coder, coding->model, &distribution);
    int coefficient = value + (int)block->base;
    if (coefficient < INT16_MIN || coefficient > INT16_MAX) coder->is_faulty = true;
    coefficients[position] = (int16_t)coefficient;
    note_value(coding, block, position, value, &distribution);
    return true;
}

/* Decodes the blocks of one turn. */
static void decode_turn(Wavefront *front, RangeDecoder *coder, int64_t turn) {
    const Coding *coding = &front->coding;
    Block *unended[LANE_COUNT];
    int count = 0;
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        if (!place_block(front, lane, turn)) continue;
        unended[count] = &front->blocks[lane];
        start_block(coding, unended[count]);
        count++;
    }

    for (int position = 0; count > 0; position++) {
        for (int n = 0; n < count; n++) {
            find_inputs(coding, unended[n], position, front->activations[n] + 1);
        }
        run_layers(front, position, count);
        int going_on = 0;
        for (int n = 0; n < count; n++) {
            Block *block = unended[n];
            bool is_read =
                read_coefficient(coding, coder, block, position, front->activations[n] + 1);
            if (is_read && position + 1 < POSITIONS) {
                unended[going_on] = block;
                going_on++;
                continue;
            }
            /* No block of this turn reads this one, so it need not wait for the others. */
            finish_block(block);
            if (block == &front->blocks[LANE_COUNT - 1]) {
                front->last_lane[block->column] = *block->record;
            }
        }
        count = going_on;
    }
}

/* Returns an earlier component if it can guide this one, with one or two blocks each way for each
 * of this one's. Otherwise it returns NULL. */
static const Component *usable_guide(const Component *guide, const Component *component) {
    bool fits_down = guide->rows == component->rows || guide->rows == 2 * component->rows;
    bool fits_across =
        guide->columns == component->columns || guide->columns == 2 * component->columns;
    return fits_down && fits_across ? guide : NULL;
}

/* Returns how the component that has this number is coded. */
static Coding coding_of(const Jpeg *model, const Component *components, int number) {
    const Component *component = &components[number];
    Coding coding = {.model = model,
                     .component = component,
                     .first_network = number == 0 ? 0 : POSITIONS,
                     .input_count = number == 0 ? UNGUIDED_INPUT_COUNT : INPUT_COUNT};
    if (number > 0) coding.guides[0] = usable_guide(&components[0], component);
    if (number > 1) coding.guides[1] = usable_guide(&components[number - 1], component);
    for (int position = 0; position < POSITIONS; position++) {
        coding.steps[position] = component->steps[position];
        coding.inverse_steps[position] = 1 / coding.steps[position];
    }
    return coding;
}

/* Decodes all the blocks of one component of a strip. */
static void decode_component(Work *work, RangeDecoder *coder, Coding coding) {
    const Component *component = coding.component;
    void *mark = mark_memory(work);
    Wavefront *front = ALLOCATE(Wavefront, 1);
    front->coding = coding;
    front->period = (int)max64(component->columns, LANE_DELAY * LANE_COUNT);
    front->last_lane = ALLOCATE(Record, component->rows < LANE_COUNT ? 0 : component->columns);
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        front->activations[lane][0] = 1;
    }
    int64_t turns = ceil_div(component->rows, LANE_COUNT) * front->period + LANE_DELAY * LANE_COUNT;
    for (int64_t turn = 0; turn < turns; turn++) {
        decode_turn(front, coder, turn);
        check_range_decoder(work, coder);
    }
    release_since(work, mark);
}

/* Returns the part of a component that lies in a strip. It shares the whole one's coefficients. */
static Component part_in_strip(const Strips *strips, Component component, int64_t strip) {
    int unit_rows = component.rows / strips->unit_count;
    int first_unit = (int)strip * strips->strip_units;
    component.coefficients += (int64_t)first_unit * unit_rows * component.columns * POSITIONS;
    component.rows = (int)min64(strips->strip_units, strips->unit_count - first_unit) * unit_rows;
    return component;
}

/* Decodes some strips, each from its own stream. This is a `Task`. */
static void decode_strips(Work *work, void *context, int64_t first, int64_t stop) {
    const Strips *strips = context;
    for (int64_t strip = first; strip < stop; strip++) {
        RangeDecoder coder = start_range_decoder(strips->streams[strip], false);
        Component parts[MAX_COMPONENTS];
        for (int n = 0; n < strips->component_count; n++) {
            parts[n] = part_in_strip(strips, strips->components[n], strip);
            decode_component(work, &coder, coding_of(strips->model, parts, n));
        }
        finish_range_decoder(work, &coder);
    }
}

/* Returns the greatest common divisor of two numbers, of which one may be 0. */
static int greatest_common_divisor(int a, int b) {
    return b == 0 ? a : greatest_common_divisor(b, a % b);
}

/* Reads the payload's posterior, and returns the model that the frame is coded with. */
static const Jpeg *read_posterior(Work *work, const Jpeg *model, Bytes *payload) {
    Bytes message = read_framed(work, payload);
    if (message.size == 0) return model;
    int width = read_byte(work, payload);
    if (message.size > MAX_MESSAGE_BYTES || width == 0) {
        fail_damaged(work, "its posterior is impossible");
    }
    return apply_posterior(work, model, message, width);
}

/* Decodes all the strips, side by side. */
static void decode_all_strips(Work *work, Strips *strips, int64_t strip_count) {
    _Static_assert(MAX_COMPONENTS <= MAX_PIECE_OUTPUTS, "each component is an output");
    Pieces pieces = {.count = strip_count};
    for (int64_t strip = 0; strip < strip_count; strip++) {
        pieces.seconds += SECONDS_PER_BYTE * (double)strips->streams[strip].size;
    }
    for (int n = 0; n < strips->component_count; n++) {
        const Component *component = &strips->components[n];
        size_t blocks = (size_t)component->rows * (size_t)component->columns;
        pieces.outputs[n].data = component->coefficients;
        pieces.outputs[n].size = blocks * POSITIONS * sizeof *component->coefficients;
    }
    decode_pieces(work, &pieces, decode_strips, strips);
}

/* Fills the components' coefficients, which must be zeros, from one frame's payload. */
void decode_jpeg(Work *work, const Jpeg *model, Bytes payload, const Component *components,
                 int component_count) {
    Strips strips = {.components = components, .component_count = component_count};
    strips.model = read_posterior(work, model, &payload);
    for (int n = 0; n < component_count; n++) {
        strips.unit_count = greatest_common_divisor(strips.unit_count, components[n].rows);
    }
    strips.strip_units = (int)min64(read_varint(work, &payload), strips.unit_count);
    if (strips.strip_units == 0) fail_damaged(work, MISFIT_STRIPS);

    int64_t strip_count = ceil_div(strips.unit_count, strips.strip_units);
    strips.streams = ALLOCATE(Bytes, strip_count);
    for (int64_t strip = 0; strip < strip_count; strip++) {
        strips.streams[strip] = read_framed(work, &payload);
        if (strips.streams[strip].size == 0) fail_damaged(work, MISFIT_STRIPS);
    }
    if (payload.size) fail_damaged(work, MISFIT_STRIPS);
    decode_all_strips(work, &strips, strip_count);
}
