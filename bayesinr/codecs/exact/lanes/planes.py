"""Planes laid out by wavefronts, so that a vector's lanes are neighbouring rows.

A *plane* is one channel of one slice. A *wavefront* is all its positions with one value of
`x + 2 * y`, and none of them is predicted from another. A *slot* holds a plane's wavefronts in
turn, each from its top row down. So any one neighbour of sixteen positions is a single load.

Each wavefront has a margin at both ends that repeats its end, and a wavefront before the first or
after the last is that nearest one. Those two rules give every neighbour outside the plane.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.exact.layout import Stack, green_first, reference_numbers
from bayesinr.kernels.jit import kernel, part
from bayesinr.kernels.lanes import LANES, AnyArray, Int, aligned_zeros, padded

SLOPE = 2  # From one row to the next, a wavefront moves so many columns to the left.
MARGIN = 3  # No neighbour lies more rows away than this.
REACH = 6  # No neighbour lies more wavefronts away than this.
MOST_REFERENCES = 3

# A plane's *sources* are itself and then its references, which are earlier planes that help to
# predict it. The first reference stands in for any that it lacks. A row of `Planes.schedule`
# has three groups of columns, which start at these numbers:
FIRST_CODES = 0  # Where each source's first code lies in the flat codes.
SLOTS = FIRST_CODES + 1 + MOST_REFERENCES  # Where each source starts in `values` and `errors`.
AVAILABLE_REFERENCES = SLOTS + 1 + MOST_REFERENCES  # How many references it has, without stand-ins.

# A *segment* is so many samples, rounded up to whole planes, and has a stream of its own. The
# encoder holds a segment's symbols, since rANS writes them in reverse.
_SEGMENT_SAMPLES = 2**18
_BAND_ROWS = 16  # `copy_plane` takes so many rows at a time.
TO_SLOT = True  # These are the two directions of `copy_plane`.
FROM_SLOT = False


class Planes(NamedTuple):
    """A tile's codes, and the few planes of it that are held in slots."""

    codes: AnyArray  # They are the flat int32 of (slices, rows, columns, channels).
    rows: int
    columns: int
    channels: int
    cycle: int  # So many planes in turn are the channels of one moment or depth.
    top: int  # The codes run from 0 to this.
    bound: int  # Coding may move a code by this much.
    schedule: AnyArray  # It has a row for each plane, in the order of coding.
    origins: AnyArray  # Row `y` of wavefront `t` lies at `origins[REACH + t] + y` in a slot.
    values: AnyArray  # They are the decoded codes, as float32.
    errors: AnyArray  # They are the magnitudes of the predictions' errors.
    # For each row of the plane that is being coded, it is 1 once the row has differed from the one
    # above, and likewise for each column and the one to its left. `change_starts` has their order.
    changes: AnyArray


class Wavefront(NamedTuple):
    """One wavefront of one plane."""

    plane: int
    number: int
    first_row: int
    length: int


class Front(NamedTuple):
    """What is known of each sample of the wavefront that is being coded, from its top row down.

    The first three are float32, and the rest uint32. `predictor` and `tokens` explain the words.
    """

    activities: AnyArray
    means: AnyArray
    spreads: AnyArray
    patterns: AnyArray  # They are the contexts of the copies.
    copies: AnyArray
    contexts: AnyArray  # They are the contexts of the tokens.
    tokens: AnyArray
    widths: AnyArray  # So many bits follow the token.
    folded: AnyArray


