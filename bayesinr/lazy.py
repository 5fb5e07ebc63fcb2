"""A compressed file as an array that decodes only the tiles that are indexed.

An array's *form* is its shape and type, and the *role* of each axis: slice, row, column or channel.
By those roles, any array is stored as a *volume* of (slices, rows, columns, channels). So indexing
finds the volume's indices that a key reads, decodes those, and gives them the key's shape.
"""

import math
import operator
import warnings
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_with_all_metadata
from bayesinr.decode.source import source_form
from bayesinr.errors import ImageError, LossWarning, explaining_shortage, naming
from bayesinr.image.form import CHANNEL, COLUMN, ROLES, ROW, SLICE, Form
from bayesinr.io.arrays import array_of
from bayesinr.io.held import masks_of
from bayesinr.io.part import StoredMasks
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.threads import available_cores
from bayesinr.settings import Rectangle


class LazyArray:
    """The array that `bayesinr.open` returns. Indexing it, as numpy does, gives a numpy array.

    That is a masked array if the source has a mask of valid pixels.

    It may be read by several threads, and be sent to other processes that can read its path.
    """

    def __init__(
        self, data: Blob, path: Path | None, prior: Prior | PriorFile | None, options: DecodeOptions
    ) -> None:
        """Check a compressed file and find its prior. No sample is decoded yet."""
        self._arguments = data, path, prior, options
        self._path = path
        with self._named_in_errors(), explaining_shortage():
            self._file = open_file(data, prior, path.parent if path else None, options)
            # If the file holds a source that is an array, its tiles are those of that array.
            self._source_form = source_form(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        """Return what another process needs to open the same file."""
        return LazyArray, self._arguments

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the length of each axis."""
        return self._form.shape

    @property
    def dtype(self) -> np.dtype:
        """Return the type of the samples."""
        return np.dtype(self._form.dtype)

    @property
    def axes(self) -> str | None:
        """Return a letter for each axis, if they were named."""
        return self._form.axes or None

    @property
    def ndim(self) -> int:
        """Return the number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """Return the number of samples."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Return the bytes that all the samples take when they are decoded."""
        return self.size * self.dtype.itemsize

    @property
    def chunks(self) -> tuple[int, ...]:
        """Return about the shape of a tile, which dask's chunks then follow."""
        chunks = [max(length, 1) for length in self.shape]
        for role, tile_length in zip(ROLES, self._tile_shape(), strict=False):
            # Axes of one role are flattened together, so a tile fills the last of them first.
            for axis in reversed(self._form.axes_of(role)):
                whole_length = chunks[axis]
                chunks[axis] = min(whole_length, tile_length)
                tile_length = max(tile_length // whole_length, 1)
        return tuple(chunks)

    def __len__(self) -> int:
        """Return the length of the first axis."""
        if not self.shape:
            raise TypeError("an array of no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        """Return the shape, the type and the axes, without the samples."""
        return f"LazyArray(shape={self.shape}, dtype={self.dtype}, axes={self.axes!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return all the samples, for `numpy.asarray`."""
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        """Return the samples that a numpy key selects, and warn of any damaged tiles."""
        indices, key_into_indices = _selection(key, self.shape)
        selected_form = self._form._replace(shape=tuple(map(len, indices)))
        if not math.prod(selected_form.shape):
            return np.empty(selected_form.shape, self.dtype)[key_into_indices]
        with self._named_in_errors(), explaining_shortage():
            if not self._source_form and not self._file.container.has_tiles:
                return self._whole[key].copy()
            volume = self._read_volume(_volume_indices(self._form, indices))
            samples = selected_form.array_of(volume)[key_into_indices]
        for loss in self._file.losses:
            warnings.warn(loss.text, LossWarning, stacklevel=2)
        return samples

    def _named_in_errors(self) -> AbstractContextManager[None]:
        """Return a context in which errors start with the file's path."""
        return naming(self._path or "the file")

    @cached_property
    def _form(self) -> Form:
        """Return the array's form. For a picture that stores none, a little of it is decoded."""
        container = self._file.container
        stored_form = self._source_form or container.form
        if stored_form:
            return stored_form
        has_pages = bool(container.source.pages if container.source else container.pages)
        row_axis = 1 if has_pages else 0
        with self._named_in_errors():
            if container.has_tiles:
                example = self._corner_of_each_page()
                height, width = container.size
            else:
                example = self._whole
                height, width = example.shape[row_axis : row_axis + 2]
        shape = *example.shape[:row_axis], height, width, *example.shape[row_axis + 2 :]
        roles = (SLICE if has_pages else "") + ROW + COLUMN + CHANNEL
        return Form(shape, example.dtype.str, roles[: len(shape)])

    def _corner_of_each_page(self) -> np.ndarray:
        """Return an array that has the shape and the type of one pixel of each page."""
        corner = Rectangle(0, 0, 1, 1)
        container = self._file.container
        is_one_volume = container.tiles and len(container.tiles.shapes) == 1
        colours = {page.colour for page in (container, *container.pages)}
        if not container.pages or not is_one_volume or len(colours) > 1:
            return self._decode(corner)
        first = self._decode(corner, page=1)  # The other pages' corners lie in many other tiles.
        return np.broadcast_to(first, (len(self._file.pages), *first.shape))

    @cached_property
    def _whole(self) -> np.ndarray:
        """Return all the samples of a file that has no tiles, which are decoded once."""
        return self._decode()

    @cached_property
    def _masks(self) -> StoredMasks:
        """Return the source's masks of valid pixels."""
        return masks_of(self._file.layout, self._file.reader, self._file.options.max_pixels)

    def _tile_shape(self) -> tuple[int, ...]:
        """Return a tile's length along the volume's first axes, or `()` if there are no tiles."""
        container = self._file.container
        if container.lossy_tiles:
            tiling = container.lossy_tiles.tiling
            return 1, tiling.rows, tiling.columns
        if container.tiles and container.tiles.shapes:
            return container.tiles.shapes[0]
        return ()

    def _decode(self, region: Rectangle | None = None, page: int | None = None) -> np.ndarray:
        """Return the samples of the file's picture, or of a region or a page of it."""
        options = self._file.options._replace(region=region, page=page)
        samples = array_of(decode_with_all_metadata(self._file, options=options))
        if isinstance(samples, list):
            raise ImageError("its pages differ in shape or type; decompress_array gives each")
        return samples

    def _read_volume(self, indices: list[np.ndarray]) -> np.ndarray:
        """Return the volume's samples at these rising slices, rows, columns and channels."""
        if self._source_form:
            volume = self._file.reader.read(0, indices, available_cores())
            return self._masks.applied(volume, indices)

        # A picture is decoded a page at a time, in the smallest region that holds the samples.
        slices, rows, columns, channels = indices
        top = int(rows[0])
        left = int(columns[0])
        region = Rectangle(left, top, int(columns[-1]) + 1 - left, int(rows[-1]) + 1 - top)
        page_form = self._form.of_one_slice().resized(region.width, region.height)
        assert page_form
        pages = []
        for number in slices:
            samples = self._decode(region, int(number) + 1).reshape(page_form.shape)
            page = page_form.volume_of(samples)[0]
            pages.append(page[np.ix_(rows - top, columns - left, channels)])
        return np.ma.stack(pages) if any(map(np.ma.isMaskedArray, pages)) else np.stack(pages)


def _selection(key: Any, shape: tuple[int, ...]) -> tuple[list[np.ndarray], tuple[Any, ...]]:
    """Return the rising indices that a numpy key reads on each axis, and a key into only those.

    The new key selects from the array of those indices what `key` selects from the whole.
    """
    np.broadcast_to(np.zeros((), "V0"), shape)[key]  # This raises as numpy does, in no memory.
    items = _items_of(key)
    indexed_axes = sum(item is not None and item is not Ellipsis for item in items)
    if indexed_axes != len(shape) and not any(item is Ellipsis for item in items):
        items.append(Ellipsis)
    indices: list[np.ndarray] = []
    new_key: list[Any] = []
    for item in items:
        if item is None:
            new_key.append(item)
        elif item is Ellipsis:
            skipped_lengths = shape[len(indices) :][: len(shape) - indexed_axes]
            indices += [np.arange(length) for length in skipped_lengths]
            new_key.append(item)
        elif isinstance(item, bool | np.bool_):
            raise IndexError("a lone True or False is no index here")
        else:
            axis_indices, new_item = _selection_on_axis(item, shape[len(indices)])
            indices.append(axis_indices)
            new_key.append(new_item)
    return indices, tuple(new_key)


def _items_of(key: Any) -> list[Any]:
    """Return a key's items. A boolean mask of several axes becomes an array of indices for each."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else [key]:
        is_mask = np.ndim(item) > 1 and np.asarray(item).dtype == bool
        items += np.nonzero(item) if is_mask else [item]
    return items


def _selection_on_axis(item: Any, length: int) -> tuple[np.ndarray, Any]:
    """Return the rising indices that a slice, a number or an array reads, and a new item."""
    if isinstance(item, slice):
        span = range(length)[item]
        indices = np.sort(np.arange(span.start, span.stop, span.step))
        return indices, slice(None, None, 1 if span.step > 0 else -1)
    wanted = np.arange(length)[item if np.ndim(item) else operator.index(item)]
    indices = np.unique(wanted)
    return indices, np.searchsorted(indices, wanted)


def _volume_indices(form: Form, indices: list[np.ndarray]) -> list[np.ndarray]:
    """Return the slices, rows, columns and channels that hold these indices of each axis."""
    volume_indices = []
    for role in ROLES:
        axes = form.axes_of(role)
        if not axes:
            volume_indices.append(np.zeros(1, int))
            continue
        grid = np.ix_(*(indices[axis] for axis in axes))
        lengths = [form.shape[axis] for axis in axes]
        volume_indices.append(np.ravel_multi_index(grid, lengths).ravel())
    return volume_indices
