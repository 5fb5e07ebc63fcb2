"""`verify` passes only an archive that has all of its originals and can stand alone."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from archives import PACK, RESTORE, VERIFY, save_small
from helpers import FAST, PINNED, film, photo, save
from PIL import Image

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
