"""The errors that bad input raises. Each message is one line: the cause, then what to do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_NO_MEMORY = "out of memory; try a smaller image or a larger machine"
# Only torch's own allocator has a type for it. The driver and its libraries have these words.
_HOST_IS_FULL = ("can't allocate memory", "not enough memory")  # On Unix, and on Windows.
_GPU_IS_FULL = ("OutOfMemoryError", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


class BayesinrError(Exception):
    """The base of them all."""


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
    try:
        return work()
    except BayesinrError as error:
        return error


def or_raise(outcome: T | BayesinrError) -> T:
    if isinstance(outcome, BayesinrError):
        raise outcome
    return outcome


def damaged(cause: str) -> FormatError:
    return FormatError(f"the file is damaged: {cause}; get another copy")


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Start the message of any of these errors with the file that it is about."""
    try:
        yield
    except BayesinrError as error:
        raise type(error)(f"{source}: {error}") from error


@contextmanager
def explaining_shortage() -> Iterator[None]:
    """Of memory, or of a package that a small install left out."""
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
