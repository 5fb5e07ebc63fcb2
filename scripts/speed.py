"""Time whole processes on a folder of photos: python scripts/speed.py FOLDER.

It prints each case's time a photo, its peak memory, and its files' mean size and PSNR. The time is
in seconds and in *units*. A unit is the time of one AVIF encode of such a photo on one thread, so
figures in units can be compared between machines.
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from enum import StrEnum
from pathlib import Path
from statistics import mean, median
from typing import Annotated, NamedTuple

import typer

import bayesinr
from bayesinr.archive.scan import find_images

PROGRAM = (sys.executable, "-m", "bayesinr")
# These two programs get processes of their own, as a child's peak memory starts from its parent's.
# The first prints the seconds of an AVIF encode for each photo.
UNIT = """
import io, sys, timeit
from PIL import Image
settings = dict(speed=6, subsampling="4:4:4", advanced={"tune": "psnr"}, quality=44, max_threads=1)
for image in (Image.open(name).convert("RGB") for name in sys.argv[1:]):
    encode = lambda: image.save(io.BytesIO(), "AVIF", **settings)
    print(min(timeit.repeat(encode, number=1, repeat=3)))
"""
# The second fills a picture of a given size with the photos.
MOSAIC = """
import itertools, sys
from PIL import Image
output, width, height, *names = sys.argv[1:]
whole, photos = Image.new("RGB", (int(width), int(height))), itertools.cycle(map(Image.open, names))
for corner in itertools.product(range(0, whole.width, 512), range(0, whole.height, 512)):
    whole.paste(next(photos), corner)
whole.save(output, compress_level=1)
"""
LARGE_SIZES = ((2000, 1500), (4000, 3000), (65535, 64), (8000, 6000))
FAST = ("--effort", "fast")
QUALITY = ("--quality", 50)


class Group(StrEnum):
    """The groups of cases. `Bench` has a method of each name."""

    BATCH = "batch"
    TARGETS = "targets"
    SINGLE = "single"
    LARGE = "large"
    SLOW = "slow"


class Ran(NamedTuple):
    """What one process took, and what it printed."""

    seconds: float  # By the wall clock.
    megabytes: float  # Its peak resident memory.
    lines: list[str]


def run(*command: object, **environment: str) -> Ran:
    """Run a command with some more environment variables, and exit if it fails."""
    began = time.perf_counter()
    arguments = [str(argument) for argument in command]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | environment) as child:
        assert child.stdout
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    peak_bytes = usage.ru_maxrss if sys.platform == "darwin" else 1024 * usage.ru_maxrss
    return Ran(time.perf_counter() - began, peak_bytes / 1e6, output.splitlines())


class Bench:
    """Copies of some photos in a temporary folder, and the cases that are timed on them."""

    def __init__(self, work: Path, photos: list[Path], prior: str, device: str) -> None:
        """Copy the photos into the empty folder `work`, where all output will go too."""
        self.work = work
        self.prior = prior
        self.device = device
        self.photo_folder = work / "in"
        self.photo_folder.mkdir()
        self.photos = [Path(shutil.copy(photo, self.photo_folder)) for photo in photos]

    def unit(self) -> float:
        """Measure and return the seconds of one unit."""
        lines = run(sys.executable, "-c", UNIT, *self.photos).lines
        return mean(map(float, lines))

    def run_command(self, command: str, source: Path, *options: object, **environment: str) -> Ran:
        """Run one of our commands. It writes into a folder of its name, and prints JSON."""
        flags = ["-o", f"{self.work / command}/", "--prior", self.prior]
        if command == "compress":
            flags += ["--device", self.device]
        flags += ["--force", "--quiet", "--json"]
        return run(*PROGRAM, command, source, *options, *flags, **environment)

    def compressed(self, source: Path) -> Path:
        """Return the path to which `compress` writes this source."""
        return self.work / "compress" / f"{source.stem}.bin"

    def case(
        self, name: str, command: str, source: Path, *options: object, times: int = 1, **env: str
    ) -> None:
        """Run a command this many times, and print a row with the median of its times a photo."""
        unit = self.unit()  # The machine's speed drifts, so each case measures the unit afresh.
        runs = [self.run_command(command, source, *options, **env) for _ in range(times)]
        files = [json.loads(line) for line in runs[0].lines]
        seconds = median(ran.seconds for ran in runs) / len(files)
        cells = [name, f"{seconds:.2f}", f"{seconds / unit:.2f}", f"{runs[0].megabytes:.0f}"]
        for key, digits in (("bytes", 0), ("psnr", 2)):
            if key in files[0]:
                cells.append(f"{mean(file[key] for file in files):.{digits}f}")
            else:
                cells.append("")
        print(f"| {' | '.join(cells)} |", flush=True)

    def batch(self) -> None:
        """Time all the photos in one process, at one quality."""
        self.case("`fast`", "compress", self.photo_folder, *FAST, *QUALITY, times=3)
        self.case("`default`", "compress", self.photo_folder, *QUALITY)
        self.case("`decompress`", "decompress", self.work / "compress", times=3)

    def targets(self) -> None:
        """Time all the photos in one process, with a size or a PSNR to search for."""
        for effort in ("fast", "default"):
            for option, value in (("--bytes", 24000), ("--psnr", 33.5)):
                name = f"`{effort}`, `{option} {value}`"
                self.case(name, "compress", self.photo_folder, "--effort", effort, option, value)

    def single(self) -> None:
        """Time one photo a process, and then a first run, which has to compile its kernels."""
        photo = self.photos[0]
        self.case("`fast`, one photo", "compress", photo, *FAST, *QUALITY, times=3)
        self.case("`decompress`, one photo", "decompress", self.compressed(photo), times=3)
        empty_cache = {"NUMBA_CACHE_DIR": str(self.work / "cache")}
        self.case("`fast`, the first run", "compress", photo, *FAST, *QUALITY, **empty_cache)

    def large(self) -> None:
        """Time mosaics of the photos, of up to 48 megapixels."""
        mosaic = self.work / "mosaic.png"
        compressed = self.compressed(mosaic)
        for width, height in LARGE_SIZES:
            size = f"{width}×{height}"
            run(sys.executable, "-c", MOSAIC, mosaic, width, height, *self.photos)
            self.case(f"`fast`, {size}", "compress", mosaic, *FAST, *QUALITY)
            self.case(f"`decompress`, {size}", "decompress", compressed)
            self.case(f"`--size 256`, {size}", "decompress", compressed, "--size", 256)
            compressed.unlink()

    def slow(self) -> None:
        """Time one photo at the greatest effort."""
        self.case("`max`, one photo", "compress", self.photos[0], "--effort", "max", *QUALITY)


def main(
    folder: Path,
    photos: Annotated[int, typer.Option(help="How many of the folder's first photos.")] = 6,
    only: Annotated[list[Group] | None, typer.Option(help="Some of the groups of cases.")] = None,
    prior: str = "photo",
    device: str = "cpu",
) -> None:
    """Print a table of the time and the memory that each case takes."""
    compileall.compile_dir(Path(bayesinr.__file__).parent, quiet=1)  # An install has bytecode too.
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(Path(temporary), find_images([folder])[:photos], prior, device)
        # These two runs fill the kernels' cache.
        bench.run_command("compress", bench.photos[0])
        bench.run_command("decompress", bench.compressed(bench.photos[0]))
        print("| case | seconds a photo | units | peak MB | bytes | PSNR |")
        print("|---|---|---|---|---|---|")
        for group in only or Group:
            getattr(bench, group)()


if __name__ == "__main__":
    typer.run(main)
