"""Compress a tree of small pictures, and kill the run twice: python scripts/tree.py PHOTO [COUNT].

It shows that a run which is started again goes on from where it was, in bounded memory, and that
the archive then verifies. The pictures are crops of the photo.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer
from PIL import Image

PROGRAM = (sys.executable, "-m", "bayesinr")
CROP_SIDE = 48


def write_crops(photo: Path, count: int, folder: Path) -> None:
    """Write this many different crops of the photo, spread over two levels of subfolders."""
    with Image.open(photo) as image:
        for number in range(count):
            path = folder / f"{number % 7}/{number % 13}/{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            left = 9 * number % 431
            top = number // 5
            image.crop((left, top, left + CROP_SIDE, top + CROP_SIDE)).save(path)


def compress_tree(source: Path, output: Path, kill_after: float | None) -> None:
    """Compress the tree, and print the run's status, its files and its peak memory.

    With `kill_after`, the run is killed once the output has that many compressed files.
    """
    command = [*PROGRAM, "compress", "-r", source, "-o", output, "--effort", "fast", "--quiet"]
    child = subprocess.Popen(command)
    if kill_after is not None:
        while len(list(output.rglob("*.bin"))) < kill_after:
            time.sleep(0.5)
        child.kill()
    _, status, usage = os.wait4(child.pid, 0)
    files = [path for path in output.rglob("*") if path.is_file() and "catalogue" not in path.name]
    print(f"status {status}: {len(files)} files, peak {usage.ru_maxrss / 1024:.0f} MB")


def main(photo: Path, count: int = 2000) -> None:
    """Compress the tree in three runs, of which the first two are killed, and verify it."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in")
        output = Path(folder, "out")
        write_crops(photo, count, source)
        for kill_after in (0.1 * count, 0.4 * count, None):
            compress_tree(source, output, kill_after)
        subprocess.run(
            [*PROGRAM, "verify", "-r", output, "--against", source, "--allow=lossy", "--quiet"],
            check=True,
        )
        print("verified")


if __name__ == "__main__":
    typer.run(main)
