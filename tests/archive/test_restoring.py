"""A tree is packed and restored as it was, and nothing beside it is touched."""

import os
import shutil
from pathlib import Path

import pytest
from archives import LOSSY, PACK, RESTORE, VERIFY, comes_back, save_small
from helpers import FAST, PINNED, quick, save
from trees import snapshot

from bayesinr.archive.catalogue import CATALOGUE
from bayesinr.runtime.files import partial_stem

RELEASE_3 = Path(__file__).parent / "release-3"  # Release 3 wrote this archive. Never change it.


@pytest.mark.parametrize("link", ["a.png", "notes.txt", "x", "a.bin"])
def test_force_never_writes_through_a_link(cli, link):
    save_small("in/a.png"), save_small("in/x/b.png"), Path("in/notes.txt").write_text("notes")
    Path("outside").mkdir(), Path("outside/file").write_text("mine")
    before, is_packing = snapshot("outside"), link == "a.bin"
    assert cli(*PACK).status == 0
    place = Path("out" if is_packing else "back", link)
    place.parent.mkdir(exist_ok=True), place.unlink(missing_ok=True)
    place.symlink_to("../outside" if link == "x" else "../outside/file")
    ran = cli(*(PACK if is_packing else RESTORE), "--force")
    assert snapshot("outside") == before
    assert ran.status == place.is_symlink() == (link == "x")


@pytest.mark.slow
def test_an_archive_of_release_3_restores_and_can_be_added_to(cli):
    (
        shutil.copytree(RELEASE_3 / "archive", "out"),
        shutil.copytree(RELEASE_3 / "originals", "in"),
    )
    assert cli("decompress", "-r", "out", "-o", "old", "--copy-others").status == 0
    Path("old/x/Dr").rename("old/x/Dr. Smith chest CT")  # Release 3 did not keep that name.
    before, after = ({k: v.get("content") for k, v in snapshot(x).items()} for x in ("in", "old"))
    assert before == after
    assert "would come back as Dr " in cli(*VERIFY).err
    stored = {x: x.read_bytes() for x in Path("out").rglob("*.bin")}
    save_small("in/a.bmp"), save_small("in/x/b.jpg")
    assert comes_back(cli) and all(x.read_bytes() == data for x, data in stored.items())


def test_a_restore_leaves_a_folder_of_other_things_as_it_is(cli):
    save_small("in/a.png"), Path("in").chmod(0o777), cli(*PACK)
    Path("back").mkdir(0o700), Path("back/mine").touch()
    assert cli(*RESTORE).status == 0 and os.stat("back").st_mode & 0o777 == 0o700


@pytest.mark.parametrize("name", ["raw.cr3", ".hidden.jpg", "cut.jpg", "earlier.bin"])
def test_an_image_that_cannot_be_stripped_is_not_copied(cli, name):
    jpeg = save("a.jpg").read_bytes()
    save_small("in/a.png"), Path("in/notes.txt").touch()
    contents = {"cut.jpg": jpeg[:700], "earlier.bin": quick("a.jpg", lossless=True)}
    Path("in", name).write_bytes(contents.get(name, jpeg))
    ran = cli("compress", "in", "-o", "out", "--strip-metadata", "--copy-others", "--quiet", *FAST)
    assert ran.refused(name, "cannot strip")
    assert sorted(os.listdir("out")) == [CATALOGUE, "a.bin", "notes.txt"]


def test_a_tree_is_mirrored_both_ways_with_its_times(cli):
    for name in ("a.png", "x/a.png", "x/y/b.jpg"):
        os.utime(save(Path("in", name)), (10**9, 10**9))
    Path("in/x/loop").symlink_to("..")
    ran = cli("compress", "in", "-o", "flat", *FAST)
    assert ran.status == 0 and "-r" in ran.err and "1 file written" in ran.err
    Path("out/x").mkdir(parents=True)
    left = Path("out/x", f"{partial_stem(Path('a.bin'))}.0.partial")
    left.touch()
    assert cli("compress", "-r", "in", "-o", "out", *FAST).status == 0 and not left.exists()
    assert cli("decompress", "-r", "out", "-o", "back", "--format", "tif").status == 0
    made = sorted(Path("back").rglob("*.tif"))
    assert [x.as_posix() for x in made] == ["back/a.tif", "back/x/a.tif", "back/x/y/b.tif"]
    assert {x.stat().st_mtime for x in made} == {10**9}


@pytest.mark.slow
def test_an_own_prior_travels_with_its_files(cli):
    save("in/x/y/a.png")
    shutil.copy(PINNED / "user.safetensors", mine := Path("mine.weights"))
    assert cli("compress", "-r", "in", "-o", "out", "--prior", mine, *FAST).status == 0
    mine.unlink()
    (copy,) = Path("out").rename("moved").glob("*.safetensors")
    assert cli("decompress", "moved/x/y/a.bin").status == 0
    ran = cli("verify", "-r", "moved", "--against", "in", *LOSSY)
    assert ran.status == 0 and copy.name in ran.out
    assert cli("compress", "-r", "in", "-o", "shipped", *FAST).status == 0
    assert not [*Path("shipped").rglob("*.safetensors")]
    assert "prior photo3" in cli("verify", "-r", "shipped").out


def test_a_subfolders_time_is_lost_with_the_catalogue(cli):
    save_small("in/x/a.png"), cli(*PACK), Path("out", CATALOGUE).unlink()
    assert cli(*VERIFY, "--quiet").refused("out/x", "time", "--allow attributes")
    assert comes_back(cli)
