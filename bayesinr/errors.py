"""The errors that bad input raises, and helpers that pass them on.

Each message is one line: the cause, and then what to do. An *outcome* is either a result or the
error that took its place, so that a batch can go on past one bad file.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_NO_MEMORY = "out of memory; try a smaller image or a larger machine"
# Torch reports most shortages of memory as a plain `RuntimeError`, so these words tell them apart.
_HOST_IS_FULL = ("can't allocate memory", "not enough memory")  # On Unix, and on Windows.
_GPU_IS_FULL = ("OutOfMemoryError", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


class BayesinrError(Exception):
    """Every error that bad input or a shortage raises is of this class."""


class ImageError(BayesinrError):
    """An image is missing, damaged or of a kind that cannot be read."""


class FormatError(BayesinrError):
    """A compressed file is damaged, foreign, or from a newer release."""


class PriorError(BayesinrError):
    """A prior is missing, damaged or the wrong one."""


class ConfigError(BayesinrError, ValueError):
    """A setting or an argument has a wrong name or value."""


class UsageError(ConfigError):
    """A command's arguments do not go together."""


class TargetError(BayesinrError):
    """A size or a PSNR is out of reach."""


class LimitError(BayesinrError):
    """A file is past a limit, or will not fit in memory."""


class DeviceError(BayesinrError):
    """The device is absent or out of memory."""


class OutputError(BayesinrError):
    """A result cannot be written."""


class LossWarning(UserWarning):
    """Something in an image, such as its later frames, is not kept."""


def attempt(work: Callable[[], T]) -> T | BayesinrError:
    """Call `work`, and return its result or else the `BayesinrError` that it raised."""
    try:
        return work()
    except BayesinrError as error:
        return error


def or_raise(outcome: T | BayesinrError) -> T:
    """Return the outcome if it is a result, and raise it if it is an error."""
    if isinstance(outcome, BayesinrError):
        raise outcome
    return outcome


def damaged(cause: str) -> FormatError:
    """Return the error for a compressed file that is damaged in the way that `cause` says."""
    return FormatError(f"the file is damaged: {cause}; get another copy")


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source`, such as a path, before the message of a `BayesinrError` from the block."""
    try:
        yield
    except BayesinrError as error:
        raise type(error)(f"{source}: {error}") from error


@contextmanager
def explaining_shortage() -> Iterator[None]:
    """Raise a `DeviceError` if the block runs out of memory, or needs a package that is absent."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DeviceError(f"this needs {error.name}, which is not installed; install it") from error
    except MemoryError as error:
        raise DeviceError(_NO_MEMORY) from error
    except RuntimeError as error:
        if any(words in str(error) for words in _HOST_IS_FULL):
            raise DeviceError(_NO_MEMORY) from error
        if any(words in f"{type(error).__name__} {error}" for words in _GPU_IS_FULL):
            raise DeviceError(
                "the GPU ran out of memory; free some, or use --device cpu"
            ) from error
        raise
