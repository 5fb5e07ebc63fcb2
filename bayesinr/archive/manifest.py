"""Reading the manifests that releases 2 and 3 left in each folder of an archive.

A manifest names no file. Each line has the hashes of a compressed file, of its source and of the
options, cut to 32 digits. Release 2 wrote no options, and release 3 wrote zeros for them if a file
that looks compressed was only copied.
"""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from bayesinr.runtime.files import OWN_PREFIX

MANIFEST = f"{OWN_PREFIX}manifest"
DIGITS = 32
_COPIED = "0" * DIGITS


class Manifest:
    """The manifest of one folder. It is empty if the folder has none."""

    def __init__(self, folder: Path) -> None:
        self._origins = defaultdict[str, set[tuple[str, str]]](set)
        self._copies: set[str] = set()
        path = folder / MANIFEST
        with suppress(OSError), path.open(encoding="ascii", errors="replace") as file:
            for line in file:
                self._read_line(line.split())

    def _read_line(self, hashes: list[str]) -> None:
        """Take in a line, unless it is damaged."""
        if len(hashes) not in (2, 3) or any(len(digits) != DIGITS for digits in hashes):
            return
        result, source, options = (*hashes, "")[:3]
        if options == _COPIED:
            self._copies.add(result)
        else:
            self._origins[result].add((source, options))

    @property
    def has_results(self) -> bool:
        """Whether it lists any compressed file."""
        return bool(self._origins)

    @property
    def has_copies(self) -> bool:
        """Whether it lists any file that looks compressed and was only copied."""
        return bool(self._copies)

    def lists_result(self, result_sha256: str) -> bool:
        """Return whether `compress` made a file with this hash."""
        return result_sha256[:DIGITS] in self._origins

    def lists_copy(self, sha256: str) -> bool:
        """Return whether `compress` copied a file with this hash."""
        return sha256[:DIGITS] in self._copies

    def options_used(self, result_sha256: str, source_sha256: str) -> set[str]:
        """Return the hashes of the options with which this source gave this result.

        The set is empty if the source did not. It holds an empty string for release 2.
        """
        origins = self._origins.get(result_sha256[:DIGITS], set())
        return {options for source, options in origins if source == source_sha256[:DIGITS]}
