"""Trees, batches that are run again, `verify`, thumbnails and cut files."""

import errno
import io
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import PINNED, QUICK_PHOTO, photo, psnr, python, quick, save, save_several
from PIL import Image, ImageCms

import bayesinr
from bayesinr.archive.catalogue import CATALOGUE
from bayesinr.archive.scan import find_images
from bayesinr.cli import app
from bayesinr.codecs.photo import context_model
from bayesinr.encode import pipeline
from bayesinr.runtime.files import partial_stem

FAST = ("--effort", "fast")
LOSSY = ("--allow", "lossy")


def forget(folder):
    """As release 1 left a folder."""
    Path(folder, CATALOGUE).unlink()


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


def test_verify(cli):
    save_several("in/x", 3)
    rows = cli("compress", "-r", "in", "-o", "out", *FAST, "--json").rows
    before = {x: x.stat().st_mtime_ns for x in Path().rglob("*")}
    ran = cli("verify", "-r", "out", "--against", "in", *LOSSY, "--json")
    assert ran.status == 0 and [x["psnr"] for x in ran.rows] == pytest.approx(
        [x["psnr"] for x in rows]
    )
    assert before == {x: x.stat().st_mtime_ns for x in Path().rglob("*")}
    save("in/x/0.jpg")
    Path("out/x/1.bin").write_bytes(Path("out/x/1.bin").read_bytes()[:-1])
    shutil.copy(PINNED / "small-user.bin", "out/x/2.bin")
    ran = cli("verify", "-r", "out", "--against", "in", *LOSSY, "--json")
    faults = {Path(x["input"]).name: x["error"] for x in ran.rows if not x["ok"]}
    assert ran.status == 1 and faults.keys() == {"0.jpg", "1.bin", "2.bin"}
    assert (
        "no compressed" in faults["0.jpg"]
        and "checksum" in faults["1.bin"]
        and "prior" in faults["2.bin"]
    )


def test_verify_pairs_a_named_file_by_the_end_of_its_path(cli):
    save("in/a.png", photo(top=200))
    save("in/x/a.png")
    cli("compress", "-r", "in", "-o", "out", *FAST)
    ran = cli("verify", "-r", "out/x/a.bin", "out/a.bin", "--against", "in", *LOSSY, "--json")
    assert ran.status == 0
    assert [Path(x["original"]) for x in ran.rows] == [Path("in/x/a.png"), Path("in/a.png")]


def test_a_batch_says_once_what_its_options_lose(cli):
    save_several("in", 3)
    cli("compress", "in", "-o", "out", *FAST)
    ran = cli("decompress", "out", "-o", "small", "--size", "16", "--format", "jpg", "--json")
    assert [ran.err.count(x) for x in ("is lossy", "resampled", "in 3 files")] == [1, 1, 2]
    assert [len(x["losses"]) for x in ran.rows] == [2, 2, 2]


def test_verify_approves_no_original_that_holds_more(cli):
    save("in/a.gif", save_all=True, append_images=[Image.fromarray(photo(top=300))])
    assert cli("compress", "in", "-o", "out", *FAST).status == 0
    ran = cli("verify", "out", "--against", "in", *LOSSY)
    assert ran.status == 1 and "first frame of 2" in ran.err
    assert cli("verify", "out", "--against", "in", "--allow", "lossy,pictures").status == 1
    assert cli("verify", "out", "--against", "in", "--allow", "lossy,frames").status == 0


@pytest.mark.parametrize(
    ("name", "start", "status"), [("b.jxl", b"\xff\x0a", 1), ("b.nef", b"", 1), ("b.txt", b"b", 0)]
)
def test_a_picture_that_is_not_read_is_not_archived(cli, name, start, status):
    save("in/a.png").with_name(name).write_bytes(start)
    ran = cli("compress", "in", "-o", "out", *FAST)
    assert ran.status == 0 and (name in ran.err) == status
    assert name in cli("verify", "out", "--against", "in").err
    ran = cli("verify", "out", "--against", "in", "--allow", "lossy,other-files", "--json")
    assert ran.status == status == sum(not x["ok"] for x in ran.rows)


def test_originals_in_the_output_folder_are_named(cli):
    save("in/a.png")
    save("in/out/b.png")
    assert "output folder" in cli("compress", "-r", "in", "-o", "in/out", *FAST).err
    ran = cli("verify", "-r", "in/out", "--against", "in")
    assert ran.status == 1 and "inside the originals" in ran.err


