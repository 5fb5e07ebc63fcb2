"""The catalogue follows its archive, and leads nowhere outside it."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from archives import LOSSY, PACK, RESTORE, VERIFY, comes_back, save_small
from helpers import FAST, save
from trees import snapshot

from bayesinr.archive import catalogue
from bayesinr.archive.catalogue import CATALOGUE
from bayesinr.archive.records import checked_line


def test_a_part_of_an_archive_follows_the_catalogue_above(cli):
    save_small("in/x/a.PNG").chmod(0o600)
    cli(*PACK)
    assert cli("verify", "out/x", "--against", "in/x").status == 0
    assert cli("decompress", "out/x", "-o", "back").status == 0
    assert snapshot("back") == snapshot("in/x")
    save_small("in/x/a.PNG", 200)
    assert cli("compress", "in/x", "-o", "out/x", "--lossless", "--force", *FAST).status == 0
    assert cli(*VERIFY).status == cli("verify", "out/x").status == 0


def test_a_catalogue_that_cannot_be_written_is_an_error(cli, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_small("in/a.png")
    with monkeypatch.context() as patch:
        patch.setattr(catalogue.Catalogue, "_append", full)
        ran = cli(*PACK)
    assert ran.status == 1 and CATALOGUE in ran.err and "No space" in ran.err
    assert comes_back(cli)


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "../outside/planted"},
        {"name": "/planted"},
        {"name": "link/planted"},
        {"stored": {"name": "../secret", "as": "copy", "sha256": "", "options": "", "losses": []}},
        {"mode": "rwx"},
    ],
    ids=str,
)
def test_a_strangers_catalogue_reaches_nothing_outside(cli, fields):
    Path("in").mkdir(), Path("outside").mkdir(), Path("in/planted").write_text("planted")
    Path("in/link").symlink_to("../outside")
    cli(*PACK)
    Path("out/link").mkdir(), shutil.copy("out/planted", "out/link")
    *lines, closing = Path("out", CATALOGUE).read_bytes().splitlines(keepends=True)
    record = next(x for x in map(json.loads, lines) if x["name"] == "planted")
    del record["crc32"]
    Path("out", CATALOGUE).write_bytes(b"".join([*lines, checked_line(record | fields), closing]))
    ran = cli(*RESTORE, "--force")
    assert not os.listdir("outside") and not os.path.exists("/planted")
    assert "damaged" in ran.err or "gets a new one" in ran.err


@pytest.mark.parametrize("harm", ["deleted", "damaged", "swapped", "folder", "line", "cut", "less"])
def test_with_no_originals_the_catalogue_is_checked(cli, harm):
    save_small("in/a.png"), save_small("in/x/b.png", 200), Path("in/notes.txt").write_text("notes")
    assert cli(*PACK).status == cli("verify", "-r", "out").status == 0
    path, lines = Path("out", CATALOGUE), Path("out", CATALOGUE).read_bytes()
    blamed = {
        "damaged": "notes.txt",
        "folder": "b.bin",
        "line": CATALOGUE,
        "cut": CATALOGUE,
        "less": CATALOGUE,
    }
    if harm == "deleted":
        Path("out/a.bin").unlink()
    elif harm == "damaged":
        Path("out/notes.txt").write_text("nodes")
    elif harm == "swapped":
        shutil.copy("out/x/b.bin", "out/a.bin")
    elif harm == "folder":
        shutil.rmtree("out/x")
    elif harm == "line":
        path.write_bytes(lines.replace(b"a.png", b"e.png"))
    elif harm == "less":
        path.write_bytes(b"".join(x for x in lines.splitlines(True) if b"notes.txt" not in x))
    else:
        path.write_bytes(b"".join(lines.splitlines(keepends=True)[:3]))
    assert cli("verify", "-r", "out", "--quiet").refused(blamed.get(harm, "a.bin"))
    assert cli(*RESTORE, "--quiet").refused(blamed.get(harm, "a.bin"))
    assert cli("forget", "out").status == 0
    assert cli("verify", "-r", "out").status == (harm in ("damaged", "swapped"))


def test_a_catalogue_that_only_links_out_of_the_archive_fails(cli):
    save_small("in/a.png"), cli(*PACK)
    Path("out", CATALOGUE).rename("moved"), Path("out", CATALOGUE).symlink_to("../moved")
    assert cli(*VERIFY, "--quiet").refused(CATALOGUE, "leads out")


def test_a_link_is_forgotten_by_its_place(cli):
    save_small("in/a.png"), Path("in/link").symlink_to("a.png"), Path("in/kept").symlink_to("a.png")
    cli(*PACK)
    assert cli("forget", "out/nothing").refused("no catalogue lists it")
    assert cli("forget", "out/link").status == cli(*RESTORE).status == 0
    assert sorted(os.listdir("back")) == ["a.png", "kept"]


def test_a_single_file_keeps_its_folders_catalogue_true(cli):
    cli("compress", save("in/a.jpg").parent, "-o", "out", *FAST)
    cli("compress", save("in/a.jpg", comment="new"), "-o", "out/a.bin", "--force", *FAST)
    assert cli("verify", "out", "--against", "in", *LOSSY).status == 0
