"""Making a catalogue accept that stored files are gone, or that some of its own lines are."""

import os
from pathlib import Path

from bayesinr.archive.members import Contents
from bayesinr.archive.scan import Kind
from bayesinr.errors import FormatError


def forget_missing(archive: Path) -> list[Path]:
    """Drop the records of what has been deleted under a folder, and return those paths.

    The catalogues that list the folder are rewritten without their damaged lines. No other file
    is changed.
    """
    if not os.path.isdir(archive):
        raise FormatError(f"{archive}: no such folder")
    contents = Contents(recursive=True, takes_others=True)
    contents.add([archive])
    if not contents.catalogues_used:
        raise FormatError(f"{archive}: no catalogue lists it")
    real_top = Path(os.path.realpath(archive))
    forgotten = []
    for member in contents.members:
        # A link, a pipe or a socket has no file, so it goes only with its folder.
        has_own_place = member.kind in (Kind.FILE, Kind.FOLDER)
        if member.record and _is_gone(member.path if has_own_place else member.path.parent):
            for catalogue, inside in contents.catalogues.listing(real_top / member.inside):
                if inside in catalogue.folders:
                    catalogue.folders[inside].remove(member.record)
            forgotten.append(member.path)
    for catalogue in contents.catalogues_used.values():
        catalogue.rewrite()
    return forgotten


def _is_gone(path: Path) -> bool:
    """Return whether nothing is at `path`. What is only out of reach is not gone."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        return False
    return False
