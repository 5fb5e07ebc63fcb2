"""Time whole processes on a folder of photos: python scripts/speed.py FOLDER.

It prints each case's time a photo, its peak memory, and its files' mean size and PSNR. The time is
in seconds and in *units*. A unit is the time of one AVIF encode of such a photo on one thread, so
figures in units can be compared between machines.

`--only camera` times one picture of 12 megapixels, whose unit is an AVIF encode of that picture.
It takes the folder's first photo if that is so large. Otherwise it makes a mosaic, for which the
folder should hold crops of cameras' own JPEGs: scaled photos are sharper and less noisy.
"""

import compileall
import json
import math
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
from PIL import Image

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
# The second fills a picture of a given size with the photos, one in each cell of a given size.
MOSAIC = """
import itertools, sys
from PIL import Image
output = sys.argv[1]
names = sys.argv[6:]
width, height, cell_width, cell_height = map(int, sys.argv[2:6])
whole = Image.new("RGB", (width, height))
corners = itertools.product(range(0, whole.width, cell_width), range(0, whole.height, cell_height))
for corner, name in zip(corners, itertools.cycle(names)):
    whole.paste(Image.open(name), corner)
whole.save(output, compress_level=1, quality=95)
"""
CAMERA_SIZE = (4000, 3000)
CAMERA_CROPS = 16  # A camera's mosaic is made of about this many photos, from all over the folder.
LARGE_SIZES = ((2000, 1500), (4000, 3000), (65535, 64), (8000, 6000))
LARGE_CELL = (512, 512)
FAST = ("--effort", "fast")
QUALITY = ("--quality", 50)


class Group(StrEnum):
    """The groups of cases. `Bench` has a method of each name."""

    BATCH = "batch"
    TARGETS = "targets"
    CAMERA = "camera"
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


def size_of(photo: Path) -> tuple[int, int]:
    """Return a photo's width and height, from its header."""
    with Image.open(photo) as image:
        return image.size


class Files(NamedTuple):
    """The means over the files that a case wrote. Both are NaN if it wrote no compressed files."""

    bytes: float
    psnr: float


class Bench:
    """Copies of some photos in a temporary folder, and the cases that are timed on them."""

    def __init__(
        self,
        work: Path,
        photos: list[Path],
        prior: str,
        device: str,
        folder_photos: list[Path] | None = None,
    ) -> None:
        """Copy the photos into the empty folder `work`, where all output will go too.

        `folder_photos` are those that the `camera` group may choose from.
        """
        self.work = work
        self.folder_photos = folder_photos or photos
        self.prior = prior
        self.device = device
        self.photo_folder = work / "in"
        self.photo_folder.mkdir()
        self.photos = [Path(shutil.copy(photo, self.photo_folder)) for photo in photos]

    def unit(self, photos: list[Path] | None = None) -> float:
        """Measure and return the seconds of one unit, by default for the bench's own photos."""
        lines = run(sys.executable, "-c", UNIT, *(photos or self.photos)).lines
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
        self,
        name: str,
        command: str,
        source: Path,
        *options: object,
        times: int = 1,
        unit: float | None = None,
        environment: dict[str, str] | None = None,
    ) -> Files:
        """Run a command this many times, and print a row with the median of its times a photo.

        The machine's speed drifts, so the unit is measured afresh unless one is passed.
        """
        unit = unit or self.unit()
        runs = [
            self.run_command(command, source, *options, **environment or {}) for _ in range(times)
        ]
        reports = [json.loads(line) for line in runs[0].lines]
        seconds = median(ran.seconds for ran in runs) / len(reports)
        cells = [name, f"{seconds:.2f}", f"{seconds / unit:.2f}", f"{runs[0].megabytes:.0f}"]
        files = Files(
            *(mean(report.get(key, math.nan) for report in reports) for key in Files._fields)
        )
        for figure, digits in zip(files, (0, 2), strict=True):
            cells.append("" if math.isnan(figure) else f"{figure:.{digits}f}")
        print(f"| {' | '.join(cells)} |", flush=True)
        return files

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

    def camera(self) -> None:
        """Time a camera's photo of 12 megapixels, and compare its size with that at `fast`."""
        photo = self._camera_photo()
        unit = self.unit([photo])
        finer = self.case(
            "Camera, `fast --quality 63`", "compress", photo, *FAST, "--quality", 63, unit=unit
        )
        fast = self.case("Camera, `fast`", "compress", photo, *FAST, unit=unit)
        default = self.case("Camera, no option", "compress", photo, unit=unit)
        self.case("Camera, `decompress`", "decompress", self.compressed(photo), times=3, unit=unit)
        share_of_gap = (default.psnr - fast.psnr) / (finer.psnr - fast.psnr)
        fast_bytes = fast.bytes * (finer.bytes / fast.bytes) ** share_of_gap
        change = default.bytes / fast_bytes - 1
        print(f"| Camera, no option, against `fast` at equal PSNR | | | | {change:+.1%} | |")
        print(f"| Camera, the unit | {unit:.2f} | 1 | | | |")

    def _camera_photo(self) -> Path:
        """Return the first photo if it is as large as a camera's, or else a JPEG of a mosaic."""
        sizes = {photo: size_of(photo) for photo in self.folder_photos}
        first = self.folder_photos[0]
        if math.prod(sizes[first]) >= math.prod(CAMERA_SIZE):
            return first
        alike = [photo for photo, size in sizes.items() if size == sizes[first]]
        crops = alike[:: max(len(alike) // CAMERA_CROPS, 1)]
        mosaic = self.work / "camera.jpg"
        run(sys.executable, "-c", MOSAIC, mosaic, *CAMERA_SIZE, *sizes[first], *crops)
        return mosaic

    def single(self) -> None:
        """Time one photo a process, and then a first run, which has to compile its kernels."""
        photo = self.photos[0]
        self.case("`fast`, one photo", "compress", photo, *FAST, *QUALITY, times=3)
        self.case("`decompress`, one photo", "decompress", self.compressed(photo), times=3)
        empty_cache = {"NUMBA_CACHE_DIR": str(self.work / "cache")}
        self.case(
            "`fast`, the first run", "compress", photo, *FAST, *QUALITY, environment=empty_cache
        )

    def large(self) -> None:
        """Time mosaics of the photos, of up to 48 megapixels."""
        mosaic = self.work / "mosaic.png"
        compressed = self.compressed(mosaic)
        for width, height in LARGE_SIZES:
            size = f"{width}×{height}"
            run(sys.executable, "-c", MOSAIC, mosaic, width, height, *LARGE_CELL, *self.photos)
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
        all_photos = find_images([folder])
        bench = Bench(Path(temporary), all_photos[:photos], prior, device, all_photos)
        # These two runs fill the kernels' cache.
        bench.run_command("compress", bench.photos[0])
        bench.run_command("decompress", bench.compressed(bench.photos[0]))
        print("| case | seconds a photo | units | peak MB | bytes | PSNR |")
        print("|---|---|---|---|---|---|")
        for group in only or Group:
            getattr(bench, group)()


if __name__ == "__main__":
    typer.run(main)
