"""Bytes that may be too many to hold: they are read, or written, a slice at a time."""

import io
import os
import shutil
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from bayesinr.errors import FormatError, LimitError, OutputError

HELD_BYTES = 2**26  # More than these stay on disk.
_CHUNK = 2**23


class LazyBytes(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, start: int, count: int) -> bytes:
        """Within its length."""

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        return self.read(start, stop - start) if stop > start else b""

    def __bytes__(self) -> bytes:
        return self[:]


Blob = bytes | LazyBytes


class FileBytes(LazyBytes):
    """Any thread may read it, and any process that is handed it or is forked with it."""

    def __init__(self, path: Path) -> None:
        self.path, self._size = path.absolute(), path.stat().st_size
        self._opened = dict[int, tuple[BinaryIO, threading.Lock]]()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": {}}

    def __len__(self) -> int:
        return self._size

    def read(self, start: int, count: int) -> bytes:
        try:
            if os.getpid() not in self._opened:
                weakref.finalize(self, (opened := self.path.open("rb")).close)
                self._opened[os.getpid()] = opened, threading.Lock()
            file, lock = self._opened[os.getpid()]
            with lock:
                file.seek(start)
                data = file.read(count)
        except OSError as error:
            raise FormatError(f"cannot read the file: {error.strerror}") from error
        if len(data) < count:
            raise FormatError("it changed while it was read; run again")
        return data


class Spool(LazyBytes):
    """Zeros to write over, in memory or in a file that has no name and that only we can read.

    `expected` is about the most that it will hold.
    """

    def __init__(self, expected: int, folder: Path | None, length: int = 0) -> None:
        self._length, self._lock, self._file = length, threading.Lock(), io.BytesIO()
        self._folder, self.is_held = folder, expected <= HELD_BYTES
        if not self.is_held:
            wanted = (folder or Path(tempfile.gettempdir())).absolute()
            self._folder = next(x for x in (wanted, *wanted.parents) if os.path.isdir(x))
            with self._writing():
                require_disk(length, self._folder)
                self._file = tempfile.TemporaryFile(dir=self._folder)  # type: ignore[assignment]  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            raise OutputError(f"cannot write in {self._folder}: {error.strerror}") from error

    def __len__(self) -> int:
        return self._length

    def read(self, start: int, count: int) -> bytes:
        with self._writing():
            self._file.seek(start)
            return self._file.read(count).ljust(count, b"\0")

    def write(self, start: int, data: bytes) -> None:
        with self._writing():
            self._file.seek(start)
            self._file.write(data)
            self._file.flush()
            self._length = max(self._length, start + len(data))

    def append(self, data: bytes) -> None:
        self.write(len(self), data)

    def done(self) -> Blob:
        return self[:] if self.is_held else self


def require_disk(size: int, folder: Path) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise LimitError(
            f"it needs {size / 1e9:,.1f} GB of disk, and {folder} has {free / 1e9:,.1f} GB free"
        )


class _Joined(LazyBytes):
    def __init__(self, head: bytes, rest: Blob, skipped: int) -> None:
        self.head, self.rest, self.skipped = head, rest, skipped

    def __len__(self) -> int:
        return len(self.head) + len(self.rest) - self.skipped

    def read(self, start: int, count: int) -> bytes:
        first, after = (
            self.head[start : start + count],
            max(start - len(self.head), 0) + self.skipped,
        )
        return first + self.rest[after : after + count - len(first)]


def joined(head: bytes, rest: Blob, skipped: int = 0) -> Blob:
    """`head + rest[skipped:]`, which stays on disk if `rest` is there."""
    return head + rest[skipped:] if isinstance(rest, bytes) else _Joined(head, rest, skipped)


def chunks_of(data: Blob) -> Iterator[bytes]:
    return (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))


class _Stream(io.RawIOBase):
    def __init__(self, data: LazyBytes) -> None:
        self.data, self.position = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, len(self.data))[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        part = self.data[self.position : self.position + len(buffer)]
        buffer[: len(part)], self.position = part, self.position + len(part)
        return len(part)


def stream_of(data: Blob) -> BinaryIO:
    return io.BytesIO(data) if isinstance(data, bytes) else io.BufferedReader(_Stream(data))
