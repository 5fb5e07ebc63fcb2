"""Keeping a compressed file that a run replaces, where another was coded against it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from bayesinr.bitstream.container import file_id, read_path, unpack
from bayesinr.errors import BayesinrError
from bayesinr.runtime.files import write_atomically

COPY_PREFIX = "replaced-"
_MOST_FOLDERS = 1000  # So that replacing one file in a home folder does not read all of it.


def _links(folder: Path) -> dict[Path, tuple[bytes, bytes | None]]:
    """The id and the reference's id of each compressed file that looks for references here."""
    below = (Path(own) for own, _, _ in islice(os.walk(folder), 1, _MOST_FOLDERS + 1))
    paths, links = [*folder.glob("*"), *(x for own in below for x in own.glob("*.bin"))], {}
    for path in filter(os.path.isfile, paths):
        with suppress(BayesinrError):
            data = read_path(path, is_lazy=True)
            reference = unpack(data, 2**62).reference
            links[path] = file_id(data), reference
    return links


def _copy_references(folder: Path, outputs: set[Path], copies: set[Path]) -> None:
    links = _links(folder)
    needed = {reference for _, reference in links.values()}
    for path in outputs & links.keys():
        copy = folder / f"{COPY_PREFIX}{links[path][0].hex()}.bin"
        if path.parent == folder and links[path][0] in needed and copy not in links:
            write_atomically(copy, bytes(read_path(path)), like=path.stat(), replace=False)
            copies.add(copy)


def _still_needed(copies: set[Path]) -> set[Path]:
    links = {path: x for folder in {x.parent for x in copies} for path, x in _links(folder).items()}
    users, kept = [*links.keys() - copies], set[Path]()
    spare: dict[tuple[Path, bytes | None], Path] = {
        (x.parent, links[x][0]): x for x in copies & links.keys()
    }
    for path in users:
        spare.pop((path.parent, links[path][0]), None)
    while users:
        for folder in (user := users.pop()).parents:
            if copy := spare.pop((folder, links[user][1]), None):
                kept.add(copy)
                users.append(copy)
    return kept


@contextmanager
def keeping_references(outputs: Iterable[Path], note: Callable[[str], None]) -> Iterator[None]:
    """The copies are made first, so that a run which fails or is killed breaks no chain."""
    replaced, copies = {*filter(os.path.isfile, outputs)}, set[Path]()
    try:
        for folder in {x.parent for x in replaced}:
            _copy_references(folder, replaced, copies)
        yield
    finally:
        kept = _still_needed(copies)
        for path in copies - kept:
            path.unlink(missing_ok=True)
        for path in sorted(kept):
            note(f"{path} keeps a replaced file, since another was coded against it")
