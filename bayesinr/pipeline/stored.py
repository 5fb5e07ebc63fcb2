"""A source file inside a compressed one: its remainder, and its samples by the `exact` codec."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from bayesinr.codecs import EXACT
from bayesinr.errors import BayesinrError, FormatError, damaged
from bayesinr.format.container import Colour, Container, Section
from bayesinr.format.fields import Cursor, framed, varint, varints
from bayesinr.images.comparing import Errors, errors_of
from bayesinr.images.picture import joined, plain
from bayesinr.pipeline.assembling import without_prior
from bayesinr.pipeline.request import Encoded
from bayesinr.settings import Progress, Target
from bayesinr.sources.layout import Layout, Samples, Shape, Split
from bayesinr.sources.opening import SourceFile, error_against, layout_of
from bayesinr.sources.whole import Whole

_MOST_CHANNELS = 4  # That `exact` codes together.
_CLIPPED, _KEYED = 4, 8  # Flags beside a group's count of channels.
# What a key's map may say of a sample, from 1: it is the key, or one above it, or one below.
_KEY_STEPS = np.array([0, 0, 1, -1])
_BYTE = np.dtype(np.uint8)
_TRUSTED_PIXELS = 2**40


def _groups(samples: Samples, bound: int) -> Iterator[tuple[list[int], int]]:
    """Runs of channels that have one bound, and that bound."""
    channels = range(samples.values.shape[2])
    for own, run in itertools.groupby(channels, lambda n: bound * (n not in samples.exact)):
        listed = [*run]
        yield from (
            (listed[n : n + _MOST_CHANNELS], own) for n in range(0, len(listed), _MOST_CHANNELS)
        )


def _pack_group(samples: Samples, channels: list[int], bound: int) -> bytes:
    values = samples.values[..., channels]
    data = EXACT.arrays.pack(values, bound, rival=math.inf)
    is_clipped = bool(bound) and samples.top < np.iinfo(values.dtype).max
    keys = [samples.keys[n] for n in channels] if bound and samples.keys else []
    head = varint(len(channels) - 1 | _CLIPPED * is_clipped | _KEYED * bool(keys))
    head += varint(samples.top) * is_clipped
    if keys:  # A sample that has landed on its key goes back one step toward its own value.
        moved = EXACT.arrays.unpack(data, values.shape, values.dtype, "samples")
        landed = np.minimum(moved, samples.top) == keys
        marks = np.select([values == keys, landed & (values > keys), landed], [1, 2, 3])
        head += varints(*keys) + framed(EXACT.arrays.pack(marks.astype(_BYTE)))
    return head + framed(data)


def _unpack_array(cursor: Cursor, shape: Shape) -> np.ndarray:
    (height, width, left), groups, full = shape.size, [], np.iinfo(shape.dtype).max
    while left:
        head = cursor.varint()
        size = height, width, (head & 3) + 1
        if (left := left - size[2]) < 0 or head >= 2 * _KEYED:
            raise damaged("its samples do not fit its source")
        top = min(cursor.varint(), full) if head & _CLIPPED else None
        keys = np.array([cursor.varint() for _ in range(size[2])]) if head & _KEYED else None
        marks = None if keys is None else EXACT.arrays.unpack(cursor.framed(), size, _BYTE, "map")
        values = EXACT.arrays.unpack(cursor.framed(), size, shape.dtype, "samples")
        values = values if top is None else np.minimum(values, top)
        if keys is not None and marks is not None:
            places = np.nonzero(marks)
            values[places] = keys[places[2]] + _KEY_STEPS[marks[places] & 3]
        groups.append(values)
    return groups[0] if len(groups) == 1 else np.concatenate(groups, 2)


def parts_of(container: Container, max_pixels: int) -> tuple[Layout, list[np.ndarray]]:
    """Of a container that holds its source."""
    assert container.source
    cursor = Cursor(container.payload)
    layout = layout_of(container.source.packing, cursor.framed(), max_pixels)
    arrays = [_unpack_array(cursor, shape) for shape in layout.shapes]
    if not cursor.is_done:
        raise damaged("it has bytes left over")
    return layout, arrays


def joined_file(layout: Layout, arrays: list[np.ndarray], *, compact: bool = True) -> bytes:
    try:
        return layout.join(arrays, compact=compact)
    except ImportError as error:
        raise FormatError(f"restoring it needs {error.name}; install it") from error


def check_joins(layout: Layout, arrays: list[np.ndarray]) -> None:
    joined_file(layout, arrays, compact=False)


def _container(source: SourceFile, layout: Layout, samples: bytes, bound: int) -> Container:
    header, (width, height) = (
        source.header._replace(packing=layout.packing, max_error=bound),
        source.size,
    )
    return Container(
        width=width,
        height=height,
        colour=Colour.GREY if source.is_grey else Colour.RGB,
        sections={Section.SOURCE: header.pack()},
        payload=framed(layout.pack()) + samples,
    )


def stored_errors(originals: list[Samples], arrays: list[np.ndarray]) -> Errors:
    """Of the channels that may move."""
    ours, theirs = [], []
    for samples, values in zip(originals, arrays, strict=True):
        if moving := [n for n in range(values.shape[2]) if n not in samples.exact]:
            no_data = samples.keys[0] if len({*samples.keys}) == 1 else None
            ours.append(plain(samples.values[..., moving], None, no_data))
            theirs.append(plain(values[..., moving]))
    return errors_of(joined(ours), joined(theirs))


def _taken_apart(
    source: SourceFile, split: Split, bound: int, progress: Progress
) -> tuple[Container, Errors] | None:
    """`None` unless the file that it gives back is its source's equal, within the bound."""
    streams = []
    for number, samples in enumerate(split.samples, 1):
        streams += [_pack_group(samples, *group) for group in _groups(samples, bound)]
        progress(0.6 * number / len(split.samples))
    container = _container(source, split.layout, b"".join(streams), bound)
    try:
        layout, arrays = parts_of(container, _TRUSTED_PIXELS)
        written = layout.read(joined_file(layout, arrays, compact=False))
    except (BayesinrError, ValueError, RuntimeError):
        return None
    error = error_against(layout, written, source.data)
    if error is None or error > bound:
        return None
    if not error:
        return _container(source, layout, b"".join(streams), 0), Errors(math.inf, 0, 0)
    return container, stored_errors(split.samples, written)


def encode_file(source: SourceFile, target: Target, progress: Progress) -> Encoded:
    """The smaller of the file taken apart and the file whole."""
    split, exact = source.split, Errors(math.inf, 0, 0)
    if split.samples:
        apart = _taken_apart(source, split, int(target.max_error or 0), progress)
        made = [apart] if apart else []
        # Deflate takes a while, and wins only on a small file or on one that is hard to predict.
        if not apart or len(source.data) < max(2 * len(apart[0].payload), 2**16):
            whole = Whole.of(source.data, _TRUSTED_PIXELS)
            made.insert(0, (_container(source, whole, b"", 0), exact))
    else:
        made = [(_container(source, split.layout, b"", 0), exact)]
    container, errors = min(made, key=lambda x: len(x[0].payload))
    return Encoded(
        data=without_prior(container),
        target=target,
        size=container.size,
        pixels=container.pixels,
        psnr=errors.psnr,
        errors=errors,
        is_lossless=not errors.largest,
    )
