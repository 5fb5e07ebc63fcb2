"""Reading a compressed file that the command line names."""

import sys
from pathlib import Path

from bayesinr.archive.destination import STREAM
from bayesinr.bitstream import container
from bayesinr.runtime.blobs import Blob


def read_compressed(source: Path) -> Blob:
    return (
        container.read_file(sys.stdin.buffer) if source == STREAM else container.read_path(source)
    )
