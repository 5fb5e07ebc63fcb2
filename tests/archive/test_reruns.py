"""A batch that is run again finishes its work, and redoes none of it."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from archives import LOSSY, PACK, VERIFY, comes_back, save_small
from helpers import FAST, film, photo, save, save_several

from bayesinr.archive.catalogue import CATALOGUE
from bayesinr.encode import pipeline


@pytest.mark.parametrize("other", ["day/other", "far/from/here"])
def test_force_keeps_a_reference_that_another_folder_needs(cli, other):
    first, second = film(2)
    cli("compress", save("key.png", first), "-o", "day/keys/key.bin", *FAST)
    reference = ("--reference", "day/keys/key.bin")
    cli("compress", save("a.png", second), "-o", f"{other}/a.bin", *reference, *FAST)
    if other == "day/other":  # Release 3 left no note of such a folder.
        Path("day/keys/.bayesinr-dependents").unlink()
    assert "keeps" in cli("compress", "a.png", "-o", "day/keys/key.bin", "--force", *FAST).err
    assert cli("verify", f"{other}/a.bin", *reference).status == 0


def test_a_rerun_records_new_attributes_and_compresses_nothing(cli):
    save_small("in/a.png").chmod(0o644), cli(*PACK), Path("in/a.png").chmod(0o600)
    assert cli(*VERIFY, "--quiet").refused("mode", "--allow attributes")
    assert "1 done before" in cli(*PACK).err and os.stat("out/a.bin").st_mode & 0o777 == 0o600
    assert comes_back(cli)


@pytest.mark.slow
def test_a_run_that_was_killed_is_finished_by_the_next(cli):
    save_small("in/a.png"), save_small("in/b.png", 200), cli(*PACK)
    path = Path("out", CATALOGUE)
    path.write_bytes(path.read_bytes()[:-150])
    assert comes_back(cli)


def forget(folder):
    """Delete a folder's catalogue, so that it is as release 1 left it."""
    Path(folder, CATALOGUE).unlink()


@pytest.mark.slow
@pytest.mark.parametrize("has_catalogue", [True, False])
@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_only_a_whole_file_of_that_picture_counts_as_done(cli, prior, has_catalogue):
    command = ("compress", save_several("in", 4), "-o", "out", "--prior", prior, *FAST)
    assert cli(*command).status == 0
    if not has_catalogue:
        forget("out")
    Path("out/0.bin").write_bytes(b"")
    Path("out/1.bin").write_bytes(Path("out/1.bin").read_bytes()[:-9])
    times = os.stat("in/2.png")
    os.utime(save("in/2.png", photo(32, 32, 300, 300)), ns=(times.st_atime_ns, times.st_mtime_ns))
    before, ran = Path("out/2.bin").read_bytes(), cli(*command)
    assert ran.status == 1 and "3 failed, 1 done before" in ran.err
    assert "another file" in ran.err and Path("out/2.bin").read_bytes() == before
    assert cli(*command, "--force").status == 0 and "4 done before" in cli(*command).err


def test_the_catalogue_tells_apart_pictures_that_are_nearly_alike(cli):
    save("d1/a.png")
    save("d2/a.png", photo() ^ 1)
    assert cli("compress", "d1", "-o", "out", *FAST).status == 0
    assert cli("compress", "d2", "-o", "out", *FAST).status == 1
    assert cli("verify", "out", "--against", "d2", *LOSSY).status == 1


def test_decompress_checks_what_exists_too(cli):
    cli("compress", save_several("in", 3), "-o", "out", *FAST)
    assert cli("decompress", "out", "-o", "back").status == 0
    Path("back/0.png").write_bytes(Path("back/0.png").read_bytes()[:500])
    shutil.copy("back/2.png", "back/1.png")
    assert "2 failed, 1 done before" in cli("decompress", "out", "-o", "back").err
    assert "3 failed" in cli("decompress", "out", "-o", "back", "--size", 9).err


def test_a_source_that_changes_during_a_run_gets_no_result(cli, monkeypatch):
    def changing(*given, real=pipeline.make_plan):
        save("in/a.png", photo(top=300))
        return real(*given)

    save("in/a.png")
    monkeypatch.setattr(pipeline, "make_plan", changing)
    ran = cli("compress", "in", "-o", "out", "--lossless")
    assert ran.status == 1 and "a.png: it changed" in ran.err and not Path("out/a.bin").exists()


@pytest.mark.slow
@pytest.mark.parametrize("has_catalogue", [True, False])
def test_a_rerun_skips_only_what_the_same_request_made(cli, has_catalogue):
    save("in/a.jpg", comment="A caption")
    given, others = ("compress", "in", "-o", "out", *FAST), [("--psnr", 50), ("--lossless",)]
    others += [("--psnr", 24, *x) for x in (("--strip-metadata",), ("--prior", "photo1"))]
    assert cli(*given, "--psnr", 24).status == 0
    if not has_catalogue:
        forget("out")
    before = Path("out/a.bin").read_bytes()
    for options in others:
        ran = cli(*given, *options)
        assert ran.status == 1 and "other options" in ran.err
    assert "1 done before" in cli(*given, "--psnr", 24).err
    assert Path("out/a.bin").read_bytes() == before


def test_of_two_runs_at_once_one_fails(cli, monkeypatch):
    def overtaken(*given, real=pipeline.make_plan):
        Path("a.bin").write_text("the other run's")
        return real(*given)

    def no_links(*given, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(pipeline, "make_plan", overtaken)
    for link in (os.link, no_links):
        monkeypatch.setattr(os, "link", link)
        assert cli("compress", save("a.png"), *FAST).refused("a.bin exists")
        assert Path("a.bin").read_text() == "the other run's"
        Path("a.bin").unlink()
    assert cli("compress", "a.png", "-o", "b.bin", *FAST).status == 0
    assert sorted(os.listdir()) == ["a.bin", "a.png", "b.bin"]
