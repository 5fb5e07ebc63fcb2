"""Keeping a compressed file that `--force` replaces, where another was coded against it.

A file names its reference only by an id, so the files that need one have to be searched for. They
are looked for in and below its folder, in the folders beside that one, and in any folder that
`compress --reference` noted, because it lay where a decoder would not find the reference.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bayesinr.archive.names import COMPRESSED_SUFFIX
from bayesinr.bitstream.envelope import file_id, read_path
from bayesinr.bitstream.reader import NO_PIXEL_LIMIT, unpack
from bayesinr.errors import BayesinrError
from bayesinr.runtime.attributes import read_attributes
from bayesinr.runtime.files import OWN_PREFIX, write_atomically

COPY_PREFIX = "replaced-"
_DEPENDENTS = f"{OWN_PREFIX}dependents"  # A JSON list of folders, as paths from its own.
_MOST_FOLDERS = 1000  # So that replacing one file in a home folder does not read all of it.


class _Link(NamedTuple):
    """A lossy file's place in a chain of references."""

    id: bytes
    reference_id: bytes | None


def note_dependents(folder: Path, dependents: Iterable[Path]) -> None:
    """Note in a reference's folder that files in these other folders are coded against it."""
    real_folder = Path(os.path.realpath(folder))
    folders = {*_noted_dependents(real_folder), *map(os.path.realpath, dependents)}
    paths = sorted({os.path.relpath(dependent, real_folder) for dependent in folders})
    write_atomically(folder / _DEPENDENTS, json.dumps(paths).encode(), may_stream=False)


def _noted_dependents(folder: Path) -> list[str]:
    """Return the real paths of the folders that `note_dependents` noted in this one."""
    with suppress(OSError, ValueError, TypeError):
        paths = json.loads((folder / _DEPENDENTS).read_bytes())
        return [os.path.realpath(folder / path) for path in paths]
    return []


def _link_of(path: Path) -> _Link | None:
    """Return a file's ids, or `None` if it can neither be nor have a reference."""
    with suppress(BayesinrError):
        if os.path.isfile(path):
            data = read_path(path, is_lazy=True)
            container = unpack(data, NO_PIXEL_LIMIT)
            if not container.source:
                return _Link(file_id(data), container.reference)
    return None


def _links_near(folders: set[Path]) -> dict[Path, _Link]:
    """Return the ids of the files that may have their reference in one of these real folders."""
    searched = set()
    for top in folders | {folder.parent for folder in folders}:
        searched |= {Path(folder) for folder, _, _ in islice(os.walk(top), _MOST_FOLDERS + 1)}
    for folder in folders:
        searched |= set(map(Path, _noted_dependents(folder)))
    links = {}
    for folder in searched:
        with suppress(OSError):
            for path in folder.glob("*" if folder in folders else f"*{COMPRESSED_SUFFIX}"):
                if link := _link_of(path):
                    links[path] = link
    return links


def _copy_references(replaced: set[Path], copies: set[Path]) -> None:
    """Copy each of these files that another refers to, and add the copy to `copies`."""
    links = _links_near({path.parent for path in replaced})
    needed = {link.reference_id for link in links.values()}
    for path in replaced & links.keys():
        copy = path.with_name(f"{COPY_PREFIX}{links[path].id.hex()}{COMPRESSED_SUFFIX}")
        if links[path].id in needed and copy not in links:
            like = read_attributes(path).for_derived_file()
            write_atomically(copy, bytes(read_path(path)), like=like, replace=False)
            copies.add(copy)
            links[copy] = links[path]


def _still_needed(copies: set[Path]) -> set[Path]:
    """Return the copies that some file rests on, and that it could not do without."""
    links = _links_near({copy.parent for copy in copies})
    users = list(links.keys() - copies)
    lasting = {(path.parent, links[path].id) for path in users}
    spare: dict[bytes | None, list[Path]] = {}
    for copy in copies & links.keys():
        if (copy.parent, links[copy].id) not in lasting:
            spare.setdefault(links[copy].id, []).append(copy)
    kept: set[Path] = set()
    while users:
        user = users.pop()
        wanted = links[user].reference_id
        if wanted in spare and not any((folder, wanted) in lasting for folder in user.parents):
            kept.update(spare[wanted])
            users += spare.pop(wanted)
    return kept


@contextmanager
def keeping_references(outputs: Iterable[Path], note: Callable[[str], None]) -> Iterator[None]:
    """Keep, as `replaced-<id>.bin`, each output that another file still needs once it is replaced.

    The copies are made first, so that a run which fails or is killed breaks no chain.
    """
    named_folders = {}
    replaced = set()
    for output in filter(_link_of, outputs):
        real_folder = Path(os.path.realpath(output.parent))
        named_folders[real_folder] = output.parent
        replaced.add(real_folder / output.name)
    copies: set[Path] = set()
    try:
        _copy_references(replaced, copies)
        yield
    finally:
        kept = _still_needed(copies)
        for copy in copies - kept:
            copy.unlink(missing_ok=True)
        for copy in sorted(kept):
            path = named_folders[copy.parent] / copy.name
            note(f"{path} keeps a replaced file, since another was coded against it")
