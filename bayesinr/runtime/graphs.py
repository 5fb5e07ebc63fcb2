"""CUDA graphs: recording a function's kernels once, and then launching them all in one call.

The host takes ten times as long to launch a small kernel as a GPU takes to run it, and a step of
`photo` has tens of thousands of them.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

R = TypeVar("R")
_MOST_GRAPHS = 8  # For one function. Each holds a copy of its arguments on the device.
_recording_lock = threading.Lock()  # A process can record only one graph at a time.


class _Recording(NamedTuple):
    """One call's graph, with the tensors at whose addresses it was recorded."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]  # The graph reads these,
    result: Any  # and writes the tensors in this.


class Graphed(Generic[R]):
    """A function that a CUDA GPU replays from a graph once it has seen the arguments' shapes.

    The arguments and the result are tensors, in any nest of tuples and lists, and plain values
    that do not vary much. The function must not wait for the device, draw random numbers or change
    its arguments. Any other tensor that it reads may be changed only in place. On other devices
    the function is simply called.
    """

    def __init__(self, function: Callable[..., R]) -> None:
        """Wrap the function. Nothing is recorded before its second call with some shapes."""
        self.function = function
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, *arguments: Any) -> R:
        """Return the function's result, from a graph if there is one for these arguments."""
        leaves, _ = tree_flatten(arguments)
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        if not tensors[0].is_cuda:
            return self.function(*arguments)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        if key not in self._recordings:
            # The first call also loads kernels and fills caches, which a recording must not do.
            if key not in self._seen or len(self._recordings) == _MOST_GRAPHS:
                self._seen.add(key)
                return self.function(*arguments)
            self._recordings[key] = self._record(arguments)
        graph, inputs, result = self._recordings[key]
        torch._foreach_copy_(inputs, tensors)
        graph.replay()
        copy: R = tree_map_only(Tensor, Tensor.clone, result)
        return copy

    def _record(self, arguments: tuple[Any, ...]) -> _Recording:
        """Return a graph of one call. All share their working memory, as they never overlap."""
        arguments = tree_map_only(Tensor, Tensor.clone, arguments)
        inputs = [x for x in tree_flatten(arguments)[0] if isinstance(x, Tensor)]
        pool = next((x.graph.pool() for x in self._recordings.values()), None)
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream(inputs[0].device)
        # Other threads may go on using the GPU meanwhile.
        recording = torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local")
        with _recording_lock, recording:
            result = self.function(*arguments)
        return _Recording(graph, inputs, result)
