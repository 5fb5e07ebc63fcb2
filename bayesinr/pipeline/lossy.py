"""Drawing a file's lossy parts: tile by tile, and each after the pictures that it refers to."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.lossy_tiles import OVERLAP, Box
from bayesinr.codecs.decoder import InterDecoder, Link, LossyDecoder, PixelMap
from bayesinr.codecs.description import Referred
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.decoders import inter_decoder, lossy_decoder, sample_decoder
from bayesinr.errors import FormatError, damaged
from bayesinr.image.blending import Blend
from bayesinr.image.lanczos import resampled
from bayesinr.image.picture import Picture
from bayesinr.limits import MAX_KEY_INTERVAL
from bayesinr.losses import listing
from bayesinr.pipeline.opened import Drawing, Opened
from bayesinr.priors.prior import Prior
from bayesinr.runtime.memory import require_memory
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Rectangle

PLANE_BYTES = 12  # Of a reference, for each pixel.


class Place(NamedTuple):
    """Of a part: a page's own colours are its band 0."""

    file: Opened
    page: int
    band: int

    @property
    def part(self) -> Container:
        return self.file.pages[self.page][self.band]

    @property
    def boxes(self) -> list[Box]:
        part = self.part
        whole = slice(0, part.height), slice(0, part.width)
        return part.lossy_tiles.tiling.boxes if part.lossy_tiles else [whole]

    @property
    def can_be_referred(self) -> bool:
        is_lossy = not (self.part.exact or self.part.source)
        return is_lossy and inter_decoder(as_prior(self.file.prior)) is not None

    @property
    def inter_decoder(self) -> InterDecoder:
        """Return the decoder of a part that may have a reference, or be one."""
        decoder = inter_decoder(as_prior(self.file.prior))
        assert decoder
        return decoder

    def key(self, tile: int) -> Hashable:
        return self.file.digest, self.page, self.band, tile

    def tile(self, number: int) -> Container:
        own = self.part.lossy_tile(number) if self.part.lossy_tiles else self.part
        if own.is_cut and not self.file.how.partial:
            check_tiles(self, [number])
        return own

    def referred(self, tile: int) -> "Place | None":
        own = self.tile(tile)
        kind = self.inter_decoder.referred(own)
        if kind == Referred.NOTHING:
            return None
        other = self.before(kind)
        if not other or not other.can_be_referred or other.boxes != self.boxes:
            raise damaged("one of its pictures refers to another that does not fit it")
        return other

    def before(self, kind: Referred) -> "Place | None":
        if kind == Referred.BAND:
            return self._replace(band=self.band - 1) if self.band else None
        file = self.file if self.page else self.file.reference
        return place_in(file, self.page - 1, self.band) if file else None


def place_in(file: Opened, page: int, band: int) -> Place | None:
    """The page -1 is the last."""
    return Place(file, page % len(file.pages), band) if band < len(file.pages[page]) else None


def check_tiles(place: Place, numbers: list[int]) -> None:
    """Before the work, so that one error names them all."""

    def name(number: int) -> str:
        y, x = place.boxes[number]
        return f"{number + 1} (region {x.start},{y.start},{x.stop - x.start},{y.stop - y.start})"

    if not (tiles := place.part.lossy_tiles):
        return
    if bad := [n for n in numbers if len(tiles.payload(n)) < tiles.size_of(n)]:
        count = f"{len(bad):,} of its {tiles.tiling.total:,} tiles"
        text = f"{count} {'is' if len(bad) == 1 else 'are'} cut or damaged"
        text += f": tile {listing(map(name, bad), 4)}"
        if not place.file.how.partial:
            raise FormatError(f"{text}; get another copy, or decompress --partial draws the rest")
        black = ", or left black" * (not all(map(tiles.payload, bad)))
        place.file.note_damage(f"{text}; those are drawn from what is intact{black}")


def exact_planes(place: Place | None, tile: int, threads: Threads) -> np.ndarray | None:
    """What a picture that refers to this one is coded against."""
    chain, planes, files = [], None, set[int]()
    while place and (planes := place.file.references.recall(place.key(tile))) is None:
        chain.append(place)
        files.add(id(place.file))
        if len(files) > MAX_KEY_INTERVAL:
            raise damaged(f"it rests on more than {MAX_KEY_INTERVAL:,} other files")
        with place.file.named():
            place = place.referred(tile)
    for place in reversed(chain):
        own = place.tile(tile)
        decoder = place.inter_decoder.linked(Link(planes))
        require_memory((decoder.bytes_per_pixel + 4 * PLANE_BYTES) * own.width * own.height)
        with place.file.named():
            planes = decoder.exact_planes(own, threads)
        place.file.references.hold(place.key(tile), planes)
    return planes