def test_a_source_that_changes_during_a_run_gets_no_result(cli, monkeypatch):
    def changing(*given, real=pipeline.make_plan):
        save("in/a.png", photo(top=300))
        return real(*given)

    save("in/a.png")
    monkeypatch.setattr(pipeline, "make_plan", changing)
    ran = cli("compress", "in", "-o", "out", "--lossless")
    assert ran.status == 1 and "a.png: it changed" in ran.err and not Path("out/a.bin").exists()


def test_a_single_file_keeps_its_folders_catalogue_true(cli):
    cli("compress", save("in/a.jpg").parent, "-o", "out", *FAST)
    cli("compress", save("in/a.jpg", comment="new"), "-o", "out/a.bin", "--force", *FAST)
    assert cli("verify", "out", "--against", "in", *LOSSY).status == 0


@pytest.mark.parametrize("hidden", [(200, 7, 200), photo(48, 48)], ids=["flat", "a picture"])
def test_a_drawing_is_lossless_only_with_its_hidden_colours(cli, hidden):
    pixels, is_flat = np.zeros((48, 48, 4), np.uint8), isinstance(hidden, tuple)
    pixels[..., :3] = hidden
    pixels[10:30, 10:30] = 255, 0, 0, 255
    (row,) = cli("compress", save("in/a.png", pixels).parent, "-o", "out", *FAST, "--json").rows
    is_whole = (bayesinr.decompress_array(Path("out/a.bin").read_bytes()) == pixels).all()
    assert row["psnr"] is None and row["lossless"] == is_whole == is_flat
    assert cli("info", "out/a.bin", "--json").rows[0]["lossless"] == is_flat
    ran = cli("verify", "out", "--against", "in")
    assert (ran.status, "exact" in ran.out, "hidden-colour" in ran.err) == (
        not is_flat,
        is_flat,
        not is_flat,
    )


def test_verify_says_what_reading_an_original_lost(cli):
    Path("in").mkdir()
    Image.fromarray(photo()).convert("CMYK").save("in/a.tif")
    cli("compress", "in", "-o", "out", *FAST)
    ran = cli("verify", "out", "--against", "in", *LOSSY)
    assert ran.status == 1 and "a.tif: converted from CMYK" in ran.err


def test_verify_converts_every_page_as_compress_did(cli):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    Path("in").mkdir()
    with tifffile.TiffWriter("in/a.tif") as tiff:
        for top in (100, 200):
            long = swapped + np.random.default_rng(0).bytes(2000)
            tiff.write(photo(top=top), iccprofile=long, metadata=None)
    assert "sRGB" in cli("compress", "in/a.tif", "-o", "out/a.bin", "--bytes", "1500", *FAST).err
    assert cli("verify", "out", "--against", "in", *LOSSY).status == 1
    assert cli("verify", "out", "--against", "in", "--allow", "lossy,colour").status == 0


def test_a_disk_that_sets_no_times_is_written_to(cli, monkeypatch):
    def refuse(*given, **options):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "utime", refuse)
    assert cli("compress", save("a.png"), *FAST).status == 0 and Path("a.bin").exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [("raise MemoryError", "out of memory"), ("os.abort()", "its reader crashed")],
)
def test_a_readers_failure_costs_a_batch_that_file_alone(cli, monkeypatch, fault, words):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        f"import os, PIL.GifImagePlugin as gif\ndef load(_): {fault}\ngif.GifImageFile.load = load"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    save(save_several("in", 3) / "1a.gif")
    ran = cli("compress", "in", "-o", "out", *FAST)
    assert ran.status == 1 and f"1a.gif: {words}" in ran.err and "3 files written" in ran.err
    made = bayesinr.compress_many(["in/1a.gif", "in/2.png"], effort="fast")
    assert [isinstance(x, bytes) for x in made] == [False, True]


def test_force_keeps_permissions(cli):
    Path("a.bin").touch(0o600)
    assert cli("compress", save("a.png"), "--force", *FAST).status == 0
    assert Path("a.bin").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's devices")
def test_standard_output_by_its_name_when_full_and_in_ascii(tmp_path):
    save(tmp_path / "in" / "é.png")
    save(tmp_path / "in" / "z.png")
    program = ("-m", "bayesinr", "compress", *FAST, "--force")
    assert python(*program, "in/z.png", "-o", "/dev/stdout", cwd=tmp_path).stdout == quick(photo())
    ran = python(*program, "in", "-o", "ascii", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert ran.returncode == 0 and b"\\xe9.bin" in ran.stdout
    with open("/dev/full", "w") as full:
        command = [sys.executable, *program, "in", "-o", "out"]
        ran = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=-1, text=True, check=False)
    assert ran.returncode == 1 and ran.stderr.count("standard output") == 1
    assert "Traceback" not in ran.stderr and len([*(tmp_path / "out").glob("*.bin")]) == 2


