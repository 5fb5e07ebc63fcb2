"""The error of a batch of SIRENs and its gradient by their weights, by whichever code is fastest.

Each SIREN is called a *tile*. The CPU runs the kernel in `kernel.py`, and any other device runs the
torch operations in `backpropagation.py`. Both compute the same.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from bayesinr.inr.fitting.backpropagation import error_gradient_in_torch
from bayesinr.inr.fitting.kernel import error_gradient_in_kernel
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.shape import SirenShape
from bayesinr.runtime.devices import is_torch_forced
from bayesinr.runtime.threads import Threads

_TILES_FOR_A_THREAD = 16  # A thread of the kernel takes a multiple of this many tiles.
# A GPU pays from this many products of a point and a weight in one step. With fewer, the CPU's
# kernel takes no longer than launching a step on an H100 and starting CUDA do.
_LEAST_GPU_PRODUCTS = 2**23
# A thread pays from this many. Torch's threads spin while they wait for each other, so on a busy
# machine a second thread makes small steps tens of times slower.
_PRODUCTS_FOR_A_THREAD = 2**24


def is_faster_on_gpu(shape: SirenShape, points: float) -> bool:
    """Return whether a GPU speeds up a fit whose steps take this many points, of all tiles."""
    return points * shape.size >= _LEAST_GPU_PRODUCTS


@contextmanager
def threads_for(shape: SirenShape, points: float) -> Iterator[None]:
    """Keep torch to the threads that steps of so many points can use, until the block ends."""
    count = max(int(points * shape.size // _PRODUCTS_FOR_A_THREAD), 1)
    with ExitStack() as stack:
        if count < torch.get_num_threads():
            stack.enter_context(threadpool_limits(count, "openmp"))  # For this thread alone.
            # Once a caller has given torch a count, MKL keeps to that, and not to OpenMP's.
            mkl_count = _mkl_thread_count()
            if mkl_count > count:
                stack.callback(torch.set_num_threads, mkl_count)
                torch.set_num_threads(count)
        yield


def _mkl_thread_count() -> int:
    """Return the threads that torch's matrix products take, or 0 if it was built without MKL."""
    match = re.search(r"mkl_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())
    return int(match[1]) if match else 0


def uses_kernel(points: Points) -> bool:
    """Return whether a fit to these points should take its gradient from the CPU's kernel."""
    return points.targets.is_cpu and not is_torch_forced()


def error_and_gradient(
    shape: SirenShape, weights: Tensor, points: Points, index: Tensor, *, by_kernel: bool
) -> tuple[Tensor, Tensor]:
    """Return each tile's error at the points in `index`, and that error's gradient by `weights`.

    The errors are (tiles,). `weights` and the gradient are (tiles, weights).
    """
    if not by_kernel:
        has_every_point = len(index) == points.targets.shape[1]  # Their order changes no sum.
        chosen = points if has_every_point else points.at(index)
        return error_gradient_in_torch(shape, weights, chosen)
    error = torch.empty_like(weights[:, 0])
    gradient = torch.empty_like(weights)

    def fill(tiles: slice) -> None:
        """Fill in these tiles' part of the results."""
        arrays = [part.numpy() for part in points.of_tiles(tiles)]
        error.numpy()[tiles], gradient.numpy()[tiles] = error_gradient_in_kernel(
            shape, weights[tiles].numpy(), arrays, index.numpy()
        )

    with Threads(torch.get_num_threads()) as threads:
        threads.share(fill, len(weights), _TILES_FOR_A_THREAD)
    return error, gradient
