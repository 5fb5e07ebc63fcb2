"""Compresses a tree of small pictures, killing it twice: python scripts/tree.py PHOTO [COUNT]."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer
from PIL import Image

PROGRAM = (sys.executable, "-m", "bayesinr")


def main(photo: Path, count: int = 2000) -> None:
    with tempfile.TemporaryDirectory() as folder, Image.open(photo) as image:
        source, output = Path(folder, "in"), Path(folder, "out")
        for n in range(count):
            path, left, top = source / f"{n % 7}/{n % 13}/{n}.png", 9 * n % 431, n // 5
            path.parent.mkdir(parents=True, exist_ok=True)
            image.crop((left, top, left + 48, top + 48)).save(path)
        command = [*PROGRAM, "compress", "-r", source, "-o", output, "--effort", "fast", "--quiet"]
        for share in (0.1, 0.4, None):
            child = subprocess.Popen(command)
            while share and len([*output.rglob("*.bin")]) < share * count:
                time.sleep(0.5)
            if share:
                child.kill()
            _, status, usage = os.wait4(child.pid, 0)
            files = [x for x in output.rglob("*") if x.is_file() and "catalogue" not in x.name]
            print(f"status {status}: {len(files)} files, peak {usage.ru_maxrss / 1024:.0f} MB")
        subprocess.run(
            [*PROGRAM, "verify", "-r", output, "--against", source, "--allow=lossy", "--quiet"],
            check=True,
        )
        print("verified")


if __name__ == "__main__":
    typer.run(main)
