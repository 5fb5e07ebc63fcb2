"""A compressed file as an array that decodes only the tiles that are indexed."""

import math
import operator
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bayesinr.errors import ImageError, LossWarning, explaining_shortage, naming
from bayesinr.image.form import CHANNEL, COLUMN, ROLES, ROW, SLICE, Form
from bayesinr.io.arrays import array_of
from bayesinr.io.held import masks_of
from bayesinr.io.part import StoredMasks
from bayesinr.pipeline.decode import draw_with_all_metadata
from bayesinr.pipeline.opened import Drawing, Opened, open_file
from bayesinr.pipeline.restoring import stored_form
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.threads import available_cores
from bayesinr.settings import Rectangle


def _selection(key: Any, shape: tuple[int, ...]) -> tuple[list[np.ndarray], tuple[Any, ...]]:
    """For each axis, the indices that numpy's `key` reads, and the key that picks from those."""
    np.broadcast_to(np.zeros((), "V0"), shape)[key]  # Raises as numpy does. It takes no memory.
    parts = list[Any]()
    for part in key if isinstance(key, tuple) else [key]:
        is_mask = np.ndim(part) > 1 and np.asarray(part).dtype == bool
        parts += np.nonzero(part) if is_mask else [part]
    used = sum(x is not None and x is not Ellipsis for x in parts)
    indices, picks = list[np.ndarray](), list[Any]()
    is_whole = any(x is Ellipsis for x in parts) or used == len(shape)
    for part in parts if is_whole else [*parts, Ellipsis]:
        size = shape[len(indices)] if len(indices) < len(shape) else 0
        if part is Ellipsis:
            indices += map(np.arange, shape[len(indices) :][: len(shape) - used])
        elif isinstance(part, slice):
            own = range(size)[part]
            indices.append(np.sort(np.arange(own.start, own.stop, own.step)))
            part = slice(None, None, 1 if own.step > 0 else -1)
        elif isinstance(part, bool | np.bool_):
            raise IndexError("a lone True or False is no index here")
        elif part is not None:
            wanted = np.arange(size)[part if np.ndim(part) else operator.index(part)]
            indices.append(np.unique(wanted))
            part = np.searchsorted(indices[-1], wanted)
        picks.append(part)
    return indices, tuple(picks)


class LazyArray:
    """What `bayesinr.open` gives. Indexing it, as a numpy array, gives a numpy array.

    That is a masked array if the source has a mask of valid pixels.

    It may be read by several threads, and be sent to other processes that can read its path.
    """

    def __init__(
        self, data: Blob, path: Path | None, prior: Prior | PriorFile | None, how: Drawing
    ) -> None:
        self._given = data, path, prior, how
        with naming(path or "the file"), explaining_shortage():
            self._opened: Opened = open_file(data, prior, path and path.parent, how)
            self._stored = stored_form(self._opened)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyArray, self._given

    def _drawn(self, **part: Any) -> np.ndarray:
        how = self._opened.how._replace(**part)
        samples = array_of(draw_with_all_metadata(self._opened, how=how))
        if isinstance(samples, list):
            raise ImageError("its pages differ in shape or type; decompress_array gives each")
        return samples

    @cached_property
    def _whole(self) -> np.ndarray:
        """Of a file that has no tiles."""
        return self._drawn()

    @cached_property
    def _masks(self) -> StoredMasks:
        return masks_of(self._opened.layout, self._opened.reader, self._opened.how.max_pixels)

    @cached_property
    def _form(self) -> Form:
        container = self._opened.container
        if form := self._stored or container.form:
            return form
        pages = 1 + (container.source.pages if container.source else len(container.pages))
        with naming(self._given[1] or "the file"):
            if container.has_tiles:
                like, (height, width) = self._drawn(region=Rectangle(0, 0, 1, 1)), container.size
            else:
                like = self._whole
                height, width = like.shape[pages > 1 :][:2]
        roles = SLICE * (pages > 1) + ROW + COLUMN
        shape = *like.shape[: pages > 1], height, width, *like.shape[len(roles) :]
        return Form(shape, like.dtype.str, (roles + CHANNEL)[: len(shape)])

    @property
    def shape(self) -> tuple[int, ...]:
        return self._form.shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self._form.dtype)

    @property
    def axes(self) -> str | None:
        """A letter for each axis, if they were named."""
        return self._form.axes or None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def chunks(self) -> tuple[int, ...]:
        """About the shape of a tile, which dask's chunks then follow."""
        chunks, container = [max(x, 1) for x in self.shape], self._opened.container
        sides: tuple[int, ...] = next(iter(container.tiles.shapes), ()) if container.tiles else ()
        if lossy := container.lossy_tiles:
            sides = 1, lossy.tiling.rows, lossy.tiling.columns
        for role, side in zip(ROLES, sides, strict=False):
            for axis in reversed(self._form.axes_of(role)):
                chunks[axis], side = min(chunks[axis], side), max(side // chunks[axis], 1)
        return tuple(chunks)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype}, axes={self.axes!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def _volume(self, indices: list[np.ndarray]) -> np.ndarray:
        """Of these slices, rows, columns and channels."""
        if self._stored:
            volume = self._opened.reader.read(0, indices, available_cores())
            return self._masks.applied(volume, indices)
        slices, rows, columns, channels = indices
        top, left = int(rows[0]), int(columns[0])
        region = Rectangle(left, top, int(columns[-1]) + 1 - left, int(rows[-1]) + 1 - top)
        form = self._form.of_one_slice().resized(region.width, region.height)
        assert form
        pages = (
            form.volume_of(self._drawn(region=region, page=int(n) + 1).reshape(form.shape))[0]
            for n in slices
        )
        parts = [page[np.ix_(rows - top, columns - left, channels)] for page in pages]
        return np.ma.stack(parts) if any(map(np.ma.isMaskedArray, parts)) else np.stack(parts)

    def __getitem__(self, key: Any) -> Any:
        form, (indices, picks) = self._form, _selection(key, self.shape)
        part = form._replace(shape=tuple(map(len, indices)))
        if not math.prod(part.shape):
            return np.empty(part.shape, self.dtype)[picks]
        with naming(self._given[1] or "the file"), explaining_shortage():
            if not self._stored and not self._opened.container.has_tiles:
                return self._whole[key].copy()
            flat = []
            for axes in map(form.axes_of, ROLES):
                grid, sizes = np.ix_(*(indices[n] for n in axes)), [form.shape[n] for n in axes]
                flat.append(np.ravel_multi_index(grid, sizes).ravel() if axes else np.zeros(1, int))
            samples = part.array_of(self._volume(flat))[picks]
        for loss in self._opened.losses:
            warnings.warn(loss.text, LossWarning, stacklevel=2)
        return samples