def planes_of(codes: np.ndarray, stack: Stack) -> Planes:
    """Return the planes of some contiguous (slices, rows, columns, channels), with none held."""
    slices, rows, columns, channels = codes.shape
    if columns == 1:  # Every second wavefront of one column would be empty.
        rows, columns = columns, rows
    size = slot_size(rows, columns)
    schedule, slot_count = _schedule(slices, rows * columns, channels, stack.period, size)
    values, errors = np.zeros((2, slot_count * size), np.float32)
    origins = np.empty(columns + SLOPE * (rows - 1) + 2 * REACH, np.int64)
    _set_origins(rows, columns, origins)
    # The rows, the even columns and the odd columns each have their flags and a vector to spare.
    change_count = rows + LANES + 2 * (len(origins) // SLOPE + LANES)
    return Planes(
        codes=codes.reshape(-1),
        rows=rows,
        columns=columns,
        channels=channels,
        cycle=channels * stack.period,
        top=stack.top,
        bound=stack.bound,
        schedule=schedule,
        origins=origins,
        values=values,
        errors=errors,
        changes=np.empty(change_count, np.uint32),
    )


def slot_size(rows: int, columns: int) -> int:
    """Return how many elements hold a plane, with its margins and room for a last vector."""
    return rows * columns + 2 * MARGIN * (columns + SLOPE * (rows - 1)) + LANES


def longest_wavefront(planes: Planes) -> int:
    """Return the most samples that one wavefront has."""
    return min(planes.rows, -(-planes.columns // SLOPE))


def new_front(planes: Planes) -> Front:
    """Return room for the longest wavefront, and for a vector that starts at its last sample."""
    length = padded(longest_wavefront(planes)) + LANES
    memory = aligned_zeros((len(Front._fields), length), np.uint32)
    activities, means, spreads = memory[:3].view(np.float32)
    return Front(activities, means, spreads, *memory[3:])


def segments_of(planes: Planes) -> list[range]:
    """Return the numbers of the planes in each segment."""
    count = len(planes.schedule)
    length = -(-_SEGMENT_SAMPLES // (planes.rows * planes.columns))
    return [range(first, min(first + length, count)) for first in range(0, count, length)]


@lru_cache(maxsize=4)
def _schedule(
    slices: int, pixels: int, channels: int, period: int, slot_length: int
) -> tuple[np.ndarray, int]:
    """Return `Planes.schedule`, which must not be changed, and how many slots it uses.

    The planes take the slots in rotation. There are just enough that no plane is overwritten while
    a later one still refers to it.
    """
    plane_count = slices * channels
    cycle = channels * period
    may_be_rgb = channels <= 4
    channel_order = green_first(channels) if may_be_rgb else range(channels)
    first_codes = (np.arange(slices)[:, None] * pixels * channels + channel_order).ravel()

    # From the fourth cycle on, a plane's references lie as far back as they did a cycle before. So
    # only the first four cycles are listed. A row has how many planes back each source lies.
    listed_count = min(plane_count, 4 * cycle)
    distances = np.zeros((listed_count, 1 + MOST_REFERENCES), np.int64)
    reference_counts = np.zeros(listed_count, np.int64)
    for plane in range(1, listed_count):
        references = reference_numbers(plane, cycle, has_channels=channels > 1)
        reference_distances = [plane - reference for reference in references]
        distances[plane, 1:] = reference_distances[0]  # The first stands in for any that it lacks.
        distances[plane, 1 : 1 + len(references)] = reference_distances
        reference_counts[plane] = len(references)
    slot_count = int(distances.max()) + 1

    numbers = np.arange(plane_count)
    listed_rows = np.minimum(numbers, 3 * cycle + numbers % cycle)
    sources = numbers[:, None] - distances[listed_rows]
    slot_starts = sources % slot_count * slot_length
    schedule = np.column_stack([first_codes[sources], slot_starts, reference_counts[listed_rows]])
    return schedule, slot_count


@part
def wavefront_count(planes: Planes) -> int:
    """Return the number of wavefronts in a plane."""
    return len(planes.origins) - 2 * REACH


@part
def rows_of(rows: int, columns: int, number: int) -> tuple[int, int]:
    """Return the first row of a plane's wavefront of this number, and the row after its last."""
    return max((number - columns) // SLOPE + 1, 0), min(number // SLOPE + 1, rows)


@part
def wavefront_at(planes: Planes, plane: int, number: int) -> Wavefront:
    """Return a plane's wavefront of this number."""
    first_row, stop_row = rows_of(planes.rows, planes.columns, number)
    return Wavefront(plane, number, first_row, stop_row - first_row)


@kernel
def _set_origins(rows: int, columns: int, origins: np.ndarray) -> None:
    """Fill in `Planes.origins` for planes of this size."""
    start = MARGIN
    for number in range(len(origins) - 2 * REACH):
        first_row, stop_row = rows_of(rows, columns, number)
        origins[REACH + number] = start - first_row
        start += stop_row - first_row + 2 * MARGIN
    for outside in range(REACH):
        origins[outside] = origins[REACH]
        origins[-1 - outside] = origins[-1 - REACH]


def change_starts(planes: Planes, wavefront: Wavefront) -> tuple[Int, Int]:
    """Emit where `changes` has the row of a wavefront's first sample, and where its column.

    The rows come first. The even columns follow from right to left, and then the odd ones, so that
    a wavefront's columns are neighbours too.
    """
    number = Int(wavefront.number)
    half = planes.origins.shape[0] // SLOPE  # It is more than there are even columns, or odd ones.
    # The first sample is in column `x = number - 2 * first_row`, whose flag is `x // 2` places
    # before the end of its half. The half of the odd columns starts a vector after the other's end.
    half_end = (number & 1) * (half + LANES) + half
    column_flag = half_end - (number >> 1) + wavefront.first_row
    return Int(wavefront.first_row), column_flag + planes.rows + LANES


@part
def start_plane(planes: Planes, plane: int) -> None:
    """Clear the changes, and put a guess in the first wavefront, which is its own neighbour.

    The guess is the middle code, and its error is the mean one for codes that are spread evenly.
    """
    for index in range(len(planes.changes)):
        planes.changes[index] = 0
    slot = planes.schedule[plane, SLOTS]
    for index in range(slot, slot + 2 * MARGIN + 1):
        planes.values[index] = planes.top // 2
        planes.errors[index] = planes.top // 4


# In the loops below, an unsigned index spares numba its test for one that counts from the end.


@part
def copy_plane(planes: Planes, plane: int, slot: np.ndarray, is_to_slot: bool) -> None:
    """Copy a plane's codes into an array that is laid out as a slot is, or else back from it.

    It takes a few rows at a time, so that both sides stay in the cache.
    """
    # In the codes, this leads from a sample to the next of its wavefront, down and to the left.
    stride = (planes.columns - SLOPE) * planes.channels
    for first_row in range(0, planes.rows, _BAND_ROWS):
        rows = min(planes.rows - first_row, _BAND_ROWS)
        first_code = (
            planes.schedule[plane, FIRST_CODES] + first_row * planes.columns * planes.channels
        )
        # The band's wavefronts and rows are numbered as if it were a plane. `origin` and `code` are
        # where a wavefront would meet the band's top row, in the slot and in the codes.
        for number in range(planes.columns + SLOPE * (rows - 1)):
            first, stop = rows_of(rows, planes.columns, number)
            origin = planes.origins[np.uint64(REACH + SLOPE * first_row + number)] + first_row
            code = first_code + number * planes.channels
            if stop - first == _BAND_ROWS:  # This loop has a known length, and so is unrolled.
                for row in range(_BAND_ROWS):
                    _copy(planes.codes, code + row * stride, slot, origin + row, is_to_slot)
            else:
                for row in range(first, stop):
                    _copy(planes.codes, code + row * stride, slot, origin + row, is_to_slot)


@part
def _copy(
    codes: np.ndarray, code_index: int, slot: np.ndarray, slot_index: int, is_to_slot: bool
) -> None:
    """Copy one element from the codes to a slot, or else back."""
    if is_to_slot:
        slot[np.uint64(slot_index)] = codes[np.uint64(code_index)]
    else:
        codes[np.uint64(code_index)] = np.int32(slot[np.uint64(slot_index)])


@part
def fill_margins(planes: Planes, wavefront: Wavefront) -> None:
    """Repeat the values and errors at both ends of a finished wavefront into its margins."""
    origin = planes.schedule[wavefront.plane, SLOTS] + planes.origins[REACH + wavefront.number]
    first = origin + wavefront.first_row
    last = first + wavefront.length - 1
    for slots in (planes.values, planes.errors):
        first_value = slots[np.uint64(first)]
        last_value = slots[np.uint64(last)]
        for distance in range(1, MARGIN + 1):
            slots[np.uint64(first - distance)] = first_value
            slots[np.uint64(last + distance)] = last_value
