"""Reading a compressed file that the command line names."""

import sys
from pathlib import Path

from bayesinr.cli.plan import STREAM
from bayesinr.errors import FormatError
from bayesinr.format import container


def read_compressed(source: Path) -> bytes:
    return (
        container.read_file(sys.stdin.buffer) if source == STREAM else container.read_path(source)
    )


def is_compressed(path: Path) -> bool:
    """By its name, so that a damaged file still counts, or else by its first bytes."""
    try:
        return path.suffix.lower() == ".bin" or read_compressed(path).startswith(container.MAGIC)
    except FormatError:
        return False
