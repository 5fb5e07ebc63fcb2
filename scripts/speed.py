"""Times whole processes on a folder of photos: python scripts/speed.py FOLDER.

It prints each case's time a photo, in seconds and in AVIF encodes, its peak memory and its size.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Annotated

import typer

from bayesinr.images.finding import find_images

UNIT_QUALITY = 44
PROGRAM = (sys.executable, "-m", "bayesinr")
# Another codec in a process of its own. It prints the best of three times, and the file's figures.
OTHER = """
import json, sys, time, pathlib, timeit
from bayesinr.evaluation.others import others
from bayesinr.images.reading import read_picture
codec = next(codec for codec in others() if codec.name == sys.argv[1])
for name in sys.argv[3:]:
    picture, setting = read_picture(pathlib.Path(name)), float(sys.argv[2])
    seconds = min(timeit.repeat(lambda: codec.write(picture, setting), number=1, repeat=3))
    data = codec.write(picture, setting)
    psnr = picture.psnr(codec.read(data, picture))
    print(json.dumps({"seconds": seconds, "bytes": len(data), "psnr": psnr}))
"""
OTHER_SETTINGS = {"AVIF": UNIT_QUALITY, "WebP": 60, "JPEG 2000": 36, "JPEG XL": 60}


def run(*command: object) -> tuple[float, float, str]:
    """Seconds, peak megabytes and standard output."""
    began = time.perf_counter()
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - began, megabytes, output


def main(
    folder: Path,
    photos: Annotated[int, typer.Option(help="How many of the folder's first photos.")] = 6,
    slow: Annotated[bool, typer.Option(help="Also max and siren, on one photo.")] = True,
    device: str = "cpu",
) -> None:
    from bayesinr.evaluation.others import others

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        (work / "in").mkdir()
        paths = [Path(shutil.copy(x, work / "in")) for x in find_images([folder])[:photos]]
        unit = 0.0

        def show(case: str, seconds: float, megabytes: float, rows: list[dict[str, float]]) -> None:
            cells = [f"{seconds:.2f}", f"{seconds / unit:.1f}", f"{megabytes:.0f}", "", ""]
            if rows and "bytes" in rows[0]:
                cells[3:] = [
                    f"{mean(x['bytes'] for x in rows):.0f}",
                    f"{mean(x['psnr'] for x in rows):.2f}",
                ]
            print(f"| {case} | {' | '.join(cells)} |", flush=True)

        def ours(case: str, command: str, source: Path, *options: object) -> None:
            output = work / f"{command}ed" / ""
            flags = ("-o", f"{output}/", "--device", device, "--force", "--quiet", "--json")
            seconds, megabytes, text = run(*PROGRAM, command, source, *options, *flags)
            rows = [json.loads(line) for line in text.splitlines()]
            if case:
                show(case, seconds / len(rows), megabytes, rows)

        print("| case | seconds a photo | units | peak MB | bytes | PSNR |\n" + "|---" * 6 + "|")
        for name in (codec.name for codec in others() if codec.name in OTHER_SETTINGS):
            _, megabytes, text = run(
                sys.executable, "-c", OTHER, name, OTHER_SETTINGS[name], *paths
            )
            rows = [json.loads(line) for line in text.splitlines()]
            unit = unit or mean(row["seconds"] for row in rows)
            show(f"{name} encode", mean(row["seconds"] for row in rows), megabytes, rows)

        fast, quality, one = (
            ("--effort", "fast"),
            ("--quality", 50),
            work / "compressed" / f"{paths[0].stem}.bin",
        )
        ours("", "compress", paths[0], *fast)  # Warms the caches.
        for effort in ("fast", "default"):
            for target in (("--bytes", 24000), ("--psnr", 33.5), quality):
                case = f"`{effort}`, `{target[0]} {target[1]}`"
                ours(case, "compress", work / "in", "--effort", effort, *target)
        ours("`decompress`", "decompress", work / "compressed")
        ours("`fast`, one file", "compress", paths[0], *fast, *quality)
        ours("`decompress`, one file", "decompress", one)
        show("`--help`", *min(run(*PROGRAM, "--help")[:2] for _ in range(3)), [])
        show("`info`", *min(run(*PROGRAM, "info", one)[:2] for _ in range(3)), [])
        if slow:
            ours("`max`, one file", "compress", paths[0], "--effort", "max", *quality)
            for effort in ("fast", "default", "max")[: 3 if device == "cuda" else 1]:
                options = ("--prior", "siren", "--effort", effort, "--bytes", 24000)
                ours(f"`siren` `{effort}`, one file", "compress", paths[0], *options)
            ours("`siren` `decompress`, one file", "decompress", one)


if __name__ == "__main__":
    typer.run(main)
