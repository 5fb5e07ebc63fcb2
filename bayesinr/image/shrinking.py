"""Making a picture smaller before it is coded. It is never made larger. Sizes are (width, height).

A *part* is a page's colours or one of its further bands.
"""

from dataclasses import replace

from bayesinr.image.picture import Picture, plain
from bayesinr.image.resizing import resized
from bayesinr.limits import MAX_SIDE
from bayesinr.losses import Loss, LossKind
from bayesinr.settings import Size, size_for

SHRUNK = Loss(LossKind.SIZE, "it is resized to fewer pixels", is_routine=True)


def shrunk_size(size: Size, width: int, height: int) -> tuple[int, int]:
    """Return the size that `size` asks of a picture, less in proportion if a side would grow."""
    if isinstance(size, tuple):
        share = min(1, width / size[0], height / size[1])
        return max(round(share * size[0]), 1), max(round(share * size[1]), 1)
    return size_for(min(size, width), width, height, MAX_SIDE**2)


def size_that_shrinks(original: Picture, smaller: Picture) -> Size | None:
    """Return a size that gives the original's parts those of a smaller picture, if there is one."""
    full_sizes = [part.size for part in original.parts()]
    sizes = [part.size for part in smaller.parts()]
    if sizes == full_sizes:
        return None
    widest = max(sizes)
    candidates: list[Size] = [widest[0], widest]
    for size in candidates:
        if [shrunk_size(size, *full_size) for full_size in full_sizes] == sizes:
            return size
    return None


def shrunk(picture: Picture, size: Size) -> Picture:
    """Return a picture with each page at the size that `size` asks of it, and with that loss."""
    return picture.each_page(lambda page: shrunk_page(page, page.size, size))


def shrunk_page(page: Picture, full_size: tuple[int, int], size: Size) -> Picture:
    """Return a page of `full_size` at the size that `size` asks. Its pixels may be so already."""
    new_size = shrunk_size(size, *full_size)
    if new_size == full_size:
        return page
    first, *bands = (_with_new_range(resized(part, full_size, new_size)) for part in page.parts())
    band_losses = [loss for band in bands for loss in band.losses]
    # A map of labels may be too small now to be told by its looks, but must still be exact.
    was_measurement = page.size == full_size and page.is_measurement
    is_scientific = page.is_scientific or was_measurement
    first = replace(first, bands=tuple(bands), is_as_stored=False, is_scientific=is_scientific)
    return first.losing(SHRUNK, *band_losses)


def _with_new_range(part: Picture) -> Picture:
    """Return a resized part with the range and the scale that reading its samples would give."""
    if not part.used:
        return part
    values = part.values
    no_data = part.no_data
    if part.scale and no_data is not None:
        missing_values = values[part.pixels == no_data]  # After resizing, these are all one value.
        no_data = missing_values[0].item() if len(missing_values) else None
    return part.with_samples_of(plain(values, part.alpha, no_data, part.mask))
