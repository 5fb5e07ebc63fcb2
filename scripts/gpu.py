"""Runs the CUDA tests and times the GPU path: python scripts/gpu.py PHOTO.

Each case has a share of ten minutes. One that would pass its share is stopped, and its time is
then estimated from how far it came, and marked so.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import typer
from PIL import Image

import bayesinr


class OutOfTime(Exception):
    pass


def timed(image: Image.Image, prior: bayesinr.Prior, limit: float, bpp: float, device: str) -> str:
    began = time.perf_counter()

    def watch(done: float) -> None:
        if (spent := time.perf_counter() - began) > limit and done > 0:
            raise OutOfTime(f"about {spent / done:.0f} s, estimated from the first {done:.0%}")

    try:
        data = bayesinr.compress(image, prior=prior, bpp=bpp, device=device, progress=watch)
    except OutOfTime as stopped:
        return str(stopped)
    return f"{time.perf_counter() - began:.1f} s, {len(data)} bytes"


def main(photo: Path, device: str = "cuda", share: float = 1.0) -> None:
    """`--device cpu --share 0.05` tries the script itself without a GPU."""
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA GPU")
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", "torch", torch.__version__)
    tests = Path(__file__).parents[1] / "tests" / "test_cuda.py"
    status = subprocess.run([sys.executable, "-m", "pytest", "-q", tests], check=False).returncode
    image = Image.open(photo)
    bayesinr.compress(image.crop((0, 0, 160, 160)), device=device)  # Warms the kernels.
    for name, limit, goal in (("photo", 30, 2), ("siren", 90, 10)):
        result = timed(image, bayesinr.load_prior(name), limit * share, 0.6, device)
        print(f"{name}: {result} (the goal on an H100 is {goal} s)", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        output, small = Path(folder, "paper.safetensors"), image.reduce(4)
        paper = bayesinr.fit_prior(
            [small], output, config="paper", minutes=share / 3, device=device
        )
    print(f"paper: {timed(image, paper, 240 * share, 0.07, device)} (the goal on an H100 is 180 s)")
    raise typer.Exit(status)


if __name__ == "__main__":
    typer.run(main)
