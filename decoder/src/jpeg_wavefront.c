/* Decodes one component of a strip: "The order of decoding" in
 * docs/format-jpeg-coefficients.md. `decode_component`, at the end, is the way in.
 *
 * - Sixteen lanes each take every sixteenth row of blocks. In each *turn*, each lane decodes one
 *   block. A lane is two columns behind the one above, whose blocks it reads.
 * - The network has a row for each block that has not ended. All else is in vectors of lanes.
 * - On x86 this file is also compiled for AVX2 and for AVX-512. */
#include "jpeg_inputs.h"
#include "jpeg_values.h"

/* A lane is this many turns behind the one above. */
#define LANE_DELAY 2

/* A lane keeps the records of so many turns: the block to the upper left is three turns old. */
#define HISTORY 4

/* One group of lanes. */
typedef struct {
    Blocks blocks;
    Experts experts;
    Questions questions;
    Record history[HISTORY];
    int16_t *targets[VECTOR_LANES]; /* A lane's block goes here. It is NULL if the turn has none. */
    int block_count;                /* So many of its lanes have a block that has not ended. */
    bool has_any_block;             /* One of them had a block in this turn. */
} Group;

/* One component of one strip, as it is being decoded. */
typedef struct {
    Coding coding;
    int period; /* A lane takes so many turns for a row. */
    Group groups[GROUP_COUNT];
    /* The first lane reads the record of the last one's latest block in each column here. */
    float (*last_lane)[RECORD_SIZE];
    int16_t inputs[LANE_COUNT * INPUT_COUNT];
    float outputs[LANE_COUNT * OUTPUT_COUNT];
} Wavefront;

/* Returns, as an array, the records that a group wrote `age` turns before this one. */
static FloatVector *records_of(Group *group, int64_t turn, int age) {
    return (FloatVector *)&group->history[(turn + HISTORY - age) % HISTORY];
}

/* Writes the first `count` numbers of the records in the row above a group's blocks, `offset`
 * columns to the right. A lane that is not in the mask gets those of `fallback` instead. */
static void gather_above(Wavefront *front, int number, int64_t turn, int offset, IntVector mask,
                         const FloatVector *fallback, FloatVector *target, int count) {
    int age = LANE_DELAY - offset;
    const FloatVector *in_group = records_of(&front->groups[number], turn, age);
    const float *for_first_lane = (const float *)in_group; /* Any numbers do if it has none. */
    int stride = VECTOR_LANES;
    if (number > 0) {
        const FloatVector *in_group_above = records_of(&front->groups[number - 1], turn, age);
        for_first_lane = (const float *)in_group_above + VECTOR_LANES - 1;
    } else if (mask[0]) {
        for_first_lane = front->last_lane[front->groups[0].blocks.columns[0] + offset];
        stride = 1;
    }
    for (int n = 0; n < count; n++) {
        target[n] =
            select_lanes(mask, shifted(in_group[n], for_first_lane[n * stride]), fallback[n]);
    }
}

/* Gives a group's blocks their neighbours. The masks say which lanes have one on each side. */
static void gather_neighbours(Wavefront *front, int number, int64_t turn, IntVector has_above,
                              IntVector has_left, IntVector has_right) {
    Group *group = &front->groups[number];
    FloatVector *above = (FloatVector *)&group->blocks.neighbours[ABOVE];
    FloatVector *left = (FloatVector *)&group->blocks.neighbours[LEFT];
    const FloatVector *in_last_turn = records_of(group, turn, 1);
    for (int n = 0; n < RECORD_SIZE; n++) {
        left[n] = only_in(has_left, in_last_turn[n]);
    }
    gather_above(front, number, turn, 0, has_above, left, above, RECORD_SIZE);
    for (int n = 0; n < RECORD_SIZE; n++) {
        left[n] = select_lanes(has_left, left[n], above[n]);
    }
    Corner *corners = group->blocks.corners;
    int count = sizeof(Corner) / sizeof(FloatVector);
    gather_above(front, number, turn, -1, has_above & has_left, above,
                 (FloatVector *)&corners[UPPER_LEFT], count);
    gather_above(front, number, turn, 1, has_above & has_right, above,
                 (FloatVector *)&corners[UPPER_RIGHT], count);
}

