"""Times whole processes on a folder of photos: python scripts/speed.py FOLDER.

It prints each case's time a photo, in seconds and in AVIF encodes, its peak memory and its size.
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
# These run in processes of their own, since a child's peak memory starts from its parent's.
UNIT = """
import io, sys, timeit
from PIL import Image
settings = dict(speed=6, subsampling="4:4:4", advanced={"tune": "psnr"}, quality=44, max_threads=1)
for image in (Image.open(name).convert("RGB") for name in sys.argv[1:]):
    encode = lambda: image.save(io.BytesIO(), "AVIF", **settings)
    print(min(timeit.repeat(encode, number=1, repeat=3)))
"""
MOSAIC = """
import itertools, sys
from PIL import Image
output, width, height, *names = sys.argv[1:]
whole, photos = Image.new("RGB", (int(width), int(height))), itertools.cycle(map(Image.open, names))
for corner in itertools.product(range(0, whole.width, 512), range(0, whole.height, 512)):
    whole.paste(next(photos), corner)
whole.save(output, compress_level=1)
"""
LARGE = ((2000, 1500), (4000, 3000), (65535, 64), (8000, 6000))
FAST, QUALITY = ("--effort", "fast"), ("--quality", 50)


class Group(StrEnum):
    BATCH = "batch"
    TARGETS = "targets"
    SINGLE = "single"
    LARGE = "large"
    SLOW = "slow"


class Ran(NamedTuple):
    seconds: float
    megabytes: float
    lines: list[str]


def run(*command: object, **environment: str) -> Ran:
    began, arguments = time.perf_counter(), [*map(str, command)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | environment) as child:
        assert child.stdout
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Ran(time.perf_counter() - began, megabytes, output.splitlines())


class Bench:
    def __init__(self, work: Path, paths: list[Path], prior: str, device: str) -> None:
        self.work, self.paths, self.prior, self.device = work, paths, prior, device

    def unit(self) -> float:
        return mean(map(float, run(sys.executable, "-c", UNIT, *self.paths).lines))

    def ours(self, command: str, source: Path, *options: object, **environment: str) -> Ran:
        flags = "-o", f"{self.work / command}/", "--prior", self.prior
        flags += ("--device", self.device) * (command == "compress")
        flags += "--force", "--quiet", "--json"
        return run(*PROGRAM, command, source, *options, *flags, **environment)

    def packed(self, source: Path) -> Path:
        return self.work / "compress" / f"{source.stem}.bin"

    def case(
        self, name: str, command: str, source: Path, *options: object, times: int = 1, **env: str
    ) -> None:
        """The machine's speed drifts, so each case takes the unit afresh."""
        unit, runs = (
            self.unit(),
            [self.ours(command, source, *options, **env) for _ in range(times)],
        )
        rows = [*map(json.loads, runs[0].lines)]
        seconds, megabytes = median(x.seconds for x in runs) / len(rows), runs[0].megabytes
        cells = [name, f"{seconds:.2f}", f"{seconds / unit:.2f}", f"{megabytes:.0f}"]
        for key, digits in (("bytes", 0), ("psnr", 2)):
            cells.append(f"{mean(x[key] for x in rows):.{digits}f}" if key in rows[0] else "")
        print(f"| {' | '.join(cells)} |", flush=True)

    def batch(self) -> None:
        self.case("`fast`", "compress", self.work / "in", *FAST, *QUALITY, times=3)
        self.case("`default`", "compress", self.work / "in", *QUALITY)
        self.case("`decompress`", "decompress", self.work / "compress", times=3)

    def targets(self) -> None:
        for effort in ("fast", "default"):
            for target in (("--bytes", 24000), ("--psnr", 33.5)):
                name = f"`{effort}`, `{target[0]} {target[1]}`"
                self.case(name, "compress", self.work / "in", "--effort", effort, *target)

    def single(self) -> None:
        one, cache = self.paths[0], str(self.work / "cache")
        self.case("`fast`, one photo", "compress", one, *FAST, *QUALITY, times=3)
        self.case("`decompress`, one photo", "decompress", self.packed(one), times=3)
        self.case("`fast`, the first run", "compress", one, *FAST, *QUALITY, NUMBA_CACHE_DIR=cache)

    def large(self) -> None:
        for width, height in LARGE:
            path, size = self.work / "mosaic.png", f"{width}×{height}"
            run(sys.executable, "-c", MOSAIC, path, width, height, *self.paths)
            self.case(f"`fast`, {size}", "compress", path, *FAST, *QUALITY)
            self.case(f"`decompress`, {size}", "decompress", self.packed(path))
            self.case(f"`--size 256`, {size}", "decompress", self.packed(path), "--size", 256)
            self.packed(path).unlink()

    def slow(self) -> None:
        self.case("`max`, one photo", "compress", self.paths[0], "--effort", "max", *QUALITY)


def main(
    folder: Path,
    photos: Annotated[int, typer.Option(help="How many of the folder's first photos.")] = 6,
    only: Annotated[list[Group] | None, typer.Option(help="Some of the groups of cases.")] = None,
    prior: str = "photo",
    device: str = "cpu",
) -> None:
    compileall.compile_dir(Path(bayesinr.__file__).parent, quiet=1)  # As an install has it.
    with tempfile.TemporaryDirectory() as temporary:
        (work := Path(temporary, "in")).mkdir()
        paths = [Path(shutil.copy(x, work)) for x in find_images([folder])[:photos]]
        bench = Bench(work.parent, paths, prior, device)
        bench.ours("compress", paths[0])  # Fills the kernels' cache.
        bench.ours("decompress", bench.packed(paths[0]))
        print("| case | seconds a photo | units | peak MB | bytes | PSNR |\n" + "|---" * 6 + "|")
        for group in only or Group:
            getattr(bench, group)()


if __name__ == "__main__":
    typer.run(main)
