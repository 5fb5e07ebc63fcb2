"""Coding an array's samples with the `exact` network, which learns from them as it goes.

The array is coded one *plane* at a time, which is one channel of one slice. Within a plane, the
samples come by *wavefronts*: slanted lines on which no sample depends on another, so that the
network runs on many at once. After each *batch* of samples, the encoder and the decoder take the
same step of gradient descent.

The same code writes and reads, as the range coder's does. It can also *record* the network's
inputs, for fitting a prior.

A *run* is a piece of one wavefront, and a sample's *slot* is its number in the batch. A plane is
stored sheared, a wavefront at a time, so that a run's samples are adjacent. A *place* is an index
into that memory: `(x + SLOPE * y) * pitch + y`, where x and y count from the corner of the margin.
A plane's *references* are the earlier planes that it is predicted from.

A `@kernel` is compiled by numba, and a `@part` is inlined into the kernels that call it.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs.exact.inputs import RESIDUALS, VALUES, Plane, Planes, Run, set_inputs
from bayesinr.codecs.exact.layout import (
    GENERAL,
    INPUTS,
    INPUTS_BY_REFERENCES,
    MARGIN,
    REFERENCES,
    SLOPE,
    STATISTICS,
    VALUE,
    Stack,
    reference_numbers,
)
from bayesinr.codecs.exact.mixture import (
    Mixtures,
    code_sample,
    new_mixtures,
    predicted_mean,
    set_gradient,
    set_mixture,
    to_lattice,
)
from bayesinr.codecs.exact.network import (
    Activations,
    Learner,
    forward,
    learn,
    new_activations,
    new_learner,
)
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.kernels.jit import kernel, part
from bayesinr.kernels.lanes import LANES

_BATCH = 128  # A batch is full once it has this many samples, and no run has more.
_SLOTS = 2 * _BATCH + LANES  # It is room for a nearly full batch, a run, and a vector's overshoot.
_WARM_UP_STEPS = 16  # The rate rises over these, while Adam's running means are still poor.
_MOST_SYMBOLS = 7  # The range coder needs no more for a sample of 22 bits.
_COLOUR_NETWORKS = 3
_MOST_SEPARATE_CHANNELS = 4  # With more channels than this, they share their learners.
_RESIDUAL_GRID = 256  # A residual is measured from the mean, rounded down to this many parts.
_BATCHES, _STEPS = range(2)  # The entries of `_Model.counters`.


class _Pace(NamedTuple):
    """How fast the network learns as it codes. It is part of the format."""

    rate: float = 0.0007
    first_rate: float = 0.001  # It is added to `rate`, and falls to half in `half_life` steps.
    half_life: int = 200
    # After this many batches, it learns from one in `stride`. From all, files would be 1 to 2%
    # smaller and take a quarter longer.
    eager_batches: int = 64
    stride: int = 2


_PACE = _Pace()


class Record(NamedTuple):
    """What the network read at each sample of one plane, for fitting a prior."""

    network: int  # Which of the prior's networks codes the plane.
    inputs: np.ndarray  # (samples, INPUTS)
    statistics: np.ndarray  # (samples, STATISTICS)


class _Model(NamedTuple):
    """A learner, how far it has come, and the room that it works in."""

    learner: Learner
    counters: np.ndarray  # The batches that it has coded, and the steps that it has taken.
    pace: _Pace
    activations: Activations
    mixtures: Mixtures


class _PlaneJob(NamedTuple):
    """One plane for the kernel to code."""

    samples: np.ndarray  # (rows, columns) in int32. A reader ignores their values.
    top: int  # The values run from 0 to this.
    bound: int  # Coding may move a value by this much.
    planes: Planes  # Its `current` takes the values as the decoder has them.
    input_count: int  # The network has more inputs for each reference.


def write_learned(layers: Sequence[np.ndarray], samples: np.ndarray, stack: Stack) -> bytes:
    """Return the stream of some samples, which change as they do in `code_planes`."""
    coder = RangeCoder()
    code_planes(coder, samples, stack, layers)
    return coder.written()


def read_learned(
    layers: Sequence[np.ndarray], stream: bytes, samples: np.ndarray, stack: Stack
) -> None:
    """Read the stream that `write_learned` made into `samples`, or raise a `FormatError`."""
    coder = RangeCoder(stream)
    code_planes(coder, samples, stack, layers)
    coder.expect_end()


def code_planes(
    coder: RangeCoder, samples: np.ndarray, stack: Stack, layers: Sequence[np.ndarray]
) -> None:
    """Write (slices, rows, columns, channels) of whole numbers, or read into them.

    Either way they end as the decoder has them: each within the bound of what it was. `layers` are
    the prior's three tensors, each (networks, inputs, outputs).
    """
    for _ in _each_plane(coder, samples, stack, layers, is_recording=False):
        pass


def record_planes(samples: np.ndarray, stack: Stack, layers: Sequence[np.ndarray]) -> list[Record]:
    """Return what the prior's networks read in each plane. They learn nothing as they go."""
    return list(_each_plane(RangeCoder(), samples.copy(), stack, layers, is_recording=True))


