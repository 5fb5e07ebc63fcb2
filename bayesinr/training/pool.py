"""The pool of training images, which holds a few at a time so that memory stays bounded.

A *source* is an image's file or a picture in memory. A *piece* is the window of one of its bands or
pages that the pool holds. A trainer takes random *crops* of the pieces, and as it does so the pool
reads new pieces and drops its oldest.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from bayesinr.errors import BayesinrError, ImageError
from bayesinr.image.picture import Picture
from bayesinr.image.stacks import clips_of
from bayesinr.io.reading import read_picture

PIECE = 512  # The longest side of a piece.
_FIRST_PIXELS = 8 * PIECE**2  # A new pool reads this many pixels.
_POOL_PIXELS = 96 * PIECE**2  # A full pool has this many pixels,
_POOL_PIECES = 4096  # or this many pieces.
_LEAST_COUNTED_PIXELS = 32**2  # A smaller piece counts as this, so that few are read at a time.
_REUSE = 0.24  # A piece is replaced once crops have covered about this share of it.

# The chances of each change to a crop. All but the first are only for a general prior.
_MIRROR_CHANCE = 0.5
_FLIP_CHANCE = 0.3
_TURN_CHANCE = 0.3
_RECOLOUR_CHANCE = 0.1
_SHRINK_CHANCE = 0.15
_LEAST_SHRINK = 1.2
_MOST_SHRINK = 2.5

Source = Path | Picture
Reader = Callable[[Source], list[Picture]]  # Returns a source's parts, or none if it is unreadable.


@dataclass
class ForgivingReader:
    """A `Reader` that reads files as `compress` does, and skips a bad one with a single note.

    Each band and page comes as a picture of its own. With `as_clips`, a few come together in one
    picture, and with their values as the file stores them, which is what the exact codec sees.
    """

    max_pixels: int
    note: Callable[[str], None]
    as_clips: bool = False
    skipped: set[Path] = field(default_factory=set)

    def __call__(self, source: Source) -> list[Picture]:
        """Return the pictures to train on that a source holds."""
        if isinstance(source, Picture):
            return self._parts_of(source)
        if source in self.skipped:
            return []
        try:
            return self._parts_of(read_picture(source, self.max_pixels))
        except BayesinrError as error:
            self.skipped.add(source)
            self.note(f"{source}: skipped: {error}")
            return []

    def _parts_of(self, picture: Picture) -> list[Picture]:
        """Return a picture's clips, or else its bands and pages as a lossy codec gets them."""
        if self.as_clips:
            return list(clips_of(picture))
        return [
            replace(part.with_hidden_filled(), scale=None, stored=None) for part in picture.parts()
        ]


def area_of(piece: Picture) -> int:
    """Return the number of pixels in all of a picture's pages."""
    return piece.area * (1 + len(piece.pages))


def random_window(picture: Picture, height: int, width: int, rng: np.random.Generator) -> Picture:
    """Return a window of this size at a random place. It is smaller where the picture is."""
    rows, columns = picture.pixels.shape[:2]
    top = int(rng.integers(max(rows - height, 0) + 1))
    left = int(rng.integers(max(columns - width, 0) + 1))
    return picture.window(top, left, height, width)


