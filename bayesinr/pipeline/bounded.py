"""A picture's samples, without loss or within a bound. Like pages are coded as one volume."""

from dataclasses import replace

import numpy as np

from bayesinr.bitstream.bound import Bound
from bayesinr.bitstream.container import Container, Exact, Section
from bayesinr.codecs.encoder import SampleEncoder
from bayesinr.codecs.registry.encoders import sample_encoder
from bayesinr.image import calibration
from bayesinr.image.picture import Picture
from bayesinr.io.layout import Samples
from bayesinr.pipeline.sections import header_of
from bayesinr.pipeline.tiling import Packed, pack_volumes
from bayesinr.pipeline.volumes import runs_of
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine

_COLUMNS, _COLUMN_PIXELS = 5, 512


def _samples(pages: list[Picture], first: Container, period: int) -> Samples:
    colours = 3 if first.has_colour else 1

    def channels(page: Picture) -> np.ndarray:
        alpha = [] if page.alpha is None else [page.alpha]
        return np.dstack([page.values[..., :colours], *alpha, *(x.values for x in page.bands)])

    values, page = np.stack([*map(channels, pages)]), pages[0]
    keys: list[float] = [] if page.no_data is None else [page.no_data]
    if page.scale:
        keys = calibration.no_data_keys(calibration.as_entries(page.calibration), values.dtype)
    every = tuple(np.resize(keys, values.shape[3]).tolist()) if keys else ()
    return Samples(values, (colours,) * first.has_alpha, every, period)


def might_fit_in_tiles(part: Picture, limit: int) -> bool:
    """Judged by a few columns as narrow as a tile, which sees no repeat that lies further off."""
    height, width = part.pixels.shape[:2]
    samples = part.values if height >= width else part.values.swapaxes(0, 1)
    columns = np.array_split(samples, -(-samples.shape[1] // _COLUMN_PIXELS), 1)
    some = columns[:: -(-len(columns) // _COLUMNS)]
    fits = [sample_encoder().might_fit(x, limit * x.size // samples.size) for x in some]
    return 2 * sum(fits) >= len(fits)


def bounded_parts(
    picture: Picture, bound: Bound, encoder: SampleEncoder, machine: Machine, progress: Progress
) -> tuple[list[Container], Packed]:
    """A container for each of its parts. The first has the samples of all."""
    pages = [picture, *picture.pages]

    def container_of(part: Picture, error: float) -> Container:
        exact = Exact(error, part.alpha is not None)
        return header_of(part, is_exact=True).adding({Section.EXACT: exact.pack()})

    headers = [[container_of(x, bound.error) for x in (page, *page.bands)] for page in pages]
    period = picture.form.period if picture.form else 1
    volumes = [
        _samples(pages[n : n + x.size[0]], headers[n][0], period) for x, n in runs_of(headers)
    ]
    packed = pack_volumes(volumes, bound, encoder, machine, progress)
    first, *others = (part for page in headers for part in page)
    if packed.has_labels and not packed.errors.largest:
        first, *others = (container_of(part, 0) for part in picture.parts())
    if others or len(packed.tiles.lengths) > 1:
        return [replace(first, tiles=packed.tiles), *others], packed
    return [replace(first, payload=bytes(packed.tiles.data))], packed
