"""The `photo` decoder's rate beside its kernels' best, on one thread: kernel_rate.py PHOTO."""

import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer

import bayesinr
from bayesinr.kernels.lanes import aligned_zeros
from bayesinr.kernels.network import Dense, Network, in_order
from bayesinr.pipeline.decode import decode

MACS_A_PIXEL = 30_500  # Of `photo1`'s layers, with no padding or overlap.
SITES, CHANNELS, HIDDEN = 8192, 48, 96


def show(name: str, macs: int, work: Callable[[], object]) -> None:
    print(f"{name}: {macs / min(timeit.repeat(work, number=1, repeat=20)) / 1e9:.0f} billion MAC/s")


def block(dtype: type) -> Callable[[], object]:
    rng, state = np.random.default_rng(0), aligned_zeros((2, SITES + 4, CHANNELS), dtype)
    state[:] = rng.integers(-99, 99, state.shape)
    shapes = (HIDDEN, CHANNELS), (CHANNELS, HIDDEN)
    layers = [Dense(rng.integers(-9, 9, shape), scale=1 / 64) for shape in shapes]
    network, near = Network(np.full((CHANNELS, 5), 0.25), layers, dtype), np.arange(5)
    return lambda: network(state[0], in_order(SITES), near=near, add_to=state[0], into=state[1])


def main(photo: Path) -> None:
    for dtype in (np.int16, np.float32):
        show(f"one block in {dtype.__name__}", 2 * SITES * CHANNELS * HIDDEN, block(dtype))
    data = bayesinr.compress(photo, quality=50, effort="fast", prior="photo1")
    show("the whole decoder", MACS_A_PIXEL * decode(data).area, lambda: decode(data, threads=1))


if __name__ == "__main__":
    typer.run(main)
