"""Running image libraries in a child process, so that a crash in one costs only its file.

A *runner* calls a function and returns its result: `directly` in this process, and `Isolated` in a
child. The pipes carry pickles between our own two processes, and no file's bytes are ever
unpickled. `multiprocessing` is of no use to a library, as it would run the caller's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, Protocol, TypeVar

from bayesinr.errors import BayesinrError, ImageError, attempt, explaining_shortage, or_raise

P = ParamSpec("P")
R = TypeVar("R")
# Its arguments are the parent's `sys.path`, so that the child imports the same code.
_CHILD_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from bayesinr.runtime.isolation import serve; serve()"
)
_STDOUT = 1
_STDERR = 2


class Runner(Protocol):
    """A way to call a function."""

    def __call__(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Return `function(*args, **kwargs)`."""


def directly(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call the function in this process, and return its result."""
    return function(*args, **kwargs)


class Isolated:
    """A runner that has a child process for each thread that is calling it at one time."""

    def __init__(self, setup: Callable[[], None]) -> None:
        """Start no child until one is needed. A child calls `setup` before each function."""
        self._setup = setup
        self._idle_children: SimpleQueue[subprocess.Popen] = SimpleQueue()

    def __call__(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function in a child, and return its result or raise its `BayesinrError`.

        If the child dies, this raises an `ImageError`, and the next call gets another child.
        """
        child = self._take_child()
        assert child.stdin and child.stdout
        try:
            pickle.dump((self._setup, function, args, kwargs), child.stdin, protocol=5)
            child.stdin.flush()
            outcome: R | BayesinrError = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            status = _end(child)
            raise ImageError(f"its reader crashed, with status {status}") from error
        except BaseException:
            _end(child)
            raise
        self._idle_children.put(child)
        return or_raise(outcome)

    def close(self) -> None:
        """End the children that are idle."""
        while not self._idle_children.empty():
            _end(self._idle_children.get())

    def _take_child(self) -> subprocess.Popen:
        """Return an idle child, or else start a new one."""
        try:
            return self._idle_children.get_nowait()
        except Empty:
            command = [sys.executable, "-c", _CHILD_PROGRAM, *sys.path]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _end(child: subprocess.Popen) -> int:
    """Kill a child if it still runs, close its pipes, and return its exit status."""
    child.kill()
    with suppress(OSError), child:
        pass  # Leaving the block closes the pipes, which may be broken.
    return child.wait()


def serve() -> None:
    """Be the child: read calls from standard input and write their outcomes, until it closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    replies = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(_STDERR, _STDOUT)  # What a library prints must not get among the replies.
    with suppress(EOFError, BrokenPipeError):
        while True:
            # No variable holds a call or its outcome, so that an idle child holds no picture.
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), replies, protocol=5)
            replies.flush()


def _answer(setup: Callable[[], None], function: Callable, args: tuple, kwargs: dict) -> Any:
    """Call `setup` and then the function, and return its result or its `BayesinrError`."""

    def call() -> Any:
        """Return the function's result, and explain a shortage of memory or of a package."""
        with explaining_shortage():
            return function(*args, **kwargs)

    setup()
    return attempt(call)
