"""Decoding a lossy payload with its codec: as a whole, or tile by tile if the picture is large.

A *part* is one band of one page. Its *blank* is a `Picture` with all but its samples. A size is
(height, width) here, as the codecs have it. The option `texture` asks the codec to add noise in
place of the detail that it lost.

A payload may be predicted from an earlier picture. Its decoder is then given a *link*, which has
that picture's planes, and may have a way to cache the payload's own planes for the next picture.
"""

from collections.abc import Callable

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.lossy_tiles import OVERLAP, Box
from bayesinr.codecs.decoder import InterDecoder, Link, LossyDecoder, PixelMap
from bayesinr.codecs.registry.decoders import lossy_decoder
from bayesinr.decode.file import CompressedFile
from bayesinr.decode.inter import link_of, predictor_planes
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.part import FilePart
from bayesinr.errors import FormatError
from bayesinr.image.blending import Blend
from bayesinr.image.lanczos import resampled
from bayesinr.image.picture import Picture
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Rectangle


def decode_lossy(
    part: FilePart, blank: Picture, size: tuple[int, int], options: DecodeOptions, threads: Threads
) -> np.ndarray:
    """Return a part's (height, width, channels) samples, at `size` or for the caller to resample.

    If the options have a region, the samples outside it may be left black.
    """
    if part.container.lossy_tiles:
        return _decode_tiles(part, blank, size, options, threads)
    return _decode_tile(part, 0, blank, size, options, threads)


def bits_map(file: CompressedFile, threads: Threads) -> np.ndarray:
    """Return the bits that each pixel of the file's first part took, as (height, width)."""
    return _map_of_tiles(file, lambda decoder: decoder.bits_by_pixel, threads)


def error_map(file: CompressedFile, threads: Threads) -> np.ndarray:
    """Return the RMS error that is predicted for each pixel of the file's first part.

    It is (height, width), in 8-bit levels. The file's prior must be one that predicts its error.
    """
    return _map_of_tiles(file, lambda decoder: decoder.error_map(), threads)


def _decode_tile(
    part: FilePart,
    tile: int,
    blank: Picture,
    size: tuple[int, int],
    options: DecodeOptions,
    threads: Threads,
) -> np.ndarray:
    """Return one payload's samples, after decoding any pictures that it is predicted from."""
    container = part.tile(tile)
    decoder = lossy_decoder(part.prior)
    if isinstance(decoder, InterDecoder):
        decoder = decoder.linked(link_of(part, tile, threads))
    return decoder.decode(container, blank, size, threads, options.texture)


def _decode_tiles(
    part: FilePart, blank: Picture, size: tuple[int, int], options: DecodeOptions, threads: Threads
) -> np.ndarray:
    """Return the blend of the tiles that meet the region, reduced as far as `size` allows.

    A tile *is cut* if the file is truncated or damaged, so that only the start of its payload is
    there. One that is cut too short to decode stays black, unless every tile is.
    """
    boxes = part.boxes
    tiles = [tile for tile, box in enumerate(boxes) if _meets(box, options.region)]
    part.check_tiles(tiles)  # This comes before the work, so that one error names all the damage.
    reduction = _reduction_for(part.container, size)
    height, width = (-(-side // reduction) for side in part.container.size)
    blend = Blend((height, width, blank.pixels.shape[2]), blank.pixels.dtype, OVERLAP // reduction)
    cache = part.file.references.cache
    failures = 0
    for done, tile in enumerate(tiles, 1):
        rows, columns = (_reduced(span, reduction) for span in boxes[tile])
        tile_height = rows.stop - rows.start
        tile_width = columns.stop - columns.start
        key = part.cache_key(tile), reduction, options.texture
        pixels = cache.get(key)
        if pixels is None:
            try:
                pixels = _decode_tile(
                    part, tile, blank, (tile_height, tile_width), options, threads
                )
            except FormatError:
                failures += 1
                if not part.tile(tile).is_cut or failures == len(tiles):
                    raise
                options.progress(done / len(tiles))
                continue
            pixels = resampled(pixels, tile_width, tile_height)
        if options.region:  # The next region is most often in the same tiles.
            cache.put(key, pixels)
        blend.add((rows, columns), pixels)
        options.progress(done / len(tiles))
    return blend.pixels()


def _reduction_for(container: Container, size: tuple[int, int]) -> int:
    """Return the power of two to reduce tiles by, so a thumbnail needs no picture of full size.

    It leaves at least twice `size`, so that the caller's filter, which sees no seams, decides the
    result's sharpness. It is at most `OVERLAP`: tiles start at multiples of that and overlap by
    that, so any more would put their corners between pixels.
    """
    most = min(container.height // size[0], container.width // size[1]) // 2
    power_of_two = 1 << max(most.bit_length() - 1, 0)
    return min(power_of_two, OVERLAP)


def _reduced(span: slice, reduction: int) -> slice:
    """Return the rows or columns that cover `span` in a picture this many times smaller."""
    return slice(span.start // reduction, -(-span.stop // reduction))


def _meets(box: Box, region: Rectangle | None) -> bool:
    """Return whether a tile has any pixel of the region. With no region, every tile does."""
    if region is None:
        return True
    rows, columns = box
    meets_rows = rows.start < region.top + region.height and region.top < rows.stop
    meets_columns = columns.start < region.left + region.width and region.left < columns.stop
    return meets_rows and meets_columns


def _map_of_tiles(
    file: CompressedFile, choose_map: Callable[[LossyDecoder], PixelMap | None], threads: Threads
) -> np.ndarray:
    """Return one of the decoder's maps of the file's first part, put together from its tiles."""
    part = FilePart(file, 0, 0)
    amounts = np.empty(part.container.size, np.float32)
    for tile, box in enumerate(part.boxes):
        decoder = lossy_decoder(part.prior)
        if isinstance(decoder, InterDecoder):
            # No later picture is decoded after a map, so this link does not cache the tile.
            decoder = decoder.linked(Link(predictor_planes(part, tile, threads)))
        map_of_tile = choose_map(decoder)
        assert map_of_tile
        amounts[box] = map_of_tile(part.tile(tile), threads)
    return amounts
