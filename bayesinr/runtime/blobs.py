"""Runs of bytes that may be too long to hold in memory, and so are handled a slice at a time.

A *blob* is either plain `bytes` or a `LazyBytes`. Both have a length and can be sliced, so most
code need not know which it has.
"""

import io
import os
import shutil
import sys
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from bayesinr.errors import FormatError, LimitError, OutputError

HELD_BYTES = 2**26  # A blob of more bytes than these stays on disk.
_CHUNK = 2**23  # The bytes that are copied at a time.


class LazyBytes(ABC):
    """Bytes that are read only when they are sliced. `bytes(...)` reads them all."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of bytes."""

    @abstractmethod
    def read(self, start: int, count: int) -> bytes:
        """Return `count` bytes from `start`. The caller keeps them within the length."""

    def __getitem__(self, part: slice) -> bytes:
        """Return a slice as `bytes` would, but for its step, which is ignored."""
        start, stop, _ = part.indices(len(self))
        return self.read(start, stop - start) if stop > start else b""

    def __bytes__(self) -> bytes:
        """Read and return all the bytes."""
        return self[:]


Blob = bytes | LazyBytes


class FileBytes(LazyBytes):
    """The bytes of a file. Any thread may read them, and so may a child process that gets them."""

    def __init__(self, path: Path) -> None:
        """Note the file's size. The file is opened when it is first read."""
        self.path = path.absolute()
        self._size = path.stat().st_size
        # Forked processes would share a file's position, so each process id has its own handle.
        self._handles: dict[int, tuple[BinaryIO, threading.Lock]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Return what another process is sent, which leaves out the open files."""
        return self.__dict__ | {"_handles": {}}

    def __len__(self) -> int:
        """Return the size that the file had at first."""
        return self._size

    def read(self, start: int, count: int) -> bytes:
        """Return `count` bytes from `start`, or raise a `FormatError` if the file has shrunk."""
        try:
            file, lock = self._handle()
            with lock:
                file.seek(start)
                data = file.read(count)
        except OSError as error:
            raise FormatError(f"cannot read the file: {error.strerror}") from error
        if len(data) < count:
            raise FormatError("it changed while it was read; run again")
        return data

    def _handle(self) -> tuple[BinaryIO, threading.Lock]:
        """Return this process's open file, and the lock that guards its position."""
        process_id = os.getpid()
        if process_id not in self._handles:
            file = self.path.open("rb")
            weakref.finalize(self, file.close)
            self._handles[process_id] = (file, threading.Lock())
        return self._handles[process_id]


class Spool(LazyBytes):
    """A blob that is being written, in any order. What has not been written reads as zeros.

    A small one is held in memory. A large one is a temporary file that has no name, and that no
    other user can read.
    """

    def __init__(
        self, expected: int, folder: Path | None, length: int = 0, *, is_output: bool = False
    ) -> None:
        """Start with `length` zeros. `expected` is about the most bytes that it will hold.

        A temporary file goes in `folder`, or in the nearest folder above it that exists. Without a
        `folder`, it goes in the system's temporary one. If it `is_output`, it is likely to be
        saved as it is, and so goes to the disk while it is being written.
        """
        self.is_held = expected <= HELD_BYTES
        self._is_output = is_output and not self.is_held
        self._unsent_bytes = 0  # Those written since the system was last asked to send them on.
        self._length = length
        self._lock = threading.Lock()
        self._folder = folder
        self._file: BinaryIO = io.BytesIO()
        if not self.is_held:
            wanted = (folder or Path(tempfile.gettempdir())).absolute()
            self._folder = next(path for path in (wanted, *wanted.parents) if os.path.isdir(path))
            with self._using_file():
                require_disk(length, self._folder)
                self._file = _nameless_file(self._folder)
            weakref.finalize(self, self._file.close)

    @contextmanager
    def _using_file(self) -> Iterator[None]:
        """Keep other threads from the file during the block, and explain a failure of the disk."""
        try:
            with self._lock:
                yield
        except OSError as error:
            raise OutputError(f"cannot write in {self._folder}: {error.strerror}") from error

    def __len__(self) -> int:
        """Return the first length, or the end of the furthest write if that is greater."""
        return self._length

    def read(self, start: int, count: int) -> bytes:
        """Return `count` bytes from `start`."""
        with self._using_file():
            self._file.seek(start)
            return self._file.read(count).ljust(count, b"\0")

    def write(self, start: int, data: bytes | memoryview) -> None:
        """Put the data at `start`, and grow if it reaches past the end."""
        with self._using_file():
            self._file.seek(start)
            count = self._file.write(data)
            self._file.flush()
            self._length = max(self._length, start + count)
            self._unsent_bytes += count
            if self._is_output and self._unsent_bytes >= _CHUNK:
                _start_writeback(self._file)
                self._unsent_bytes = 0

    def append(self, data: bytes) -> None:
        """Put the data at the end."""
        self.write(len(self), data)

    def done(self) -> Blob:
        """Return what was written: as plain bytes if it is in memory, and else as this spool."""
        return self[:] if self.is_held else self

    def save_as(self, path: Path) -> bool:
        """Give the temporary file this new name, and return false if it has to be copied instead.

        Only Linux can, and only within one disk. The file is on the disk when this returns true,
        and only its owner can read it.
        """
        if self.is_held or sys.platform != "linux":
            return False
        descriptor = self._file.fileno()
        try:
            # Python follows the link in /proc only if it gets a folder, which this path ignores.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except OSError:
            return False
        self._file.truncate(self._length)  # Zeros at its end may never have been written.
        os.fsync(descriptor)
        return True


def _nameless_file(folder: Path) -> BinaryIO:
    """Return a new private file in the folder. Unlike `tempfile`'s, Linux lets it take a name."""
    if sys.platform == "linux":
        with suppress(OSError):  # Not every kind of disk has such files.
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600), "r+b")
    return tempfile.TemporaryFile(dir=folder)


