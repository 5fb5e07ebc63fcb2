"""Taking an instrument's file apart, once a library has found its arrays.

The arrays are grouped into *stacks*, each of which becomes a volume of samples. The bytes that they
took are *holes* in the file, and a layout holds all the rest.

A *bound* is the user's `--max-error` or `--max-noise`, which lets samples move. It is not known yet
whether there is one, so each volume is marked with what any bound must leave alone, and notes are
made ready that tell of it.
"""

import math
from typing import NamedTuple

from bayesinr.bitstream.source import Packing
from bayesinr.image.form import Form
from bayesinr.io.formats.instruments.bounds import exact_samples, guarded_samples, is_within
from bayesinr.io.formats.instruments.companions import is_plainly_measured, is_same_measurement
from bayesinr.io.formats.instruments.inventory import Inventory, OpaqueArray, Unsplit, damage
from bayesinr.io.formats.instruments.stacks import Stack, stacks_of
from bayesinr.io.layout import Samples, Split, Volume
from bayesinr.io.raster.chunked import ChunkedLayout
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.raster.opaque import opaque_rasters
from bayesinr.io.raster.segments import length_of, merged
from bayesinr.io.whole import Whole
from bayesinr.losses import listing
from bayesinr.runtime.blobs import Blob


class Parts(NamedTuple):
    """An instrument's file, taken apart."""

    split: Split
    forms: list[Form]  # Those of its stacks, or none if they do not give its picture.
    bound_notes: tuple[str, ...]  # What a user who sets a bound has to be told.


def take_apart(file: Blob, inventory: Inventory, max_pixels: int) -> Parts:
    """Return a file as its stacks and a layout, or raise `Unsplit` if its arrays do not allow that.

    A file with no stack is kept whole, unless it is too large to hold: `opaque_rasters` then makes
    one volume of its bytes.
    """
    stacks, opaque_arrays = stacks_of(file, inventory)
    layout = _layout_of(file, stacks, inventory.origin, max_pixels)
    if not layout:
        whole = Split(Whole(Packing.STORED, bytes(file), max_pixels), [])
        return Parts(whole, [], _bound_notes(inventory, [], [], opaque_arrays))
    volumes = layout.read(file)
    sizes = [array.sample_count for array in opaque_arrays]
    sizes += [stack.sample_count for stack in stacks]
    has_measurement = bool(stacks) and is_plainly_measured(stacks[0], max(sizes))
    samples = _samples_of(volumes, stacks, may_move=has_measurement and not inventory.why_lossless)
    has_picture = bool(stacks) and _is_picture(stacks[0], volumes[0], opaque_arrays)
    forms = [stack.form for stack in stacks] if has_picture else []
    split = Split(layout, samples, forms[0] if forms else None)
    return Parts(split, forms, _bound_notes(inventory, stacks, samples, opaque_arrays))


def _layout_of(
    file: Blob, stacks: list[Stack], origin: int, max_pixels: int
) -> RasterLayout | None:
    """Return the layout of a file that has these stacks, or `None` if it would have no volume."""
    spans = [span for stack in stacks for span in stack.spans]
    holes = merged(spans)
    if length_of(holes) != length_of(spans):
        raise damage("its arrays overlap")
    if not all(0 < start < end <= len(file) for start, end in holes):
        raise damage("an array lies outside the file")

    rasters = [raster for volume, stack in enumerate(stacks) for raster in stack.rasters(volume)]
    rasters += opaque_rasters(len(file), holes, volume=len(stacks), origin=origin)
    if not rasters:
        return None
    chunkings = {volume: stack.chunking for volume, stack in enumerate(stacks) if stack.chunking}
    layout: RasterLayout
    if chunkings:
        layout = ChunkedLayout.of_chunks(file, rasters, chunkings, origin, max_pixels)
    else:
        layout = RasterLayout.of(file, rasters, max_pixels)
    if not layout.is_valid():
        raise Unsplit("its arrays lie in more pieces than a compressed file can list")
    return layout


def _is_picture(main: Stack, volume: Volume, opaque_arrays: list[OpaqueArray]) -> bool:
    """Return whether the main stack has the file's picture, with the values that its library gives.

    It has not if a larger array stays bytes, since it may then be a mere preview or a mask.
    """
    if any(array.sample_count > main.sample_count for array in opaque_arrays):
        return False
    return main.first.is_as_read and is_within(volume, main.first.unmasked_range)


def _samples_of(volumes: list[Volume], stacks: list[Stack], *, may_move: bool) -> list[Samples]:
    """Return each volume with what a bound must leave alone. One past the stacks is opaque."""
    all_samples = []
    for volume, stack in zip(volumes, stacks, strict=False):
        meaning = stack.first.meaning
        is_candidate = may_move and meaning.is_measured
        if is_candidate and is_same_measurement(stack, volume, stacks[0], volumes[0]):
            samples = guarded_samples(volume, meaning)
        else:
            samples = exact_samples(volume)
        if meaning.has_sound_scale:
            samples = samples._replace(gain=meaning.scale, zero=meaning.zero)
        all_samples.append(samples._replace(period=stack.form.period))
    for volume in volumes[len(stacks) :]:
        all_samples.append(exact_samples(volume)._replace(is_opaque=True))
    return all_samples


def _bound_notes(
    inventory: Inventory,
    stacks: list[Stack],
    samples: list[Samples],
    opaque_arrays: list[OpaqueArray],
) -> tuple[str, ...]:
    """Return which arrays a bound moves, and where it does less than its user may expect."""
    if inventory.why_lossless:
        return (f"the bound is not used, and it stays lossless: {inventory.why_lossless}",)
    if not stacks:
        return ("the bound is not used: it is kept as its bytes",)
    notes = []
    moved_names = list[str]()
    exact_names = list[str]()
    for stack, volume in zip(stacks, samples, strict=False):
        names = exact_names if volume.exact else moved_names
        names.extend(ascii(array.name) for array in stack.arrays)
        if not volume.exact and not math.isclose(abs(volume.gain), 1):
            notes.append(
                f"its header scales the samples by {volume.gain:g}, and the bound holds both for "
                "the stored values and for the scaled ones"
            )
    if moved_names and len(inventory.arrays) > 1:
        notes.append(f"the bound moves only {listing(moved_names)}")
    if exact_names:
        notes.append(
            f"the bound leaves {listing(exact_names)} exact, as it does all that is not plainly "
            "the picture's kind of measurement, and values whose blanks it could not keep apart"
        )
    if opaque_arrays:
        opaque_names = listing(ascii(array.name) for array in opaque_arrays)
        notes.append(
            f"the bound is not used on {opaque_names}, whose samples are compressed already, or "
            "lie so that they can only be kept as bytes"
        )
    return tuple(dict.fromkeys(notes))
