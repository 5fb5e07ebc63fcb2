"""Measures what a GPU does for each codec: python scripts/gpu.py COMMAND FOLDER.

Run a command once with `--device cuda` and once with `--device cpu` to compare the two. With no
GPU, `BAYESINR_ENGINE=torch` and `--device cpu` run a GPU's code, which is enough for `counts`.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.codecs.bayes.train import BayesTrainer
from bayesinr.codecs.exact.train import ExactTrainer
from bayesinr.codecs.photo.train import PhotoTrainer
from bayesinr.codecs.siren.train import SirenTrainer
from bayesinr.errors import or_raise
from bayesinr.limits import MAX_PIXELS
from bayesinr.runtime.devices import Machine
from bayesinr.training.pool import ForgivingReader, Pool
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup, Trainer

TRAINERS = {
    "photo": PhotoTrainer,
    "bayes": BayesTrainer,
    "siren": SirenTrainer,
    "exact": ExactTrainer,
}
TARGETS = {"photo": {"quality": 50}, "bayes": {"quality": 50}, "siren": {"bpp": 0.6}}
HELD_IMAGES = 4
WARMING_SIDE = 128  # The smallest picture for which every stage runs.

app = typer.Typer(help=__doc__)


class OperationCount(TorchDispatchMode):
    """Counts the operations that torch dispatches, apart from views. A graph's replay has none."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if not operation.is_view:
            self.count += 1
        return operation(*arguments, **(options or {}))


def operations_of(work: Callable[..., object], *arguments, **options) -> int:
    with OperationCount() as counter:
        work(*arguments, **options)
    return counter.count


def print_machine(device: str) -> None:
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    print(f"{name}, {Machine(device).threads} cores, torch {torch.__version__}")


def trainer_of(kind: str, folder: Path, machine: Machine, *, tuning: bool) -> Trainer:
    """Return a fit that starts from the shipped prior, with the folder's last images held aside."""
    prior = bayesinr.load_prior(kind)
    paths = find_images([folder])
    read = ForgivingReader(MAX_PIXELS, print, as_clips=kind == "exact")
    held = [read(path)[0] for path in paths[-HELD_IMAGES:]]
    pool = Pool([*paths[:-HELD_IMAGES]], read, np.random.default_rng(0))
    ranks = Ranks(machine.torch_device())
    threads = machine.threads
    setup = Setup(prior.config, prior, tuning, pool, held, ranks, threads, machine.uses_torch())
    return TRAINERS[kind](setup)


def posterior_step_operations(device: str) -> float:
    """Return the mean count of a step of `fit_posterior`, with its steering of beta."""
    prior = bayesinr.SirenPrior(32, 16, 3, 4)
    signal = torch.linspace(-1, 1, 64)[:, None], torch.linspace(0, 1, 192).view(64, 3)
    fit = partial(bayesinr.fit_posterior, prior, *signal, kl_bits=200, device=device)
    fit(steps=1)  # The first call also checks the model.
    return (operations_of(fit, steps=120) - operations_of(fit, steps=20)) / 100


@app.command()
def counts(folder: Path, device: str = "cuda") -> None:
    """Print torch's operations in compressing the first image, and in a step of each fit."""
    machine = Machine(device)
    image = Image.open(find_images([folder])[0])
    for kind, target in TARGETS.items():
        # A step of `siren` takes all tiles at once on a GPU, as it does these few on a CPU.
        picture = image.crop((0, 0, 64, 64)) if kind == "siren" else image
        count = operations_of(bayesinr.compress, picture, prior=kind, device=device, **target)
        print(f"compress, {kind}: {count:,}")
    print(f"a step of a SIREN's posterior: {posterior_step_operations(device):.0f}")
    with machine.torch():
        for kind in TRAINERS:
            trainer = trainer_of(kind, folder, machine, tuning=False)
            for _ in range(2):  # A GPU records the second step.
                trainer.step(0)
            print(f"a step of the fit, {kind}: {operations_of(trainer.step, 0):,}")


@app.command()
def compress(
    folder: Path, device: str = "cuda", priors: str = "photo,bayes,siren", effort: str = "default"
) -> None:
    """Time the first image with each prior, once a small crop has started the device."""
    print_machine(device)
    image = Image.open(find_images([folder])[0])
    for kind in priors.split(","):
        options = {"prior": kind, "device": device, **TARGETS[kind]}
        bayesinr.compress(image.crop((0, 0, WARMING_SIDE, WARMING_SIDE)), **options)
        began = time.perf_counter()
        data = bayesinr.compress(image, effort=effort, **options)
        seconds = time.perf_counter() - began
        errors = np.asarray(bayesinr.decompress(data), float) - np.asarray(image)
        psnr = 10 * np.log10(255**2 / np.mean(errors**2))
        print(f"{kind}, {effort}: {seconds:.1f} s, {len(data):,} bytes, {psnr:.2f} dB")


@app.command()
def batch(folder: Path, device: str = "cuda") -> None:
    """Time the whole folder with `photo`, from the start of the device."""
    paths = find_images([folder])
    began = time.perf_counter()
    results = bayesinr.compress_many(paths, strip_metadata=True, device=device, **TARGETS["photo"])
    size = sum(len(or_raise(result)) for result in results)
    seconds = (time.perf_counter() - began) / len(paths)
    print_machine(device)
    print(f"photo, {len(paths)} images: {seconds:.2f} s each, {size:,} bytes in all")


@app.command()
def tune(
    folder: Path, device: str = "cuda", priors: str = "photo,bayes,siren,exact", seconds: float = 20
) -> None:
    """Tune each shipped prior to the folder, and print its steps and what it gained."""
    print_machine(device)
    machine = Machine(device)
    for kind in priors.split(","):
        with machine.torch():
            trainer = trainer_of(kind, folder, machine, tuning=True)
            before = trainer.held_cost()
            began = time.perf_counter()
            steps, done = 0, 0.0
            while done < 1:
                trainer.step(done)
                steps += 1
                done = (time.perf_counter() - began) / seconds
            after = trainer.held_cost()
        change = f", held-aside cost {after / before - 1:+.2%}" if before else ""
        print(f"{kind}: {steps} steps in {done * seconds:.1f} s{change}")


@app.command()
def train(folder: Path, device: str = "cuda", seconds: float = 15) -> None:
    """Print the pixels a second of `photo`'s general fit, after it has warmed up for as long."""
    print_machine(device)
    machine = Machine(device)
    pixels = 0
    with machine.torch():
        trainer = trainer_of("photo", folder, machine, tuning=False)
        learn = trainer.learn

        def counted(examples: list, done: float) -> None:
            nonlocal pixels
            pixels += sum(example.area for example in examples)
            learn(examples, done)

        trainer.learn = counted
        for stage in ("warming up", "then"):
            pixels = 0
            began = time.perf_counter()
            while time.perf_counter() - began < seconds:
                trainer.step(0)
            trainer.tensors()  # It waits for the device.
            print(f"{stage}: {pixels / (time.perf_counter() - began):,.0f} pixels a second")


if __name__ == "__main__":
    app()
