"""The archive tests pack a folder `in` into `out`, verify it, and restore it into `back`."""

from pathlib import Path

from helpers import FAST, photo, save
from trees import snapshot

PACK = ("compress", "-r", "in", "-o", "out", "--lossless", "--copy-others", *FAST)
VERIFY = ("verify", "-r", "out", "--against", "in")
RESTORE = ("decompress", "-r", "out", "-o", "back", "--copy-others")


def save_small(path, top=100, **options):
    """Save a photo of 12 x 12 pixels, which `top` chooses, and return its path."""
    return save(path, photo(12, 12, top), **options)


def comes_back(cli):
    """Assert that the folder `in` is packed, verifies, and is restored as it was."""
    for command in (PACK, VERIFY, RESTORE):
        ran = cli(*command)
        assert ran.status == 0, (command, ran.err)
    assert snapshot("back") == snapshot("in")
    return True


LOSSY = ("--allow", "lossy")


def faults_of(cli, *arguments):
    """Run `verify`, and return the names of the files that it finds fault with."""
    ran = cli("verify", *arguments, "--json")
    faults = {Path(row["input"]).name for row in ran.rows if not row["ok"]}
    assert ran.status == bool(faults)
    return faults