/* Gives a group's lanes their blocks for a turn, and starts those. */
static void start_group(Wavefront *front, int number, int64_t turn) {
    const Component *component = front->coding.component;
    Group *group = &front->groups[number];
    Blocks *blocks = &group->blocks;
    IntVector has_block = {0};
    IntVector has_above = {0};
    IntVector has_left = {0};
    IntVector has_right = {0};
    UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
        int first_row = number * VECTOR_LANES + lane;
        int64_t progress = turn - LANE_DELAY * first_row;
        int row = LANE_COUNT * (int)(progress / front->period) + first_row;
        int column = (int)(progress % front->period);
        group->targets[lane] = NULL;
        if (progress < 0 || row >= component->rows || column >= component->columns) continue;
        int64_t block_number = (int64_t)row * component->columns + column;
        group->targets[lane] = component->coefficients + block_number * POSITIONS;
        blocks->rows[lane] = row;
        blocks->columns[lane] = column;
        has_above[lane] = -(row > 0);
        has_left[lane] = -(column > 0);
        has_right[lane] = -(column + 1 < component->columns);
        has_block[lane] = -1;
    }
    blocks->has_block = has_block;
    group->block_count = count_of(has_block);
    group->has_any_block = group->block_count > 0;
    if (!group->has_any_block) return;
    blocks->record = (Record *)records_of(group, turn, 0);
    gather_neighbours(front, number, turn, has_above, has_left, has_right);
    start_records(&front->coding, blocks);
    start_experts(&front->coding, blocks, &group->experts);
}

/* Returns an input as the network's integer. */
INLINE IntVector as_activation(FloatVector input) {
    FloatVector scaled = clamp_lanes(input * ACTIVATION_ONE, -ACTIVATION_LIMIT, ACTIVATION_LIMIT);
    return round_to_integers(scaled);
}

/* Writes a row of `count` inputs for each of a group's blocks that has not ended. */
static void write_input_rows(const Coding *coding, Group *group, int position, int count,
                             int16_t *rows) {
    FloatVector inputs[INPUT_COUNT];
    find_inputs(coding, &group->blocks, &group->experts, position, inputs);
    /* Two inputs move together, with the first in the low half as it lies in memory. */
    IntVector pairs[INPUT_COUNT / 2];
    for (int n = 0; n < count / 2; n++) {
        pairs[n] =
            (as_activation(inputs[2 * n]) & 0xFFFF) | as_activation(inputs[2 * n + 1]) * 0x10000;
    }
    UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
        if (!group->blocks.has_block[lane]) continue;
        for (int n = 0; n < count / 2; n++) {
            int32_t pair = pairs[n][lane];
            memcpy(rows + 2 * n, &pair, sizeof pair);
        }
        rows += count;
    }
}

/* Takes the values that a group's rounds have read, and notes them. */
static void take_values(const Coding *coding, Group *group, int position) {
    Blocks *blocks = &group->blocks;
    const Questions *questions = &group->questions;
    const Forecast *forecast = &questions->forecast;
    FloatVector values = questions->low * questions->sign;
    blocks->coefficients[position] = values + blocks->base;
    blocks->has_block = questions->has_value;
    group->block_count = count_of(blocks->has_block);
    note_values(coding, blocks, position, blocks->has_block, values, forecast->mean,
                forecast->spread);
    if (position < EXPERT_POSITIONS) {
        note_for_experts(coding, &group->experts, position, blocks->record->values[position]);
    }
}

/* Reads the rounds of a position, for some groups whose forecasts have been set. */
static void read_rounds(RangeDecoder *coder, Group **groups, int count, int position) {
    for (int n = 0; n < count; n++) {
        const Blocks *blocks = &groups[n]->blocks;
        Questions *questions = &groups[n]->questions;
        IntVector may_end = {0};
        if (position > 0) may_end = blocks->has_block;
        if (position > 1) may_end &= blocks->coefficients[position - 1] != 0;
        ask(questions, may_end, questions->forecast.end_chance);
        read_answers(coder, questions);
        ask_zeros(questions, blocks->has_block);
    }
    for (int n = 0; n < count; n++) {
        read_answers(coder, &groups[n]->questions);
        ask_signs(&groups[n]->questions);
    }
    for (int n = 0; n < count; n++) {
        read_answers(coder, &groups[n]->questions);
        start_search(&groups[n]->questions);
    }
    for (bool goes_on = true; goes_on;) {
        goes_on = false;
        for (int n = 0; n < count; n++) {
            if (!read_answers(coder, &groups[n]->questions)) continue;
            continue_search(&groups[n]->questions);
            goes_on = true;
        }
    }
}