def _each_plane(
    coder: RangeCoder,
    samples: np.ndarray,
    stack: Stack,
    layers: Sequence[np.ndarray],
    *,
    is_recording: bool,
) -> Iterator[Record]:
    """Code or record each plane in turn, and yield its record, which is empty if it was coded."""
    slices, height, width, channels = samples.shape
    # Green comes first, then red and blue. It is the most like both, so it predicts them best.
    channel_order = [1, 0, *range(2, channels)] if stack.is_colour else range(channels)
    # Some stacks hold the channels of one moment or depth as `period` slices in a row. The same
    # channel then comes round again after `cycle` planes.
    cycle = channels * stack.period
    _, first_units, second_units = layers[1].shape
    activations = new_activations(_SLOTS, first_units, second_units)
    mixtures = new_mixtures(_SLOTS)
    models: dict[tuple[int, int], _Model] = {}
    planes: dict[int, Plane] = {}
    for number in range(slices * channels):
        plane_samples = samples[number // channels, :, :, channel_order[number % channels]]
        # The prior's first networks are for green, red and blue. The last serves all other planes.
        has_colour_network = stack.is_colour and number < _COLOUR_NETWORKS
        network = number if has_colour_network else GENERAL
        model_key = (network, number % cycle if cycle <= _MOST_SEPARATE_CHANNELS else 0)
        if model_key not in models:
            learner = new_learner([layer[network] for layer in layers])
            counters = np.zeros(2, np.int64)
            models[model_key] = _Model(learner, counters, _PACE, activations, mixtures)

        references = [planes[n] for n in reference_numbers(number, cycle, channels > 1)]
        plane = Plane(height, width)
        # The first sample has no neighbours, so the margin around it holds a guess at it.
        first_guess = references[0].values[0, 0] if references else stack.top // 2
        plane.padded[VALUES, : MARGIN + 1, : 2 * MARGIN + 1] = first_guess

        recorded_samples = plane_samples.size if is_recording else 0
        record = Record(
            network,
            inputs=np.zeros((recorded_samples, INPUTS), np.float32),
            statistics=np.zeros((recorded_samples, STATISTICS), np.float32),
        )
        job = _plane_job(plane_samples, stack, plane, references)
        coder.reserve(0 if is_recording else _MOST_SYMBOLS * plane_samples.size)
        _code_plane(coder.registers, coder.data, job, models[model_key], record)
        coder.check()

        plane.repeat_edges()
        plane_samples[:] = plane.values
        planes[number] = plane
        planes.pop(number - max(2 * cycle, len(REFERENCES)), None)  # No later plane reads it.
        yield record


def _plane_job(
    samples: np.ndarray, stack: Stack, plane: Plane, references: list[Plane]
) -> _PlaneJob:
    """Return a plane as the kernel takes it. The plane stands in for references that it lacks."""
    stand_ins = [plane] * (len(REFERENCES) - len(references))
    memories = tuple(reference.memory for reference in references + stand_ins)
    return _PlaneJob(
        samples=samples.astype(np.int32, "C"),
        top=stack.top,
        bound=stack.bound,
        planes=Planes(plane.memory, memories, len(references), plane.pitch),
        input_count=INPUTS_BY_REFERENCES[len(references)],
    )


@kernel
def _code_plane(
    registers: np.ndarray, data: np.ndarray, job: _PlaneJob, model: _Model, record: Record
) -> None:
    """Code a plane and learn from it. If `record` has room, fill that and do neither.

    The last samples, which do not fill a batch, are coded but not learned from. The format fixes
    that. `registers` and `data` are the range coder's.
    """
    rows, columns = job.samples.shape
    activations = model.activations
    statistics = model.mixtures.statistics
    step = 2 * job.bound + 1
    is_recording = len(record.inputs) > 0
    batch_size = 0
    recorded = 0
    for wavefront in range(columns + SLOPE * (rows - 1)):
        first_row = max((wavefront - columns) // SLOPE + 1, 0)
        end_row = min(wavefront // SLOPE + 1, rows)
        for row in range(first_row, end_row, _BATCH):
            run = Run(
                length=min(end_row - row, _BATCH),
                row=row,
                column=wavefront - SLOPE * row,
                place=(wavefront + (SLOPE + 1) * MARGIN) * job.planes.pitch + row + MARGIN,
                slot=batch_size,
            )
            set_inputs(run, job.planes, float(step), float(job.top), activations.inputs, statistics)
            forward(model.learner, activations, run.slot, run.length, job.input_count)
            _code_run(registers, data, job, model, run, is_recording)
            batch_size += run.length
            if is_recording:
                _record_batch(model, batch_size, job.input_count, record, recorded)
                recorded += batch_size
                batch_size = 0
            elif batch_size >= _BATCH:
                _learn_from_batch(model, batch_size, job.input_count)
                batch_size = 0


@part
def _code_run(
    registers: np.ndarray,
    data: np.ndarray,
    job: _PlaneJob,
    model: _Model,
    run: Run,
    is_recording: bool,
) -> None:
    """Code a run whose outputs are ready, and store its values and residuals in the plane."""
    statistics = model.mixtures.statistics
    top = job.top
    bound = job.bound
    step = 2 * bound + 1
    columns = job.samples.shape[1]
    for sample in range(run.length):
        slot = run.slot + sample
        place = run.place + sample
        row = run.row + sample
        column = run.column - SLOPE * sample
        mean = predicted_mean(model.activations, statistics, slot, top)
        centre = int(mean + 0.5)

        # What is coded is an index into the *lattice*: the values that are `step` apart and pass
        # through the centre. With no bound, that index is the value itself.
        centre_index = centre
        # It is `Any` because it holds a numpy integer and then an `int`, which numba takes as one.
        index: Any = np.int64(job.samples[row, column])
        if bound:
            # This also rewrites the slot's statistics in the lattice's units.
            centre_index = to_lattice(statistics, slot, centre, top, bound)
            index = centre_index + (index - centre + bound) // step
        if not is_recording:
            set_mixture(model.activations, model.mixtures, slot, centre_index)
            index = code_sample(registers, data, model.mixtures, slot, index)
        statistics[VALUE, slot] = index

        value = min(max(centre + (index - centre_index) * step, 0), top)
        _store_value(job.planes, place, row, column, columns, value)
        job.planes.current[RESIDUALS, place] = value - int(mean * _RESIDUAL_GRID) / _RESIDUAL_GRID


@part
def _store_value(
    planes: Planes, place: int, row: int, column: int, columns: int, value: int
) -> None:
    """Store a sample's value in the current plane, and in any margin that later samples read."""
    memory = planes.current
    right = planes.pitch  # The distance in places to the next column.
    down = SLOPE * planes.pitch + 1  # The distance in places to the next row.
    memory[VALUES, place] = value
    if row == 0 or column == 0 or column == columns - 1:
        for distance in range(1, MARGIN + 1):
            if column == 0:
                memory[VALUES, place - distance * right] = value
                memory[VALUES, place + down - distance * right] = value
            if column == columns - 1:
                memory[VALUES, place + distance * right] = value
            if row == 0:
                for across in range(-MARGIN if column == 0 else 0, MARGIN + 1):
                    memory[VALUES, place - distance * down + across * right] = value


@part
def _record_batch(
    model: _Model, batch_size: int, input_count: int, record: Record, first_row: int
) -> None:
    """Copy the batch's inputs and statistics to the record's rows from `first_row`."""
    for slot in range(batch_size):
        for number in range(input_count):
            record.inputs[first_row + slot, number] = model.activations.inputs[number, slot]
        for number in range(STATISTICS):
            record.statistics[first_row + slot, number] = model.mixtures.statistics[number, slot]


@part
def _learn_from_batch(model: _Model, batch_size: int, input_count: int) -> None:
    """Count a full batch, and take a step of gradient descent on it unless the pace skips it."""
    counters = model.counters
    pace = model.pace
    counters[_BATCHES] += 1
    if counters[_BATCHES] > pace.eager_batches and counters[_BATCHES] % pace.stride:
        return
    for slot in range(batch_size):
        # `by_outputs` takes the gradient of the sample's code length by the network's outputs.
        set_gradient(model.mixtures, slot, model.activations.by_outputs)
    counters[_STEPS] += 1
    rate = pace.rate + pace.first_rate * pace.half_life / (pace.half_life + counters[_STEPS])
    rate *= min(counters[_STEPS] / _WARM_UP_STEPS, 1)
    learn(model.learner, model.activations, batch_size, input_count, rate)
