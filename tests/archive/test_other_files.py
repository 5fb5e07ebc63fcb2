"""A file that is no readable image is copied into an archive, or `verify` names it."""

import os
from pathlib import Path

import pytest
from archives import faults_of
from helpers import save


def odd_tree():
    """Make a folder `in`, and return the names in it that `compress` does not take as images."""
    save("in/a.png"), save("in/x/b.png"), save("in/.hidden/c.png"), Path("in/empty").mkdir()
    for name in ("a.xmp", ".profile", "x/firmware.bin"):
        Path("in", name).write_text(name)
    Path("in/broken").symlink_to("nowhere")
    return {"a.xmp", ".profile", "firmware.bin", "c.png", "broken"}


@pytest.mark.slow
def test_all_that_has_no_file_is_a_fault(cli):
    others = odd_tree()
    assert cli("compress", "-r", "in", "-o", "out", "--lossless").status == 0
    given = "out", "--against", "in"
    assert faults_of(cli, "-r", *given) == others
    assert faults_of(cli, *given) == others | {"b.png", "empty"}
    assert faults_of(cli, "-r", *given, "--allow", "other-files") == {".profile", "c.png"}
    assert not faults_of(cli, "-r", *given, "--allow", "other-files,hidden-files")
    assert cli("verify", *given, "--allow", "all").status == 2
    Path("in/new").mkdir()
    Path("out/a.xmp").symlink_to("../in/a.xmp")  # It would not outlive the original.
    assert faults_of(cli, "-r", *given) == others | {"new"}


@pytest.mark.slow
def test_the_other_files_are_carried_there_and_back(cli):
    odd_tree()
    command = "compress", "-r", "in", "-o", "out", "--lossless", "--copy-others"
    assert "5 copied" in cli(*command).err and "7 done before" in cli(*command).err
    assert not faults_of(cli, "-r", "out", "--against", "in") and not faults_of(cli, "-r", "out")
    assert cli("decompress", "-r", "out", "-o", "back", "--copy-others").status == 0
    ours, theirs = ({x.relative_to(top) for x in Path(top).rglob("*")} for top in ("in", "back"))
    assert ours == theirs and Path("back/x/firmware.bin").read_text() == "x/firmware.bin"
    Path("in/a.xmp").write_text("A.xmp")
    assert faults_of(cli, "-r", "out", "--against", "in") == {"a.xmp"}
    assert cli(*command).status == 1 and Path("out/a.xmp").read_text() == "a.xmp"


@pytest.mark.slow
def test_a_raw_file_and_its_jpeg_are_both_kept(cli):
    save("in/IMG_1.JPG").with_suffix(".CR3").write_bytes(raw := b"\0\0\0\x18ftypcrx " + bytes(99))
    assert cli("compress", "in", "-o", "out", "--lossless").status == 0
    assert not faults_of(cli, "out", "--against", "in")
    assert cli("decompress", "out", "-o", "back").status == 0
    assert Path("back/IMG_1.CR3").read_bytes() == raw and Path("back/IMG_1.JPG").exists()
    assert cli("decompress", "out/IMG_1.CR3.bin", "-o", "a.png").refused("cannot be converted")


@pytest.mark.slow
def test_an_archive_takes_shared_stems_and_damaged_images(cli):
    names = {
        save("in/a.png").name,
        save("in/a.jpg").name,
        save("in/b.png").name,
        "b.bin",
        "cut.jpg",
    }
    Path("in/b.bin").write_text("another program's")
    Path("in/cut.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:700])
    ran = cli("compress", "in", "-o", "out", "--lossless", "--copy-others")
    assert ran.status == 1 and "cut.jpg" in ran.err and not faults_of(cli, "out", "--against", "in")
    assert cli("decompress", "out", "-o", "back", "--copy-others").status == 0
    assert {*os.listdir("back")} == names
