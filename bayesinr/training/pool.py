"""Training images: holding a few at a time, so that memory stays bounded."""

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

PIECE = 512  # Of a larger image, a window of this side is held.
_POOL_PIXELS = 96 * PIECE**2
_POOL_PIECES = 4096
_REUSE = 0.24  # A piece is replaced once crops have covered about this share of it.

Source = Path | Picture
Reader = Callable[[Source], list[Picture]]


@dataclass
class ForgivingReader:
    """Reads as `compress` does. It gives every band and page, or names a bad file once.

    They come each alone, or `as_clips` a few together and with their values as they are stored.
    """

    max_pixels: int
    note: Callable[[str], None]
    as_clips: bool = False
    skipped: set[Path] = field(default_factory=set)

    def __call__(self, path: Source) -> list[Picture]:
        if isinstance(path, Picture) and self.as_clips:
            return [*clips_of(path)]
        if isinstance(path, Picture):
            return [replace(x.with_hidden_filled(), scale=None, stored=None) for x in path.parts()]
        try:
            return [] if path in self.skipped else self(read_picture(path, self.max_pixels))
        except BayesinrError as error:
            self.skipped.add(path)
            self.note(f"{path}: skipped: {error}")
            return []


def area_of(piece: Picture) -> int:
    return piece.area * (1 + len(piece.pages))


def random_window(picture: Picture, height: int, width: int, rng: np.random.Generator) -> Picture:
    rows, columns = picture.pixels.shape[:2]
    top, left = (int(rng.integers(max(x, 0) + 1)) for x in (rows - height, columns - width))
    return picture.window(top, left, height, width)


class Pool:
    def __init__(self, paths: list[Source], read: Reader, rng: np.random.Generator) -> None:
        self.paths, self.read, self.rng = paths, read, rng
        self.pieces: list[Picture] = []
        self._stream, self._due = self._pieces_forever(), 0.0
        self._holds_all = False
        self.reuse = _REUSE  # A trainer that outruns the reading of images may raise it.
        self._grow(8 * PIECE**2)

    def _pieces_forever(self) -> Iterator[Picture]:
        for turn in itertools.count():
            count, whole = 0, True
            for number in self.rng.permutation(len(self.paths)):
                parts = self.read(self.paths[number])
                while parts:
                    picture = parts.pop(self.rng.integers(len(parts)) if len(parts) > 1 else 0)
                    count, whole = count + 1, whole and max(picture.pixels.shape) <= PIECE
                    piece = random_window(picture, PIECE, PIECE, self.rng)
                    del picture
                    yield piece
            if not count:
                raise ImageError(
                    "none of the images can be read; name a folder that has some good ones"
                )
            self._holds_all = not turn and whole and count == len(self.pieces)

    def _grow(self, pixels: float) -> None:
        """Take in about this many new pixels. Once the pool is full, they push out old ones."""
        self._due += pixels
        held = sum(map(area_of, self.pieces)) if self._due > 0 else 0
        while self._due > 0 and not self._holds_all:
            piece = next(self._stream)
            if not self._holds_all:
                self.pieces.append(piece)
            self._due, held = self._due - max(area_of(piece), 32**2), held + area_of(piece)
            while held > _POOL_PIXELS or len(self.pieces) > _POOL_PIECES:
                held -= area_of(self.pieces.pop(0))

    def crops(
        self, side: int, pixels: int, most: int, vary: bool = False, *, least_area: int = 0
    ) -> list[Picture]:
        """Crops of one shape, with about `pixels` in all.

        Small images give smaller crops, but none below `least_area` if any image has that.
        """

        def shape_of(piece: Picture) -> list[int]:
            return [min(x, side) for x in piece.pixels.shape[:2]]

        enough = least_area and [x for x in self.pieces if math.prod(shape_of(x)) >= least_area]
        height, width = shape_of(self._any(enough or self.pieces))
        large = [
            x for x in self.pieces if x.pixels.shape[0] >= height and x.pixels.shape[1] >= width
        ]
        count = min(max(pixels // (height * width), 1), most)
        crops = [self._crop(self._any(large), height, width, vary) for _ in range(count)]
        self._grow(count * height * width / self.reuse)
        return crops

    def window(self, side: int) -> Picture:
        """As it is, with all its pages."""
        window = random_window(self._any(self.pieces), side, side, self.rng)
        self._grow(area_of(window) / self.reuse)
        return window

    def _any(self, pieces: list[Picture]) -> Picture:
        return pieces[self.rng.integers(len(pieces))]

    def _crop(self, piece: Picture, height: int, width: int, vary: bool) -> Picture:
        """Mirrored at random. `vary` also shrinks, turns and recolours, for a general prior."""
        rng, room = self.rng, min(piece.pixels.shape[0] / height, piece.pixels.shape[1] / width)
        shrink = vary and room > 1.2 and not piece.used and rng.random() < 0.15
        zoom = rng.uniform(1.2, min(room, 2.5)) if shrink else 1
        pixels = random_window(piece, int(height * zoom), int(width * zoom), rng).pixels
        if shrink:
            image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
            image = image.resize((width, height), Image.Resampling.LANCZOS)
            pixels = np.atleast_3d(np.asarray(image))
        mirror, flip, turn, recolour = rng.random(4) < [0.5, 0.3 * vary, 0.3 * vary, 0.1 * vary]
        pixels = pixels[:: -1 if flip else 1, :: -1 if mirror else 1]
        pixels = pixels.swapaxes(0, 1) if turn and height == width else pixels
        if recolour:  # With repeats, so that some crops are grey.
            pixels = pixels[..., rng.choice(pixels.shape[2], pixels.shape[2], rng.random() < 0.3)]
        return Picture(pixels=np.ascontiguousarray(pixels), used=piece.used)
