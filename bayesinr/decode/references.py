"""Finding the compressed file that another was coded against: its *reference*.

A file names its reference by an *id*, a few bytes that start with the reference's checksum. So a
reference can be renamed or moved, and is found by looking at the files in a few folders.
"""

import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bayesinr.bitstream.envelope import CHECKSUM_BYTES, MAGIC, checksum_of, file_id, read_path
from bayesinr.decode.cache import ArrayCache
from bayesinr.errors import BayesinrError, ConfigError, FormatError, naming
from bayesinr.limits import MAX_KEY_INTERVAL
from bayesinr.priors.store import Scope, data_folder, out_of_scope
from bayesinr.runtime.blobs import Blob, FileBytes
from bayesinr.settings import KEY_INTERVAL

_HELD_BYTES = 2**27  # The memory for decoded arrays, and as much again for compressed files.


class ReferenceFile(NamedTuple):
    """The bytes of a compressed file that others may refer to, and its path if it has one."""

    data: Blob
    path: Path | None = None


class References:
    """The references of one run: where to look for them, and those that were seen lately.

    `cache` holds what was last decoded of them, which the next picture most often needs.
    """

    def __init__(self, named: Iterable[bytes | Path] = (), scope: Scope | None = None) -> None:
        """Read the references that the user named, each as bytes, a file or a folder to look in.

        If there is a `scope`, only the files that it allows are used.
        """
        self.scope = scope
        self.cache = ArrayCache(_HELD_BYTES)
        self._named = list(named)
        self._named_files = [_read_named(item) for item in self._named if not _is_folder(item)]
        self._named_by_id = {file_id(file.data): file for file in self._named_files}
        self._recent_by_id = OrderedDict[bytes, ReferenceFile]()
        self._indexes: dict[Path, _FolderIndex] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Return what another process needs to make its own, in any working folder."""
        named = [item.absolute() if isinstance(item, Path) else item for item in self._named]
        return References, (named,)

    def add(self, file: ReferenceFile) -> None:
        """Remember a file that later ones may refer to, and forget the least recently used."""
        with self._lock:
            self._recent_by_id[file_id(file.data)] = file
            while self._holds_too_much():
                self._recent_by_id.popitem(last=False)

    def last_named(self) -> ReferenceFile | None:
        """Return the last file that the user named, which is the one to code against."""
        if self._named and _is_folder(self._named[-1]):
            raise ConfigError("the reference to code against must be a compressed file")
        return self._named_files[-1] if self._named_files else None

    def find(self, wanted_id: bytes, beside: Path | None) -> ReferenceFile:
        """Return the file with this id, for one in the folder `beside`, or raise an error."""
        path_out_of_scope = None
        with self._lock:
            for file in self._files_with_id(wanted_id, beside):
                if not self.scope or not file.path or self.scope(file.path):
                    return file
                path_out_of_scope = file.path
        if path_out_of_scope:
            raise FormatError(out_of_scope(path_out_of_scope))
        hint = ""
        if len(self._named_files) == 1:
            (file,) = self._named_files
            hint = f"; {file.path or 'the one given'} has id {file_id(file.data).hex()}"
        raise FormatError(
            f"it needs the reference with id {wanted_id.hex()}, which is missing or damaged"
            f"{hint}; put that file in this one's folder, or name it with --reference"
        )

    def _holds_too_much(self) -> bool:
        """Return whether the remembered files are more than any chain has, or many and large."""
        files = self._recent_by_id.values()
        if len(files) > MAX_KEY_INTERVAL:
            return True
        return len(files) > 2 * KEY_INTERVAL and sum(len(file.data) for file in files) > _HELD_BYTES

    def _files_with_id(self, wanted_id: bytes, beside: Path | None) -> Iterator[ReferenceFile]:
        """Yield the files that have this id: those named, those in memory, then those on disk."""
        if wanted_id in self._named_by_id:
            yield self._named_by_id[wanted_id]
        if wanted_id in self._recent_by_id:
            self._recent_by_id.move_to_end(wanted_id)
            yield self._recent_by_id[wanted_id]
        for folder, pattern in self._folders_to_search(beside):
            index = self._indexes.setdefault(folder, _FolderIndex(folder, pattern))
            for path in index.paths_with(wanted_id[:CHECKSUM_BYTES]):
                with suppress(BayesinrError):
                    data = read_path(path)
                    if file_id(data) == wanted_id:
                        yield ReferenceFile(data, path)

    def _folders_to_search(self, beside: Path | None) -> Iterator[tuple[Path, str]]:
        """Yield each folder to look in, nearest first, with the pattern of the names to try."""
        if beside:
            yield beside, "*"
        for item in self._named:
            if isinstance(item, Path):
                yield item if _is_folder(item) else item.parent, "*"
        yield data_folder(), "*.bin"
        if beside:
            for folder_above in Path(os.path.abspath(beside)).parents:
                yield folder_above, "*.bin"


class _FolderIndex:
    """A folder's compressed files by their checksums, which take little reading."""

    def __init__(self, folder: Path, pattern: str) -> None:
        """Start an empty index of the files whose names fit `pattern`."""
        self._folder = folder
        self._pattern = pattern
        self._paths_by_checksum = defaultdict[bytes, set[Path]](set)
        self._stamps: dict[Path, tuple[int, int, int]] = {}

    def paths_with(self, checksum: bytes) -> Iterator[Path]:
        """Yield the paths that had this checksum. The folder is read only if more are asked for."""
        known_paths = sorted(self._paths_by_checksum[checksum])
        yield from known_paths
        with suppress(OSError):
            self._refresh()
        yield from sorted(self._paths_by_checksum[checksum].difference(known_paths))

    def _refresh(self) -> None:
        """Read the checksums of the files that are new or have changed."""
        for path in self._folder.glob(self._pattern):
            with suppress(OSError, BayesinrError):
                status = path.stat()
                stamp = status.st_ino, status.st_size, status.st_mtime_ns
                if self._stamps.get(path) == stamp or not path.is_file():
                    continue
                self._stamps[path] = stamp
                data = FileBytes(path)
                if data[: len(MAGIC)] == MAGIC:
                    self._paths_by_checksum[checksum_of(data)].add(path)


def _read_named(item: bytes | Path) -> ReferenceFile:
    """Return a reference that the user named, or raise an error if it is no compressed file."""
    with naming(f"the reference {item}" if isinstance(item, Path) else "the reference"):
        if isinstance(item, Path):
            file = ReferenceFile(read_path(item), item)
        else:
            file = ReferenceFile(item)
        if file.data[: len(MAGIC)] != MAGIC:
            raise FormatError("not a bayesinr file; give the compressed one, and not an image")
    return file


def _is_folder(item: bytes | Path) -> bool:
    """Return whether a named reference is a folder to look in."""
    return isinstance(item, Path) and os.path.isdir(item)
