"""Reading a compressed file that the command line names, and finding its prior."""

import sys
from pathlib import Path

from bayesinr import container
from bayesinr.cli.plan import STREAM
from bayesinr.errors import BayesinrError, FormatError
from bayesinr.prior.store import PriorFile, checked_against, find_prior


def read_compressed(source: Path) -> bytes:
    try:
        with sys.stdin.buffer if source == STREAM else source.open("rb") as file:
            return container.read_file(file)
    except OSError as error:
        raise FormatError(f"cannot read the file: {error.strerror}") from error


def is_compressed(path: Path) -> bool:
    """By its name, so that a damaged file still counts, or else by its first bytes."""
    try:
        return path.suffix.lower() == ".bin" or read_compressed(path).startswith(container.MAGIC)
    except FormatError:
        return False


def claimed_area(path: Path, max_pixels: int) -> int:
    """The number of pixels, unchecked. 0 for a file that will not open."""
    try:
        found = container.unpack(read_compressed(path), max_pixels)
    except BayesinrError:
        return 0
    return found.width * found.height


def prior_for(data: bytes, source: Path, named: PriorFile | None) -> PriorFile:
    return checked_against(data, named) if named else find_prior(data, source.parent)
