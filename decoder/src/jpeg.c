/* Decodes a `jpeg` payload: "The fields" in docs/format-jpeg-coefficients.md. `decode_jpeg`, at the
 * end, is the way in.
 *
 * A frame is cut into *strips* of rows, which share nothing, and so are decoded side by side. */
#include "bytes.h"
#include "jpeg_parts.h"
#include "pieces.h"

#define MAX_MESSAGE_BYTES 65536
#define SECONDS_PER_BYTE 2e-6 /* A browser takes about this long over a byte of a stream. */
#define MISFIT_STRIPS "its strips do not fit the picture"

/* A frame's strips. A *unit* is the fewest rows of blocks that is whole in every component. */
typedef struct {
    const Jpeg *model;
    const Component *components;
    int component_count;
    int unit_count;
    int strip_units;
    Bytes *streams;
} Strips;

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
                     .experts = &model->experts[number > 0]};
    if (number > 0) coding.guides[0] = usable_guide(&components[0], component);
    if (number > 1) coding.guides[1] = usable_guide(&components[number - 1], component);
    for (int position = 0; position < POSITIONS; position++) {
        coding.steps[position] = component->steps[position];
        coding.inverse_steps[position] = 1 / coding.steps[position];
    }
    return coding;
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
