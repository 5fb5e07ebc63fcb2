"""Making a catalogue accept that stored files are gone, or that some of its own lines are."""

import os
from pathlib import Path

from bayesinr.archive.members import Contents
from bayesinr.archive.scan import Kind
from bayesinr.errors import FormatError


def forget_missing(path: Path) -> list[Path]:
    """Drop the records of what has been deleted at or under `path`, and return those places.

    A link, a pipe or a socket has no file to delete, so it goes with its folder, or if `path` is
    its own place. The catalogues are rewritten without their damaged lines. No other file changes.
    """
    folder = next(place for place in (path, *path.parents) if os.path.isdir(place))
    contents = Contents(recursive=True, takes_others=True)
    contents.add([folder])
    members = [member for member in contents.members if member.path.is_relative_to(path)]
    if not contents.catalogues_used or (path != folder and not members):
        raise FormatError(f"{path}: no catalogue lists it")
    real_folder = Path(os.path.realpath(folder))
    forgotten = []
    for member in members:
        has_own_place = member.kind in (Kind.FILE, Kind.FOLDER) or member.path == path
        if member.record and _is_gone(member.path if has_own_place else member.path.parent):
            for catalogue, inside in contents.catalogues.that_list(real_folder / member.inside):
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