def _link(place: Place, tile: int, threads: Threads) -> Link:
    """Its planes are held if a picture that is drawn later is likely to need them."""
    file, reference = place.file, exact_planes(place.referred(tile), tile, threads)
    is_last = place == (file, len(file.pages) - 1, len(file.pages[-1]) - 1)
    if reference is None and is_last:
        return Link()
    if len(file.pages) > 1:
        page = file.pages[place.page]
        file.references.make_room(2 * PLANE_BYTES * len(page) * page[0].width * page[0].height)
    return Link(reference, partial(file.references.hold, place.key(tile)))


def _drawn_tile(
    place: Place, tile: int, like: Picture, size: tuple[int, int], threads: Threads, texture: bool
) -> np.ndarray:
    prior, own = as_prior(place.file.prior), place.tile(tile)
    if own.exact:
        return _exact_samples(own, like, prior)
    decoder = lossy_decoder(prior)
    if isinstance(decoder, InterDecoder):
        decoder = decoder.linked(_link(place, tile, threads))
    return decoder.decode(own, like, size, threads, texture)


def _exact_samples(part: Container, like: Picture, prior: Prior) -> np.ndarray:
    """Return a payload of exact samples in the source's type, with any alpha as a last channel."""
    assert part.exact
    channels = (3 if part.has_colour else 1) + part.exact.with_alpha
    dtype = like.scale.exceptions.dtype if like.scale else like.pixels.dtype
    return sample_decoder(prior).decode(part.payload, (*part.size, channels), dtype, "samples")


def reduction(part: Container, size: tuple[int, int]) -> int:
    """How many times smaller than it is a picture in tiles is drawn, on its way to `size`."""
    room = min(part.height // size[0], part.width // size[1]) // 2
    return min(1 << max(room.bit_length() - 1, 0), OVERLAP)


def _meets(box: Box, region: Rectangle | None) -> bool:
    spans = () if region is None else ((region.top, region.height), (region.left, region.width))
    return all(x.start < a + n and a < x.stop for x, (a, n) in zip(box, spans, strict=False))


def drawn(
    place: Place,
    like: Picture,
    size: tuple[int, int],
    threads: Threads,
    how: Drawing,
) -> np.ndarray:
    """Samples at `size`, (height, width), or larger. Only those in any region need be right."""
    texture, region = how.texture, how.region
    if not (part := place.part).lossy_tiles:
        return _drawn_tile(place, 0, like, size, threads, texture)
    times, held = reduction(part, size), place.file.references
    wanted = [n for n, box in enumerate(place.boxes) if _meets(box, region)]
    check_tiles(place, wanted)
    shape = *(-(-x // times) for x in part.size), like.pixels.shape[2]
    blend = Blend(shape, like.pixels.dtype, OVERLAP // times)
    errors = []
    for done, tile in enumerate(wanted, 1):
        box = tuple(slice(x.start // times, -(-x.stop // times)) for x in place.boxes[tile])
        height, width = (x.stop - x.start for x in box)
        if (pixels := held.recall(key := (place.key(tile), times, texture))) is None:
            try:
                pixels = _drawn_tile(place, tile, like, (height, width), threads, texture)
            except FormatError as error:
                errors.append(error)
                if not place.tile(tile).is_cut or len(errors) == len(wanted):
                    raise
                continue  # Not even its first layer is intact, so it stays black.
            pixels = resampled(pixels, width, height)
        if region:  # The next is most often in the same tiles.
            held.hold(key, pixels)
        blend.add(box, pixels)
        how.progress(done / len(wanted))
    return blend.pixels()


def bits_map(file: Opened, threads: Threads) -> np.ndarray:
    """Return the bits that each pixel of the file's first part took, as (height, width)."""
    return _map_of_tiles(file, lambda decoder: decoder.bits_by_pixel, threads)


def error_map(file: Opened, threads: Threads) -> np.ndarray:
    """Return the RMS error that is predicted for each pixel of the file's first part.

    It is (height, width), in 8-bit levels. The file's prior must be one that predicts its error.
    """
    return _map_of_tiles(file, lambda decoder: decoder.error_map(), threads)


def _map_of_tiles(
    file: Opened, choose_map: Callable[[LossyDecoder], PixelMap | None], threads: Threads
) -> np.ndarray:
    """Return one of the decoder's maps of the file's first part, put together from its tiles."""
    place = Place(file, 0, 0)
    amounts = np.empty(place.part.size, np.float32)
    for tile, box in enumerate(place.boxes):
        decoder = lossy_decoder(as_prior(file.prior))
        if isinstance(decoder, InterDecoder):
            decoder = decoder.linked(Link(exact_planes(place.referred(tile), tile, threads)))
        map_of_tile = choose_map(decoder)
        assert map_of_tile
        amounts[box] = map_of_tile(place.tile(tile), threads)
    return amounts