def test_wildcards_are_expanded_on_windows(cli, monkeypatch):
    save(save_several(".", 2) / "photo[1].png")
    save("photo1.png")
    monkeypatch.setattr(app, "os", types.SimpleNamespace(name="nt"))
    for pattern, made in (("photo[1].png", {"photo[1]"}), ("?.png", {"photo[1]", "0", "1"})):
        monkeypatch.setattr(sys, "argv", ["bayesinr", "compress", pattern, *FAST])
        with pytest.raises(SystemExit):
            app.run(None)
        assert {x.stem for x in Path().glob("*.bin")} == made


def test_a_file_made_during_a_fit_still_opens(tmp_path):
    (tmp_path / "c.toml").write_text(QUICK_PHOTO)
    path, files = tmp_path / "p.safetensors", set()

    def watch(_):
        if path.exists():
            files.add(quick(photo(), prior=path))

    bayesinr.fit_prior(photo(), path, config=tmp_path / "c.toml", progress=watch)
    assert len(files) > 1
    for data in files:
        (tmp_path / "a.bin").write_bytes(data)
        assert bayesinr.decompress(data, prior=path) == next(
            bayesinr.decompress_many([tmp_path / "a.bin"])
        )


def test_a_fit_that_diverges_fails_and_a_flipped_bit_is_found(cli):
    save_several("in", 1, 48, 48)
    Path("in/cut.png").write_bytes(Path("in/0.png").read_bytes()[:500])
    Path("c.toml").write_text(QUICK_PHOTO)
    Path("wild.toml").write_text(
        'kind = "photo"\n[fit]\nsteps = 30\ncrop = 24\ncrops = 1\nlearning_rate = 0.1\n'
        'grown_from = "photo1"'  # From random weights, a wild fit may end no worse by luck.
    )
    ran = cli("fit-prior", "in", "--config", "wild.toml", "-o", "wild.safetensors")
    assert ran.status == 1 and "diverged" in ran.err
    assert cli("fit-prior", "in", "--config", "c.toml").status == 0
    whole = Path("prior.safetensors").read_bytes()
    for place in [*range(0, 900, 7), *range(900, len(whole), 997)]:
        Path("bad").write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(bayesinr.PriorError):
            bayesinr.load_prior("bad")


def test_a_thumbnail_stops_at_a_coarse_level(monkeypatch):
    pixels, seen, enter = photo(300, 411, 0, 0), [], context_model.enter_level
    data = quick(pixels)
    monkeypatch.setattr(
        context_model, "enter_level", lambda x, y: (seen.append(x.index), enter(x, y))
    )
    with pytest.warns(bayesinr.LossWarning, match="resampled"):
        small = bayesinr.decompress(data, size=40)
    right = Image.fromarray(pixels).resize((40, 29), Image.Resampling.LANCZOS)
    assert min(seen) == 3 and psnr(small, right) > 32
    bayesinr.register_pillow_plugin()
    (image := Image.open(io.BytesIO(data))).thumbnail((40, 30))
    assert min(seen) == 2 and psnr(image, right) > 32


def test_more_bytes_give_a_better_picture(cli):
    pixels = np.dstack([photo(256, 256, 0, 100), np.tri(256, dtype=np.uint8) | 254])
    data, psnrs = quick(pixels, bytes=4000), []
    for length in range(340, len(data) - 200, 340):
        with pytest.warns(
            bayesinr.LossWarning, match=f"{length:,} bytes that arrived.*not be checked"
        ):
            cut, padded = (
                bayesinr.decompress(data[:length] + bytes(n), partial=True) for n in (0, 999)
            )
        assert cut == padded
        psnrs.append(psnr(cut, pixels[..., :3]))
    assert psnrs == sorted(psnrs) and psnrs[0] > 16 and psnrs[-1] > 29
    assert bayesinr.decompress(data + bytes(50), partial=True) == bayesinr.decompress(data)
    Path("a.bin").write_bytes((PINNED / "detailed.bin").read_bytes()[:3000])  # Release 1's.
    assert cli("decompress", "a.bin").refused("a.bin", "--partial")
    assert cli("decompress", "a.bin", "--partial").status == 0
    assert psnr(Image.open("a.decoded.png"), Image.open(PINNED / "detailed.png")) > 20
    Path("b.bin").write_bytes(quick(photo(), prior="bayes")[:-40])
    assert cli("decompress", "b.bin", "--partial").refused("b.bin", "whole")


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


