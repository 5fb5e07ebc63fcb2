"""The files that a command line names: itself, or through its folders."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bayesinr.errors import ImageError

_OURS = ".bayesinr-"


class Entry(NamedTuple):
    path: Path
    inside: Path  # The folders between the one that was named and the file.


@dataclass
class Search:
    wanted: Callable[[Path], bool]
    noun: str
    recursive: bool
    why_not: Callable[[Path], str | None] = lambda path: None  # For a file that deserves a word.
    avoided: str | None = None  # The real path of a folder that is not entered.
    skipped: int = 0
    notes: list[str] = field(default_factory=list)

    def files(self, sources: list[Path]) -> list[Entry]:
        files: dict[str, Entry] = {}
        for source in sources:
            found = [Entry(source, Path())]
            if os.path.isdir(source):
                before, found = len(self.notes), list(self._inside(source, Path(), set()))
                if not found:
                    hint = "; add -r for its subfolders" * any(
                        "-r" in x for x in self.notes[before:]
                    )
                    where = "in this tree" if self.recursive else "directly in this folder"
                    raise ImageError(f"{source}: no {self.noun}s {where}{hint}")
            for entry in found:
                files.setdefault(os.path.abspath(entry.path), entry)
        return list(files.values())

    def _inside(self, folder: Path, inside: Path, above: set[str]) -> Iterator[Entry]:
        """Links are followed, but not round in a circle."""
        try:
            entries = sorted(x for x in folder.iterdir() if not x.name.startswith(_OURS))
        except OSError as error:
            raise ImageError(f"{folder}: {error.strerror}") from error
        above, folders = above | {os.path.realpath(folder)}, []
        for path in entries:
            is_shown = not path.name.startswith(".")
            if is_shown and os.path.isdir(path):
                if (real := os.path.realpath(path)) != self.avoided:
                    folders += [path] * (real not in above)
                elif any(x.is_file() and self.wanted(x) for x in path.rglob("[!.]*")):
                    self.notes.append(
                        f"warning: {path}: its {self.noun}s are skipped: it is the output folder"
                    )
            elif is_shown and os.path.isfile(path) and self.wanted(path):
                yield Entry(path, inside)
            else:
                self.skipped += 1
                if is_shown and (reason := self.why_not(path)):
                    self.notes.append(f"{path}: skipped: {reason}")
        if folders and not self.recursive:
            names = ", ".join(x.name for x in folders[:3]) + ", ..." * (len(folders) > 3)
            self.notes.append(f"warning: {folder}: its subfolders are skipped ({names}); add -r")
            self.skipped += len(folders)
        for path in folders if self.recursive else ():
            yield from self._inside(path, inside / path.name, above)
