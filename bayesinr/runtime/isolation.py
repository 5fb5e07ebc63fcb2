"""Running image libraries in a child process, so that a crash in one costs only its file."""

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
_SERVE = (
    "import sys; sys.path[:] = sys.argv[1:]; from bayesinr.runtime.isolation import serve; serve()"
)


class Runner(Protocol):
    def __call__(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R: ...


def directly(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    return function(*args, **kwargs)


class Isolated:
    """A `Runner` with a child for each thread that calls it. Children start when first needed.

    The pipes carry pickles between our own two processes. No file's bytes are ever unpickled.
    `multiprocessing` is no use to a library: it would run the caller's script again.
    """

    def __init__(self, setup: Callable[[], None]) -> None:
        """Each child calls `setup` first."""
        self._setup, self._idle = setup, SimpleQueue[subprocess.Popen]()

    def __call__(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            child = self._idle.get_nowait()
        except Empty:
            command = [sys.executable, "-c", _SERVE, *sys.path]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert child.stdin and child.stdout
        try:
            pickle.dump((self._setup, function, args, kwargs), child.stdin, protocol=5)
            child.stdin.flush()
            outcome: R | BayesinrError = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise ImageError(f"its reader crashed, with status {_ended(child)}") from error
        except BaseException:
            _ended(child)
            raise
        self._idle.put(child)
        return or_raise(outcome)

    def close(self) -> None:
        while not self._idle.empty():
            _ended(self._idle.get())


def _ended(child: subprocess.Popen) -> int:
    child.kill()
    with suppress(OSError), child:
        pass
    return child.wait()


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the replies.
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), replies, protocol=5)
            replies.flush()


def _answer(setup: Callable[[], None], function: Callable, args: tuple, kwargs: dict) -> Any:
    setup()
    return attempt(explaining_shortage()(lambda: function(*args, **kwargs)))
