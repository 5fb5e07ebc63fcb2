"""The images in a tree of folders."""

import os
from collections.abc import Iterable
from pathlib import Path

from bayesinr.errors import ImageError
from bayesinr.images.reading import is_image


def find_images(sources: Iterable[Path]) -> list[Path]:
    """Every image in these folders and those inside them, hidden ones aside."""
    found: list[Path] = []
    for source in sources:
        if not os.path.exists(source):
            raise ImageError(f"{source}: no such folder or file")
        here = [source] if os.path.isfile(source) else []
        for folder, folders, names in os.walk(source):
            folders[:] = [name for name in folders if not name.startswith(".")]
            paths = (Path(folder, name) for name in names if not name.startswith("."))
            here += [path for path in paths if os.path.isfile(path) and is_image(path)]
        if not here:
            raise ImageError(f"{source}: no images in this folder; name one that has some")
        found += sorted(here)
    return list(dict.fromkeys(found))
