"""Writing a file whole or not at all."""

import os
import secrets
from pathlib import Path

from bayesinr.errors import OutputError


def refuse_existing(path: Path, force: bool) -> None:
    if os.path.isdir(path):  # Path's own test raises on a name that is too long.
        raise OutputError(f"{path} is a folder; name a file")
    if os.path.lexists(path) and not force:
        raise OutputError(f"{path} exists; add --force to overwrite it")


def write_atomically(path: Path, data: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{secrets.token_hex(6)}.partial")
        try:
            with partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error
