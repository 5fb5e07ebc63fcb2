"""`verify` passes only an archive that has all of its originals and can stand alone."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from archives import LOSSY, PACK, RESTORE, VERIFY, faults_of, save_small
from helpers import FAST, PINNED, film, photo, save, save_several
from PIL import Image, ImageCms

import bayesinr
from bayesinr.archive import verify


def test_an_archive_inside_its_originals_fails(cli):
    save_small("photos/a.png")
    assert cli("compress", "photos", "-o", "photos/archive", "--lossless").status == 0
    Path("elsewhere").symlink_to("photos/archive")
    for archive in ("photos/archive", "elsewhere"):
        ran = cli("verify", "-r", archive, "--against", "photos", "--quiet")
        assert ran.refused("inside the originals")


@pytest.mark.parametrize("place", ["above", "data", "named", "link"])
def test_an_archive_that_needs_a_prior_from_outside_fails(cli, data_folder, place):
    save_small("in/a.png")
    cli("compress", "in", "-o", "out", "--prior", PINNED / "user.safetensors", "--psnr", 20, *FAST)
    (inside,) = Path("out").glob("*.safetensors")
    outside = shutil.copy(inside, data_folder if place == "data" else ".")
    command = (*VERIFY, "--allow", "lossy", "--quiet", *["--prior", outside] * (place == "named"))
    assert cli(*command).status == 0
    inside.unlink()
    if place == "link":
        inside.symlink_to(Path(outside).absolute())
    assert cli(*command).refused("a.bin", "outside the archive")
    assert cli("verify", "out").status == 0


@pytest.mark.slow
def test_an_archive_that_needs_a_reference_from_outside_fails(cli):
    first, second = film(2)
    cli("compress", save("key.png", first), *FAST)
    cli("compress", save("in/a.png", second).parent, "-o", "out", "--reference", "key.bin", *FAST)
    assert cli(*VERIFY, "--allow", "lossy", "--quiet").refused("key.bin", "outside the archive")
    shutil.copy("key.bin", "out")
    assert cli(*VERIFY, "--allow", "lossy").status == 0


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        (("--bytes", 30), "lossy"),
        (("--max-error", 3), "bounded"),
        (("--max-error", 3, "--strip-metadata"), "bounded"),
    ],
)
def test_moved_samples_are_a_loss(cli, options, kind):
    assert cli("compress", save("in/a.png").parent, "-o", "out", *options, *FAST).status == 0
    (row,) = cli(*VERIFY, "--json").rows
    assert not row["ok"] and row["loss_kinds"] == [kind]
    assert cli(*VERIFY, "--allow", *{"lossy", "bounded"} - {kind}).status == 1
    assert cli(*VERIFY, "--allow", kind).status == 0


@pytest.mark.parametrize("options", [("--quality", 50), ("--max-error", 3)])
@pytest.mark.parametrize(
    "named", [("-r", "out", "--against", "in"), ("out/a.bin", "--against", "in")]
)
def test_an_original_that_changed_a_little_fails(cli, options, named):
    cli("compress", save("in/a.png").parent, "-o", "out", *options, *FAST)
    pixels = np.array(Image.open("in/a.png"))
    pixels[0, 0, 0] ^= 1
    save("in/a.png", pixels)
    ran = cli("verify", *named, "--allow", "lossy,bounded,attributes", "--quiet")
    assert ran.refused("not made from in/a.png")


@pytest.mark.parametrize("change", ["rewritten", "added"])
def test_an_original_that_changes_during_the_run_fails(cli, monkeypatch, change):
    def compare_then_change(*arguments, real=verify.match_decoded):
        match, before = real(*arguments), os.stat("in/a.png")
        save_small("in/a.png" if change == "rewritten" else "in/x/new.png", 200)
        os.utime("in/a.png", ns=(before.st_atime_ns, before.st_mtime_ns))
        return match

    save_small("in/a.png"), Path("in/x").mkdir(), cli(*PACK)
    monkeypatch.setattr(verify, "match_decoded", compare_then_change)
    ran = cli(*VERIFY)
    assert ran.status == 1 and "changed during this run" in ran.err
    assert ("new.png" in ran.err) == (change == "added")


@pytest.mark.slow
def test_an_archive_may_hold_more_than_its_originals(cli):
    save_small("in/a.png"), cli(*PACK), Path("in/a.png").unlink(), save_small("in/a.jpg", 200)
    assert cli(*PACK).status == cli(*VERIFY).status == cli(*RESTORE).status == 0
    assert sorted(os.listdir("back")) == ["a.jpg", "a.png"]


@pytest.mark.parametrize("named", [("in", "out"), ("in/a.jpg", "a.bin")])
def test_a_jpeg_that_is_kept_without_its_place_lacks_only_that(cli, named):
    source, result = named
    exif = Image.Exif()
    exif.get_ifd(0x8825)[2] = (1.0, 2.0, 3.0)
    save("in/a.jpg", photo(200, 200), quality=10, exif=exif)
    assert cli("compress", source, "-o", result, "--quality", 95, *FAST).status == 0
    (row,) = cli("verify", result, "--against", source, "--json").rows
    assert row["loss_kinds"] == ["private"] and row["psnr"] is None


@pytest.mark.slow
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


def test_files_beside_their_originals_are_no_copies_of_the_others(cli):
    save("in/a.png").with_name("notes.txt").touch()
    assert cli("compress", "in", "--lossless").status == 0
    assert faults_of(cli, "in", "--against", "in") == {"in"}
    assert faults_of(cli, "in/a.bin", "--against", "in") >= {"a.bin", "notes.txt"}


def test_files_that_would_go_with_their_originals_are_named(cli):
    assert cli("compress", save("in/x/a.png"), "--lossless").status == 0
    assert faults_of(cli, "-r", "in", "--against", "in") == {"in"}
    Path("out").mkdir(), Path("out/x").symlink_to("../in/x")
    assert "a.bin" in faults_of(cli, "-r", "out", "--against", "in")


def test_one_file_is_paired_with_one_original_whatever_their_names(cli):
    assert cli("compress", save("a.png"), "-o", "b.bin", "--lossless").status == 0
    assert not faults_of(cli, "b.bin", "--against", "a.png")
