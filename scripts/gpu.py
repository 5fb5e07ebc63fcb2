"""Runs the CUDA tests and times the GPU path: python scripts/gpu.py KODAK.

Each case has a share of ten minutes. One that would pass its share is stopped, and its time is
then estimated from how far it came, and marked so.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.codecs.photo.train import PhotoTrainer
from bayesinr.errors import or_raise
from bayesinr.runtime.devices import Machine
from bayesinr.settings import MAX_PIXELS
from bayesinr.training.pool import ForgivingReader, Pool
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup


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


def training_rate(paths: list[Path], machine: Machine, seconds: float) -> float:
    """Pixels a second, in steps of `photo`'s fit.

    The first step, which warms up, is not counted.
    """
    prior, pixels = bayesinr.load_prior("photo"), []
    pool = Pool([*paths], ForgivingReader(MAX_PIXELS, print), np.random.default_rng(0))
    with machine.torch() as device:
        setup = Setup(
            prior.config,
            prior,
            False,
            pool,
            [],
            Ranks(device),
            machine.threads,
            machine.uses_torch(),
        )
        trainer = PhotoTrainer(setup)
        trainer.step(0)
        trainer.tensors()  # It waits for the device.

        def counted(examples: list[Example], done: float, learn=trainer.learn) -> None:
            pixels.extend(x.planes[..., 0].size for x in examples)
            learn(examples, done)

        trainer.learn, began = counted, time.perf_counter()
        while time.perf_counter() - began < seconds:
            trainer.step(0)
        trainer.tensors()
    return sum(pixels) / (time.perf_counter() - began)


def main(folder: Path, device: str = "cuda", share: float = 1.0) -> None:
    """`BAYESINR_ENGINE=torch` with `--device cpu --share 0.05` tries the script without a GPU."""
    machine, paths = Machine(device), find_images([folder])
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    print(name, "with torch", torch.__version__, flush=True)
    tests = Path(__file__).parents[1] / "tests" / "test_cuda.py"
    status = subprocess.run([sys.executable, "-m", "pytest", "-q", tests], check=False).returncode

    image, batch = Image.open(paths[0]), paths[: max(round(24 * share), 1)]
    bayesinr.compress(image.crop((0, 0, 160, 160)), device=device)  # Warms the kernels.
    began = time.perf_counter()
    files = [
        *map(
            or_raise, bayesinr.compress_many(batch, quality=50, strip_metadata=True, device=device)
        )
    ]
    each = (time.perf_counter() - began) / len(files)
    print(f"photo, in a batch of {len(files)}: {each:.2f} s each (the goal on an H100 is 0.5 s)")

    ours = training_rate(paths, machine, 40 * share)
    cores = training_rate(paths, replace(machine.on_cpu(), threads=2), 20 * share)
    print(f"training: {ours:,.0f} pixels a second, {ours / cores:.1f} times two cores (goal: 50)")

    for prior, limit in (("photo", 20), ("bayes", 20), ("siren", 60)):
        result = timed(image, bayesinr.load_prior(prior), limit * share, 0.6, device)
        print(f"{prior}, alone: {result}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        output, small = Path(temporary, "paper.safetensors"), image.reduce(4)
        paper = bayesinr.fit_prior(
            [small], output, config="paper", minutes=share / 3, device=device
        )
    print(f"paper, alone: {timed(image, paper, 120 * share, 0.07, device)}")
    raise typer.Exit(status)


if __name__ == "__main__":
    typer.run(main)
