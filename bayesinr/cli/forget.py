"""`bayesinr forget`."""

from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import counted, say, warn


def forget(
    archive: Annotated[Path, typer.Argument(readable=False, help="An archive, or a place in one.")],
) -> None:
    """Drop the catalogue's records of the files that you have deleted from an archive."""
    from bayesinr.archive.forget import forget_missing

    forgotten = forget_missing(archive)
    for path in forgotten:
        say(f"{path}: forgotten")
    warn(f"{counted(len(forgotten), 'record')} dropped")
