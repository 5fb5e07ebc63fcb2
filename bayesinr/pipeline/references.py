"""Finding the compressed file that another was coded against, by its id."""

import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesinr.bitstream.envelope import CHECKSUM_BYTES, MAGIC, checksum_of, file_id, read_path
from bayesinr.errors import BayesinrError, ConfigError, FormatError, naming
from bayesinr.limits import MAX_KEY_INTERVAL
from bayesinr.priors.store import Scope, data_folder, out_of_scope
from bayesinr.runtime.blobs import Blob, FileBytes
from bayesinr.settings import KEY_INTERVAL

_HELD_BYTES = 2**27


class Found(NamedTuple):
    data: Blob
    path: Path | None = None


class _Folder:
    """Its compressed files by their checksums, which start their ids and take little reading."""

    def __init__(self, path: Path, pattern: str) -> None:
        self.path, self.pattern = path, pattern
        self._files, self._stamps = defaultdict[bytes, set[Path]](set), dict[Path, object]()

    def _refresh(self) -> None:
        for path in self.path.glob(self.pattern):
            with suppress(OSError, BayesinrError):
                stamp = (status := path.stat()).st_ino, status.st_size, status.st_mtime_ns
                if self._stamps.get(path) != stamp and path.is_file():
                    self._stamps[path] = stamp
                    if (data := FileBytes(path))[: len(MAGIC)] == MAGIC:
                        self._files[checksum_of(data)].add(path)

    def paths(self, checksum: bytes) -> Iterator[Path]:
        yield from (known := sorted(self._files[checksum]))
        with suppress(OSError):
            self._refresh()
        yield from sorted(self._files[checksum].difference(known))


class References:
    """For one run. It also holds what was last decoded, which the next picture most often needs."""

    def __init__(self, named: Iterable[bytes | Path] = (), scope: Scope | None = None) -> None:
        """A path is a file's, or that of a folder to look in. `scope` limits what may be used."""
        self.scope = scope
        self._given, self._lock = [*named], threading.RLock()
        self._folders, self._files = dict[Path, _Folder](), OrderedDict[bytes, Found]()
        self._held, self._held_bytes, self._room = OrderedDict[Hashable, np.ndarray](), 0, 0
        self.named = [self._read(x) for x in self._given if not _is_folder(x)]
        self._named = {file_id(x.data): x for x in self.named}

    def __reduce__(self) -> tuple[Any, ...]:
        return References, ([x.absolute() if isinstance(x, Path) else x for x in self._given],)

    @staticmethod
    def _read(given: bytes | Path) -> Found:
        path = given if isinstance(given, Path) else None
        with naming(f"the reference {path}" if path else "the reference"):
            found = Found(read_path(given) if isinstance(given, Path) else given, path)
            if found.data[: len(MAGIC)] != MAGIC:
                raise FormatError("not a bayesinr file; give the compressed one, and not an image")
        return found

    def add(self, found: Found) -> None:
        """One that later files may refer to. Those that were least lately used are forgotten."""
        with self._lock:
            self._files[file_id(found.data)] = found
            while len(self._files) > MAX_KEY_INTERVAL or (
                len(self._files) > 2 * KEY_INTERVAL
                and sum(len(x.data) for x in self._files.values()) > _HELD_BYTES
            ):
                self._files.popitem(last=False)

    def last(self) -> Found | None:
        """Of those that were named: the one to code against."""
        if self._given and _is_folder(self._given[-1]):
            raise ConfigError("the reference to code against must be a compressed file")
        return self.named[-1] if self.named else None

    def _places(self, beside: Path | None) -> Iterator[_Folder]:
        paths = (x if _is_folder(x) else x.parent for x in self._given if isinstance(x, Path))
        above = Path(os.path.abspath(beside)).parents if beside else ()
        near = [(x, "*") for x in (beside, *paths) if x]
        for path, pattern in (*near, *((x, "*.bin") for x in (data_folder(), *above))):
            yield self._folders.setdefault(path, _Folder(path, pattern))

    def _with_id(self, wanted: bytes, beside: Path | None) -> Iterator[Found]:
        """Yield the files that have this id: those named, those in memory, then those on disk."""
        if wanted in self._named:
            yield self._named[wanted]
        if wanted in self._files:
            self._files.move_to_end(wanted)
            yield self._files[wanted]
        for folder in self._places(beside):
            for path in folder.paths(wanted[:CHECKSUM_BYTES]):
                with suppress(BayesinrError):
                    data = read_path(path)
                    if file_id(data) == wanted:
                        yield Found(data, path)

    def find(self, wanted: bytes, beside: Path | None) -> Found:
        """Return the file with this id, for one in the folder `beside`, or raise an error."""
        outside = None
        with self._lock:
            for found in self._with_id(wanted, beside):
                if not (self.scope and found.path) or self.scope(found.path):
                    return found
                outside = found.path
        if outside:
            raise FormatError(out_of_scope(outside))
        others = [
            f"; {x.path or 'the one given'} has id {file_id(x.data).hex()}" for x in self.named
        ]
        raise FormatError(
            f"it needs the reference with id {wanted.hex()}, which is missing or damaged"
            f"{others[0] if len(others) == 1 else ''}; put that file in this one's folder, or name "
            "it with --reference"
        )

    def make_room(self, size: int) -> None:
        """Hold at least this many bytes."""
        self._room = max(self._room, size)

    def recall(self, key: Hashable) -> np.ndarray | None:
        with self._lock:
            if key in self._held:
                self._held.move_to_end(key)
            return self._held.get(key)

    def hold(self, key: Hashable, array: np.ndarray) -> None:
        with self._lock:
            self._held_bytes += array.nbytes * (key not in self._held)
            self._held[key] = array
            while self._held_bytes > max(_HELD_BYTES, self._room, array.nbytes):
                self._held_bytes -= self._held.popitem(last=False)[1].nbytes


def _is_folder(given: bytes | Path) -> bool:
    return isinstance(given, Path) and os.path.isdir(given)