def _start_writeback(file: BinaryIO) -> None:
    """Ask the system to start sending a file to the disk, so that the final sync has less to do."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def require_disk(size: int, folder: Path) -> None:
    """Raise a `LimitError` unless the folder's disk has room for this many bytes."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise LimitError(
            f"it needs {size / 1e9:,.1f} GB of disk, and {folder} has {free / 1e9:,.1f} GB free"
        )


class _Joined(LazyBytes):
    """The bytes `head + rest[skipped:]`, without a copy of `rest`."""

    def __init__(self, head: bytes, rest: Blob, skipped: int) -> None:
        """Keep the two parts, and read neither."""
        self._head = head
        self._rest = rest
        self._skipped = skipped

    def __len__(self) -> int:
        """Return the length of both parts together."""
        return len(self._head) + len(self._rest) - self._skipped

    def read(self, start: int, count: int) -> bytes:
        """Return `count` bytes from `start`, from either part or from both."""
        from_head = self._head[start : start + count]
        rest_start = max(start - len(self._head), 0) + self._skipped
        rest_count = count - len(from_head)
        return from_head + self._rest[rest_start : rest_start + rest_count]


def joined(head: bytes, rest: Blob, skipped: int = 0) -> Blob:
    """Return `head + rest[skipped:]`, which stays on disk if `rest` is there."""
    if isinstance(rest, bytes):
        return head + rest[skipped:]
    return _Joined(head, rest, skipped)


def chunks_of(data: Blob) -> Iterator[bytes]:
    """Yield a blob's bytes in order, a few megabytes at a time."""
    return (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))


def write_blob(data: Blob, file: BinaryIO) -> None:
    """Write a blob to an open file. The disk works on a large one while the rest is copied."""
    for chunk in chunks_of(data):
        file.write(chunk)
        if len(data) > HELD_BYTES:
            _start_writeback(file)


class _Stream(io.RawIOBase):
    """Lazy bytes as a file that can be read and sought in."""

    def __init__(self, data: LazyBytes) -> None:
        """Start at the first byte."""
        self._data = data
        self._position = 0

    def readable(self) -> bool:
        """Return that it can be read."""
        return True

    def seekable(self) -> bool:
        """Return that its position can be set."""
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move to an offset from the start, the position or the end, and return the position."""
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: len(self._data)}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer from the position as far as the data goes, and return the count."""
        part = self._data[self._position : self._position + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def stream_of(data: Blob) -> BinaryIO:
    """Return a blob as a binary file that is open for reading."""
    if isinstance(data, bytes):
        return io.BytesIO(data)
    return io.BufferedReader(_Stream(data))
