"""Compare lossless JPEGs with Lepton's and JPEG XL's: python scripts/jpeg.py JPEGS [OPTIONS].

A *saving* is one less the geometric mean of the ratios of real files' sizes to the JPEGs'. Times
are processor time on one thread, in Lepton encodes of the same files in the same run. Every file is
restored and compared. `--photos` also saves a folder's photos as JPEGs, and measures those.
`--survey` counts the JPEGs in a tree that are kept whole. `--memory` measures both commands' peak
on 48 megapixels.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import imagecodecs
import lepton_jpeg_python as lepton
import numpy as np
import typer
from PIL import Image

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.bitstream.reader import unpack
from bayesinr.io.formats.jpeg.cutting import components_of
from bayesinr.io.formats.jpeg.segments import MAGIC
from bayesinr.limits import MAX_PIXELS

QUALITIES = (50, 75, 90)
LARGE_SIZE = (8000, 6000)
LEPTON = "Lepton"
DEFAULT = "default"
FAST = "fast"
# It prints the peak memory in kB of the command in its arguments. A process of its own does that,
# since a child's peak is never less than the memory of the process that started it.
PEAK_PROGRAM = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Codec(NamedTuple):
    """A way to compress a JPEG's file, and to get its bytes back."""

    compress: Callable[[Path], bytes]
    restore: Callable[[bytes], bytes]


class Trip(NamedTuple):
    """What one codec made of one JPEG."""

    ratio: float
    compress_seconds: float
    restore_seconds: float


CODECS = {
    LEPTON: Codec(
        lambda path: lepton.compress_bytes(path.read_bytes(), {"max_partitions": 1}),
        lepton.decompress_bytes,
    ),
    "JPEG XL": Codec(
        lambda path: imagecodecs.jpegxl_encode_jpeg(path.read_bytes(), numthreads=1),
        partial(imagecodecs.jpegxl_decode_jpeg, numthreads=1),
    ),
    FAST: Codec(partial(bayesinr.compress, lossless=True, effort=FAST), bayesinr.decompress_file),
    DEFAULT: Codec(partial(bayesinr.compress, lossless=True), bayesinr.decompress_file),
}


def round_trip(codec: Codec, path: Path) -> Trip:
    """Compress a JPEG and restore it, and end the run unless it comes back the same."""
    began = time.process_time()
    data = codec.compress(path)
    compressed = time.process_time()
    restored = codec.restore(data)
    ended = time.process_time()
    if restored != path.read_bytes():
        sys.exit(f"{path} did not come back byte for byte")
    return Trip(len(data) / len(restored), compressed - began, ended - compressed)


def saving_of(trips: list[Trip]) -> float:
    """Return the saving in percent over some files."""
    return 100 * (1 - geometric_mean(trip.ratio for trip in trips))


def compare(title: str, paths: list[Path]) -> None:
    """Print each codec's saving and times on some JPEGs."""
    trips: dict[str, list[Trip]] = defaultdict(list)
    for path in paths:
        for name, codec in CODECS.items():
            trips[name].append(round_trip(codec, path))
    unit = sum(trip.compress_seconds for trip in trips[LEPTON])
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    print(f"\n{title}: {len(paths)} files, {megabytes:.1f} MB")
    print("| codec | saving | worst file | least lead over Lepton | compress | restore | MB/s |")
    for name, results in trips.items():
        worst = 100 * (1 - max(trip.ratio for trip in results))
        pairs = zip(results, trips[LEPTON], strict=True)
        lead = 100 * min(anchor.ratio - trip.ratio for trip, anchor in pairs)
        compress_seconds = sum(trip.compress_seconds for trip in results)
        restore_seconds = sum(trip.restore_seconds for trip in results)
        print(
            f"| {name} | {saving_of(results):.2f}% | {worst:.1f}% | {lead:.1f} points "
            f"| {compress_seconds / unit:.1f} | {restore_seconds / unit:.1f} "
            f"| {megabytes / restore_seconds:.2f} |"
        )
    saving = saving_of(trips[DEFAULT])
    points = saving - saving_of(trips[FAST])
    print(f"The posterior gives {points:.2f} points, which is {points / saving:.1%} of the saving.")


def compare_saved_photos(photos: Path, scratch: Path) -> None:
    """Save photos as Pillow does at each quality, and compare the codecs on those JPEGs."""
    for quality in QUALITIES:
        paths = []
        for number, photo in enumerate(find_images([photos])):
            paths.append(scratch / f"{number}.jpg")
            Image.open(photo).convert("RGB").save(paths[-1], quality=quality)
        compare(f"Photos at quality {quality}", paths)


def is_jpeg(path: Path) -> bool:
    """Return whether a path is of a file that starts as a JPEG does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def survey_tree(tree: Path) -> None:
    """Print each JPEG in a tree that is not kept as coefficients, and why."""
    paths = sorted(filter(is_jpeg, tree.rglob("*")))
    count = 0
    for path in paths:
        try:
            data = CODECS[FAST].compress(path)
            if unpack(data, MAX_PIXELS).holds_coefficients:
                continue
            components_of(path.read_bytes())
            cause = "Deflate made it smaller, or it failed its check"
        except bayesinr.BayesinrError as error:
            cause = str(error)
        count += 1
        print(f"{path}: {cause}")
    print(f"{count} of {len(paths)} JPEGs are not kept as coefficients.")


def measure_memory(tile: Path, scratch: Path) -> None:
    """Print the peak memory of both commands, on all cores, for a large picture of one tile."""
    pixels = np.asarray(Image.open(tile).convert("RGB"))
    width, height = LARGE_SIZE
    margins = (0, height - len(pixels)), (0, width - pixels.shape[1]), (0, 0)
    source = scratch / "large.jpg"
    Image.fromarray(np.pad(pixels, margins, "symmetric")).save(source, quality=92, subsampling=0)
    print(f"\n{width}x{height} in 4:4:4, {source.stat().st_size / 1e6:.1f} MB")
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    for arguments in ("compress", "large.jpg", "--lossless"), ("decompress", "large.bin"):
        command = [sys.executable, "-c", PEAK_PROGRAM, sys.executable, "-m", "bayesinr", *arguments]
        output = subprocess.check_output([*command, "--quiet"], cwd=scratch, env=environment)
        print(f"{arguments[0]}: {int(output.split()[-1]) * 1024 / 1e6:.0f} MB")
    if (scratch / "large.decoded.jpg").read_bytes() != source.read_bytes():
        sys.exit("the large picture did not come back byte for byte")


def main(
    jpegs: Path, photos: Path | None = None, survey: Path | None = None, memory: bool = False
) -> None:
    """Measure the JPEGs in a folder, and then whatever else is asked for."""
    os.environ["OMP_NUM_THREADS"] = "1"
    paths = find_images([jpegs])
    for codec in CODECS.values():  # This loads the prior and the kernels.
        round_trip(codec, paths[0])
    compare(str(jpegs), paths)
    with tempfile.TemporaryDirectory() as scratch:
        if photos:
            compare_saved_photos(photos, Path(scratch))
        if memory:
            measure_memory(paths[0], Path(scratch))
    if survey:
        survey_tree(survey)


if __name__ == "__main__":
    typer.run(main)
