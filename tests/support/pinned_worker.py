"""A test runs this in a process of its own: python pinned_worker.py FOLDER_OF_FILES OUTPUT_FOLDER.

It decompresses each file to a PNG, and prints a JSON list with a hash of each `photo` payload's
latents. All the threads of `OMP_NUM_THREADS` share each picture.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

from bayesinr.cli.app import run
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.reader import LatentReader
from bayesinr.decode.file import open_file
from bayesinr.decode.inter import can_predict_others
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.part import FilePart
from bayesinr.runtime.threads import Threads, available_cores


def finest_level(part, threads):
    """Read the latents of a file's part, and return the finest level of their pyramid."""
    reader = LatentReader(part.container, PhotoPayload.unpack(part.container.payload))
    return run_context_model(networks_of(part.prior), reader.canvas, reader, threads)


def hash_of(level):
    """Return the hash of a level's picture and of the context model's state.

    The pinned hashes are of float32 arrays. The picture is (3, height, width). The state is padded
    with zeros, and is read row by row: first every even position, and then every odd one.
    """
    planes = level.whole_picture().transpose(2, 0, 1) + 0.0  # Adding turns -0.0 into 0.0.
    rows, columns = level.grid
    channels = level.networks.network.channels
    state = np.zeros((rows // 2 * 2 + 2, (columns + 1) | 1, channels), np.float32)
    state[:rows, :columns] = level.grid.view(level.state)[..., :channels]
    halves = state.reshape(-1, 2, channels).transpose(1, 2, 0)
    return hashlib.sha256(planes.tobytes() + halves.tobytes()).hexdigest()


def latent_hashes(path, threads):
    """Return a hash for each `photo` payload of a file's first page, which is what a PNG holds."""
    file = open_file(path.read_bytes(), None, path.parent, DecodeOptions())
    parts = [FilePart(file, 0, band) for band in range(len(file.pages[0]))]
    return [hash_of(finest_level(part, threads)) for part in parts if can_predict_others(part)]


def decompress(path, folder):
    """Decompress one file to a PNG by the command line. In a batch it would get one thread."""
    output = folder / f"{path.stem}.png"
    try:
        run(["decompress", str(path), "-o", str(output), "--texture", "--quiet"])
    except SystemExit as ended:
        if ended.code:
            raise


if __name__ == "__main__":
    hashes = []
    with Threads(available_cores()) as threads:
        for path in Path(sys.argv[1]).glob("*.bin"):
            decompress(path, Path(sys.argv[2]))
            hashes += latent_hashes(path, threads)
    print(json.dumps(sorted(hashes)))
