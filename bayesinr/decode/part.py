"""A *part* of a compressed file: one band of one page. A page's own colours are its band 0.

A large lossy part is cut into overlapping *tiles*, each with a payload of its own. Any other part
counts as one tile.
"""

from collections.abc import Hashable
from typing import NamedTuple

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.loading import as_prior
from bayesinr.decode.file import CompressedFile
from bayesinr.errors import FormatError
from bayesinr.losses import listing
from bayesinr.priors.prior import Prior


class FilePart(NamedTuple):
    """A file, and the numbers of one of its pages and of a band of that, counted from 0."""

    file: CompressedFile
    page: int
    band: int

    @property
    def container(self) -> Container:
        """Return the part's header, sections and payload."""
        return self.file.pages[self.page][self.band]

    @property
    def prior(self) -> Prior:
        """Return the file's prior, with its tensors loaded."""
        return as_prior(self.file.prior)

    @property
    def boxes(self) -> list[Box]:
        """Return the rows and the columns of each of its tiles."""
        container = self.container
        if container.lossy_tiles:
            return container.lossy_tiles.tiling.boxes
        return [(slice(0, container.height), slice(0, container.width))]

    def cache_key(self, tile: int) -> Hashable:
        """Return a key that tells this tile from every other tile of every file."""
        return self.file.digest, self.page, self.band, tile

    def tile(self, number: int) -> Container:
        """Return a tile as a container. A damaged one is an error, unless `partial` allows it."""
        container = self.container
        tile = container.lossy_tile(number) if container.lossy_tiles else container
        if tile.is_cut and not self.file.options.partial:
            self.check_tiles([number])
        return tile

    def check_tiles(self, numbers: list[int]) -> None:
        """Raise one error that names the damaged tiles among these, or with `partial` note them."""
        tiles = self.container.lossy_tiles
        if not tiles:
            return
        damaged = [
            number for number in numbers if len(tiles.payload(number)) < tiles.size_of(number)
        ]
        if not damaged:
            return
        verb = "is" if len(damaged) == 1 else "are"
        text = (
            f"{len(damaged):,} of its {tiles.tiling.total:,} tiles {verb} cut or damaged: "
            f"tile {listing(map(self._describe, damaged), 4)}"
        )
        if not self.file.options.partial:
            raise FormatError(f"{text}; get another copy, or decompress --partial draws the rest")
        text += "; those are drawn from what is intact"
        if not all(tiles.payload(number) for number in damaged):
            text += ", or left black"
        self.file.note_damage(text)

    def _describe(self, tile: int) -> str:
        """Return a tile's number and where it lies, as the option `--region` would give it."""
        rows, columns = self.boxes[tile]
        width = columns.stop - columns.start
        height = rows.stop - rows.start
        return f"{tile + 1} (region {columns.start},{rows.start},{width},{height})"


def part_at(file: CompressedFile, page: int, band: int) -> FilePart | None:
    """Return a page's band, or `None` if it has fewer. The page -1 is the file's last."""
    if band >= len(file.pages[page]):
        return None
    return FilePart(file, page % len(file.pages), band)
