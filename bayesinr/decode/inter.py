"""Inter prediction: finding and decoding the earlier pictures that a payload is predicted from.

A *part* is one band of one page. Each of its tiles may be predicted from the same tile of the band
before, or of the page before. For a file's first page, that is the last page of its *reference*,
another compressed file. What a tile is predicted from is the earlier tile's *exact planes*: its
luma and chromas, (height, width, 3), as far as every machine computes them alike.
"""

from functools import partial

import numpy as np

from bayesinr.codecs.decoder import InterDecoder, Link
from bayesinr.codecs.description import Referred
from bayesinr.codecs.registry.decoders import inter_decoder
from bayesinr.decode.file import chain_too_long
from bayesinr.decode.part import FilePart, part_at
from bayesinr.errors import damaged
from bayesinr.limits import MAX_KEY_INTERVAL
from bayesinr.runtime.memory import require_memory
from bayesinr.runtime.threads import Threads

_PLANE_BYTES = 12  # The memory that exact planes take for each pixel.


def can_predict_others(part: FilePart) -> bool:
    """Return whether a part is lossy, and of a codec that has inter prediction."""
    container = part.container
    is_lossy = not (container.exact or container.source)
    return is_lossy and inter_decoder(part.prior) is not None


def exact_planes(part: FilePart | None, tile: int, threads: Threads) -> np.ndarray | None:
    """Return the exact planes of a part's tile, or `None` if there is no part.

    The tiles that it is predicted from are decoded first, back to one whose planes are cached.
    """
    chain = []
    files_in_chain = set()
    planes = None
    while part:
        planes = part.file.references.cache.get(part.cache_key(tile))
        if planes is not None:
            break
        chain.append(part)
        files_in_chain.add(id(part.file))
        if len(files_in_chain) > MAX_KEY_INTERVAL:
            raise chain_too_long()
        with part.file.named_in_errors():
            part = _predictor_of(part, tile)
    for part in reversed(chain):
        container = part.tile(tile)
        decoder = _decoder_of(part).linked(Link(planes))
        pixels = container.width * container.height
        require_memory((decoder.bytes_per_pixel + 4 * _PLANE_BYTES) * pixels)
        with part.file.named_in_errors():
            planes = decoder.exact_planes(container, threads)
        part.file.references.cache.put(part.cache_key(tile), planes)
    return planes


def predictor_planes(part: FilePart, tile: int, threads: Threads) -> np.ndarray | None:
    """Return the exact planes that a tile is predicted from, or `None` if it was coded alone."""
    return exact_planes(_predictor_of(part, tile), tile, threads)


def link_of(part: FilePart, tile: int, threads: Threads) -> Link:
    """Return what a tile is predicted from, and a way to cache its planes for the next picture."""
    file = part.file
    planes = predictor_planes(part, tile, threads)
    is_last_part = part.page == len(file.pages) - 1 and part.band == len(file.pages[-1]) - 1
    if planes is None and is_last_part:  # It is in no chain, so nothing is likely to need it.
        return Link()
    cache = file.references.cache
    if len(file.pages) > 1:  # The cache must hold all the bands of two pages.
        bands = file.pages[part.page]
        cache.grow_to(2 * _PLANE_BYTES * len(bands) * bands[0].width * bands[0].height)
    return Link(planes, partial(cache.put, part.cache_key(tile)))


def _predictor_of(part: FilePart, tile: int) -> FilePart | None:
    """Return the part that a tile is predicted from, or `None` if it was coded alone."""
    container = part.tile(tile)
    referred = _decoder_of(part).referred(container)
    if referred == Referred.NOTHING:
        return None
    predictor = _part_before(part, referred)
    if not predictor or not can_predict_others(predictor) or predictor.boxes != part.boxes:
        raise damaged("one of its pictures refers to another that does not fit it")
    return predictor


def _part_before(part: FilePart, referred: Referred) -> FilePart | None:
    """Return the band before a part, or the same band of the page before, if there is one."""
    if referred == Referred.BAND:
        return part._replace(band=part.band - 1) if part.band else None
    file = part.file if part.page else part.file.reference
    return part_at(file, part.page - 1, part.band) if file else None


def _decoder_of(part: FilePart) -> InterDecoder:
    """Return the decoder of a part whose codec is known to have inter prediction."""
    decoder = inter_decoder(part.prior)
    assert decoder
    return decoder
