"""Reading the masks of valid pixels of a TIFF that a compressed file holds, a region at a time."""

import numpy as np

from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff.layout import place_of
from bayesinr.io.formats.tiff.masks import mask_pages, read_mask
from bayesinr.io.raster.layout import Rasters, Skeleton
from bayesinr.io.reading import explained
from bayesinr.pipeline.opened import Opened
from bayesinr.pipeline.untiling import Indices
from bayesinr.runtime.memory import require_memory


class StoredMasks:
    """The internal masks of the TIFF that a file holds. Any other file has none."""

    def __init__(self, opened: Opened) -> None:
        self._reader = opened.reader
        # By the number of a main slice: its mask's volume and slice among the file's tiles, or
        # the mask itself if the file keeps it as bytes.
        self._masks = dict[int, tuple[int, int] | np.ndarray]()
        layout = opened.layout
        if not isinstance(layout, Rasters) or not layout.remainder.startswith(tiff_pages.MAGICS):
            return
        with explained(), tiff_pages.listed(Skeleton(layout), opened.how.max_pixels) as listing:
            masks = mask_pages(listing.every)
            first_slice = 0
            for page, count in zip(listing.pages, listing.counts, strict=True):
                mask = masks.get(page.offset)
                if mask is not None:
                    place = place_of(listing, layout, mask, 1)
                    if not place:
                        require_memory(3 * mask.nbytes)
                    self._masks[first_slice] = place or read_mask(mask)
                first_slice += count

    def valid(
        self, number: int, rows: range | np.ndarray, columns: range | np.ndarray
    ) -> np.ndarray | None:
        """Return these pixels of a slice's mask, if any, as (rows, columns, 1 or all samples)."""
        mask = self._masks.get(number)
        if mask is None:
            return None
        if isinstance(mask, np.ndarray):
            return mask[np.ix_(np.asarray(rows), np.asarray(columns))]
        volume, place = mask
        channels = range(self._reader.shapes[volume].size[3])
        indices = range(place, place + 1), rows, columns, channels
        return self._reader.read(volume, indices, threads=1)[0] != 0

    def applied(self, volume: np.ndarray, indices: Indices) -> np.ndarray:
        """Return the main pages' samples at `indices` as a masked array, if the file has a mask."""
        if not self._masks:
            return volume
        slices, rows, columns, channels = indices
        missing = np.zeros(volume.shape, bool)
        for plane, number in zip(missing, slices, strict=True):
            valid = self.valid(int(number), rows, columns)
            if valid is not None:
                plane[:] = ~(valid if valid.shape[2] == 1 else valid[..., channels])
        return np.ma.masked_array(volume, missing)