def test_a_result_is_no_more_readable_than_its_source(cli):
    modes = {"": 0o750, "x": 0o700, "x/a.png": 0o600, "b.png": 0o640, "notes.txt": 0o400}
    save("in/x/a.png"), save("in/b.png"), Path("in/notes.txt").touch()
    for name, mode in modes.items():
        Path("in", name).chmod(mode)
    assert cli("compress", "-r", "in", "-o", "out", "--copy-others", *FAST).status == 0
    assert cli("decompress", "-r", "out", "-o", "back", "--copy-others").status == 0
    for name, mode in modes.items():
        paths = Path("out", name.replace(".png", ".bin")), Path("back", name)
        assert [x.stat().st_mode & 0o777 for x in paths] == [mode, mode], name
    assert Path("out", CATALOGUE).stat().st_mode & 0o777 == 0o600
    Path("open.bin").touch(0o666)
    assert cli("compress", "in/x/a.png", "-o", "open.bin", "--force", *FAST).status == 0
    assert Path("open.bin").stat().st_mode & 0o777 == 0o600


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


def odd_tree():
    save("in/a.png"), save("in/x/b.png"), save("in/.hidden/c.png"), Path("in/empty").mkdir()
    for name in ("a.xmp", ".profile", "x/firmware.bin"):
        Path("in", name).write_text(name)
    Path("in/broken").symlink_to("nowhere")
    return {"a.xmp", ".profile", "firmware.bin", "c.png", "broken"}


def faults_of(cli, *arguments):
    ran = cli("verify", *arguments, "--json")
    faults = {Path(row["input"]).name for row in ran.rows if not row["ok"]}
    assert ran.status == bool(faults)
    return faults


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


def test_files_beside_their_originals_are_no_copies_of_the_others(cli):
    save("in/a.png").with_name("notes.txt").touch()
    assert cli("compress", "in", "--lossless").status == 0
    assert faults_of(cli, "in", "--against", "in") == {"in"}
    assert faults_of(cli, "in/a.bin", "--against", "in") >= {"a.bin", "notes.txt"}


def test_an_unreadable_folder_fails_alone(cli, monkeypatch):
    def listed(path, real=Path.iterdir):
        if path == Path("in/locked"):  # Permissions would not stop root.
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    save("in/locked/a.png"), save("in/open/b.png")
    monkeypatch.setattr(Path, "iterdir", listed)
    ran = cli("compress", "-r", "in", "-o", "out", *FAST)
    assert ran.status == 1 and "locked: Permission" in ran.err and Path("out/open/b.bin").exists()
    assert faults_of(cli, "-r", "out", "--against", "in", "--allow", "lossy,other-files") == {
        "locked"
    }


def test_fit_prior_reads_the_linked_folders_that_compress_does(cli):
    save("elsewhere/a.png"), save("in/b.png"), Path("in/link").symlink_to("../elsewhere")
    assert find_images([Path("in")]) == [Path("in/b.png"), Path("in/link/a.png")]


def test_a_raw_file_and_its_jpeg_are_both_kept(cli):
    save("in/IMG_1.JPG").with_suffix(".CR3").write_bytes(raw := b"\0\0\0\x18ftypcrx " + bytes(99))
    assert cli("compress", "in", "-o", "out", "--lossless").status == 0
    assert not faults_of(cli, "out", "--against", "in")
    assert cli("decompress", "out", "-o", "back").status == 0
    assert Path("back/IMG_1.CR3").read_bytes() == raw and Path("back/IMG_1.JPG").exists()
    assert cli("decompress", "out/IMG_1.CR3.bin", "-o", "a.png").refused("cannot be converted")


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


def test_files_that_would_go_with_their_originals_are_named(cli):
    assert cli("compress", save("in/x/a.png"), "--lossless").status == 0
    assert faults_of(cli, "-r", "in", "--against", "in") == {"in"}
    Path("out").mkdir(), Path("out/x").symlink_to("../in/x")
    assert "a.bin" in faults_of(cli, "-r", "out", "--against", "in")


def test_one_file_is_paired_with_one_original_whatever_their_names(cli):
    assert cli("compress", save("a.png"), "-o", "b.bin", "--lossless").status == 0
    assert not faults_of(cli, "b.bin", "--against", "a.png")