/* Decodes a position of all the blocks that have not ended. Returns false if there are none. */
static bool decode_position(Wavefront *front, RangeDecoder *coder, int position) {
    const Coding *coding = &front->coding;
    const Network *network = &coding->model->networks[coding->first_network + position];
    Group *groups[GROUP_COUNT]; /* These are the ones that have such a block. */
    int group_count = 0;
    int row_count = 0;
    for (Group *group = front->groups; group < front->groups + GROUP_COUNT; group++) {
        if (!group->block_count) continue;
        int16_t *rows = front->inputs + row_count * network->extras;
        write_input_rows(coding, group, position, network->extras, rows);
        row_count += group->block_count;
        groups[group_count] = group;
        group_count++;
    }
    if (!row_count) return false;
    NetworkCall call = {.extras = front->inputs, .target = front->outputs, .writes_floats = true};
    kernels()->run_network(network, &call, row_count);
    const float *rows = front->outputs;
    for (int n = 0; n < group_count; n++) {
        groups[n]->questions.forecast = forecast_of(&groups[n]->blocks, rows);
        rows += groups[n]->block_count * OUTPUT_COUNT;
    }
    read_rounds(coder, groups, group_count, position);
    for (int n = 0; n < group_count; n++) {
        take_values(coding, groups[n], position);
    }
    return true;
}

/* Stores the coefficients of a group's blocks, and completes their records. One that does not fit
 * int16 marks the range decoder as faulty. */
static void finish_group(Group *group, RangeDecoder *coder) {
    Blocks *blocks = &group->blocks;
    IntVector coefficients[POSITIONS];
    IntVector overflows = {0};
    for (int position = 0; position < POSITIONS; position++) {
        FloatVector coefficient = blocks->coefficients[position];
        overflows |= (coefficient < INT16_MIN) | (coefficient > INT16_MAX);
        coefficients[position] = __builtin_convertvector(coefficient, IntVector);
    }
    UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) {
        if (!group->targets[lane]) continue;
        if (overflows[lane]) coder->is_faulty = true;
        for (int position = 0; position < POSITIONS; position++) {
            group->targets[lane][position] = (int16_t)coefficients[position][lane];
        }
    }
    finish_records(blocks);
}

/* Decodes the blocks of one turn. */
static void decode_turn(Wavefront *front, RangeDecoder *coder, int64_t turn) {
    for (int number = 0; number < GROUP_COUNT; number++) {
        start_group(front, number, turn);
    }
    for (int position = 0; position < POSITIONS; position++) {
        if (!decode_position(front, coder, position)) break;
    }
    for (Group *group = front->groups; group < front->groups + GROUP_COUNT; group++) {
        if (group->has_any_block) finish_group(group, coder);
    }
    const Group *last_group = &front->groups[GROUP_COUNT - 1];
    if (!last_group->targets[VECTOR_LANES - 1]) return;
    const FloatVector *records = (const FloatVector *)last_group->blocks.record;
    float *kept = front->last_lane[last_group->blocks.columns[VECTOR_LANES - 1]];
    for (int n = 0; n < RECORD_SIZE; n++) {
        kept[n] = records[n][VECTOR_LANES - 1];
    }
}

/* Decodes all the blocks of one component of a strip, with this build's vectors. */
void FOR_THIS_BUILD(decode_component)(Work *work, RangeDecoder *coder, Coding coding) {
    const Component *component = coding.component;
    void *mark = mark_memory(work);
    Wavefront *front = ALLOCATE(Wavefront, 1);
    front->coding = coding;
    front->period = (int)max64(component->columns, LANE_DELAY * LANE_COUNT);
    int kept_columns = component->rows < LANE_COUNT ? 0 : component->columns;
    front->last_lane = allocate(work, kept_columns, sizeof *front->last_lane);
    int64_t turns = ceil_div(component->rows, LANE_COUNT) * front->period + LANE_DELAY * LANE_COUNT;
    for (int64_t turn = 0; turn < turns; turn++) {
        decode_turn(front, coder, turn);
        check_range_decoder(work, coder);
    }
    release_since(work, mark);
}

#ifndef WIDE_KERNELS

DECLARE_WIDE_BUILDS(decode_component);

/* Decodes all the blocks of one component of a strip, with the widest vectors that there are. */
void decode_component(Work *work, RangeDecoder *coder, Coding coding) {
    WIDEST_BUILD(decode_component)(work, coder, coding);
}

#endif