class Pool:
    """A slowly changing sample of the training images, from which a trainer takes crops."""

    def __init__(self, sources: list[Source], read: Reader, rng: np.random.Generator) -> None:
        """Read the first few pieces. All of the pool's random choices come from `rng`."""
        self.rng = rng
        self.pieces: list[Picture] = []  # The oldest is first.
        self.reuse = _REUSE  # A trainer that outruns the reading of images may raise it.
        self.sources = sources
        self.read = read
        self._new_pieces = self._pieces_forever()
        self._pixels_due = 0.0  # The pixels that the pool should have read by now, and has not.
        self._holds_all = False  # Whether it has every pixel of every source, and so reads no more.
        self._grow(_FIRST_PIXELS)

    def crops(
        self, side: int, pixels: int, most: int, vary: bool = False, *, least_area: int = 0
    ) -> list[Picture]:
        """Return from one to `most` crops of one shape, with about `pixels` pixels in all.

        They are squares of `side`. Small images give smaller crops, but none below `least_area` if
        any piece has that area. Crops are mirrored at random. With `vary`, which is for a general
        prior, some are also shrunk, flipped, turned and recoloured.
        """
        height, width = self._crop_shape(side, least_area)
        large_enough = [
            piece
            for piece in self.pieces
            if piece.pixels.shape[0] >= height and piece.pixels.shape[1] >= width
        ]
        count = min(max(pixels // (height * width), 1), most)
        crops = [self._crop(self._choose(large_enough), height, width, vary) for _ in range(count)]
        self._grow(count * height * width / self.reuse)
        return crops

    def window(self, side: int) -> Picture:
        """Return a square window of some piece, unchanged and with all its pages."""
        window = random_window(self._choose(self.pieces), side, side, self.rng)
        self._grow(area_of(window) / self.reuse)
        return window

    def _pieces_forever(self) -> Iterator[Picture]:
        """Yield a piece of every part of every source, in a new random order on each pass."""
        for pass_number in itertools.count():
            count = 0
            are_all_whole = True
            for index in self.rng.permutation(len(self.sources)):
                parts = self.read(self.sources[index])
                while parts:
                    picture = parts.pop(self.rng.integers(len(parts)) if len(parts) > 1 else 0)
                    count += 1
                    are_all_whole &= max(picture.pixels.shape) <= PIECE
                    piece = random_window(picture, PIECE, PIECE, self.rng)
                    del picture  # A paused generator would keep the whole picture in memory.
                    yield piece
            if count == 0:
                raise ImageError(
                    "none of the images can be read; name a folder that has some good ones"
                )
            self._holds_all = pass_number == 0 and are_all_whole and count == len(self.pieces)

    def _grow(self, pixels: float) -> None:
        """Take in about this many new pixels. Once the pool is full, they push out old ones."""
        self._pixels_due += pixels
        if self._pixels_due <= 0:
            return
        held_pixels = sum(map(area_of, self.pieces))
        while self._pixels_due > 0 and not self._holds_all:
            piece = next(self._new_pieces)
            if (
                not self._holds_all
            ):  # Otherwise the piece begins a second pass, and is held already.
                self.pieces.append(piece)
            self._pixels_due -= max(area_of(piece), _LEAST_COUNTED_PIXELS)
            held_pixels += area_of(piece)
            while held_pixels > _POOL_PIXELS or len(self.pieces) > _POOL_PIECES:
                held_pixels -= area_of(self.pieces.pop(0))

    def _choose(self, pieces: list[Picture]) -> Picture:
        """Return one of the pieces at random."""
        return pieces[self.rng.integers(len(pieces))]

    def _crop_shape(self, side: int, least_area: int) -> tuple[int, int]:
        """Return the shape of a crop of a random piece, of at least `least_area` if any has it."""
        candidates = []
        if least_area:
            candidates = [
                piece for piece in self.pieces if math.prod(_cut_shape(piece, side)) >= least_area
            ]
        return _cut_shape(self._choose(candidates or self.pieces), side)

    def _crop(self, piece: Picture, height: int, width: int, vary: bool) -> Picture:
        """Return a random crop of a piece, changed at random as `crops` describes."""
        rng = self.rng
        room = min(piece.pixels.shape[0] / height, piece.pixels.shape[1] / width)
        can_shrink = vary and room > _LEAST_SHRINK and not piece.used  # `used` means deep samples.
        if can_shrink and rng.random() < _SHRINK_CHANCE:
            zoom = rng.uniform(_LEAST_SHRINK, min(room, _MOST_SHRINK))
            window = random_window(piece, int(height * zoom), int(width * zoom), rng)
            pixels = _resized(window.pixels, height, width)
        else:
            pixels = random_window(piece, height, width, rng).pixels
        pixels = _rearranged(pixels, vary, rng)
        return Picture(pixels=np.ascontiguousarray(pixels), used=piece.used)


def _cut_shape(piece: Picture, side: int) -> tuple[int, int]:
    """Return a piece's height and width, each cut to at most `side`."""
    height, width = piece.pixels.shape[:2]
    return min(height, side), min(width, side)


def _resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return 8-bit pixels of shape (rows, columns, channels) at another height and width."""
    image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.LANCZOS)))


def _rearranged(pixels: np.ndarray, vary: bool, rng: np.random.Generator) -> np.ndarray:
    """Return the pixels mirrored at random, and with `vary` also flipped, turned and recoloured."""
    height, width, channels = pixels.shape
    chances = [_MIRROR_CHANCE, _FLIP_CHANCE, _TURN_CHANCE, _RECOLOUR_CHANCE]
    mirror, flip, turn, recolour = rng.random(4) < chances
    if mirror:
        pixels = pixels[:, ::-1]
    if vary and flip:
        pixels = pixels[::-1]
    if vary and turn and height == width:
        pixels = pixels.swapaxes(0, 1)
    if vary and recolour:
        may_repeat = rng.random() < 0.3  # A channel that is repeated makes some crops grey.
        pixels = pixels[..., rng.choice(channels, channels, replace=may_repeat)]
    return pixels
