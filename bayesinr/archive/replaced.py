"""Keeping a compressed file that a run replaces, where another was coded against it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesinr.errors import BayesinrError
from bayesinr.files import write_atomically
from bayesinr.format.container import file_id, read_path, unpack


def _links(folder: Path) -> dict[Path, tuple[bytes, bytes | None]]:
    """Each compressed file's id, and its reference's."""
    links = {}
    for path in filter(os.path.isfile, folder.glob("*")):
        with suppress(BayesinrError):
            data = read_path(path, is_lazy=True)
            reference = unpack(data, 2**62).reference
            links[path] = file_id(data), reference
    return links


def _copy_references(folder: Path, outputs: set[Path], copies: set[Path]) -> None:
    links = _links(folder)
    needed = {reference for _, reference in links.values()}
    for path in outputs & links.keys():
        copy = folder / f"replaced-{links[path][0].hex()}.bin"
        if links[path][0] in needed and copy not in links:
            write_atomically(copy, bytes(read_path(path)), like=path.stat(), replace=False)
            copies.add(copy)


def _still_needed(folder: Path, copies: set[Path]) -> set[Path]:
    links = _links(folder)
    others = dict(link for path, link in links.items() if path not in copies)
    spare, kept = {links[x][0]: x for x in copies & links.keys()}, set[Path]()
    for wanted in others.values():
        while wanted in spare and wanted not in others:
            kept.add(copy := spare.pop(wanted))
            wanted = links[copy][1]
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
        kept = set[Path]().union(*(_still_needed(x, copies) for x in {x.parent for x in copies}))
        for path in copies - kept:
            path.unlink(missing_ok=True)
        for path in sorted(kept):
            note(f"{path} keeps a replaced file, since another in its folder was coded against it")
