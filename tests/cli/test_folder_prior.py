"""`compress` takes `prior.safetensors` from the current folder, and is never the worse for it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tifffile
from helpers import (
    FAST,
    decoded_psnr,
    deep,
    film,
    photo,
    python,
    quick,
    read_array,
    save,
    save_several,
)

import bayesinr
from bayesinr.codecs.bayes.front_end import BayesEncoder
from bayesinr.priors.prior import History, prior_bytes

PRIOR = Path("prior.safetensors")


def place_prior(name, steps=1):
    """Write a shipped prior's weights to the folder's prior, under an id of their own."""
    shipped = bayesinr.load_prior(name)
    PRIOR.write_bytes(prior_bytes(shipped.config, History(steps=steps), shipped.tensors))


def mixed_folder():
    """Write a photo with alpha and a measurement to the folder `in`."""
    alpha = photo(32, 32, 300, 100)[..., 0]
    save("in/photo.png", np.dstack([photo(32, 32), alpha]))
    tifffile.imwrite("in/scan.tif", deep(1, 96, 96)[..., 0])


def copies(folder="."):
    """Return the copies of priors that travel with a folder's files."""
    return list(Path(folder).glob("prior-*.safetensors"))


@pytest.mark.slow
def test_the_three_commands_chain(cli):
    save_several("photos", 2, 24, 24)
    assert "compress now uses it" in cli("fit-prior", "photos", "--minutes", 1e-6).out
    ran = cli("compress", save("image.png"), *FAST)
    assert "prior prior.safetensors" in ran.out
    assert [copy.read_bytes() for copy in copies()] == [PRIOR.read_bytes()]
    assert Path("image.bin").read_bytes() == quick("image.png", prior=PRIOR)
    PRIOR.unlink()
    assert cli("verify", "image.bin").status == 0
    assert cli("decompress", "image.bin").status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "effort", "priors"),
    [
        ("photo", "fast", [PRIOR.name, None]),
        ("bayes", "fast", [PRIOR.name, None]),
        ("exact", "default", ["photo3", PRIOR.name]),
    ],
)
def test_a_photo_stays_lossy_and_a_measurement_lossless(cli, kind, effort, priors):
    mixed_folder()
    place_prior(kind)
    ran = cli("compress", "in", "-o", "out", "--effort", effort, "--json")
    assert [row["lossless"] for row in ran.rows] == [False, True]
    assert [row["prior"] for row in ran.rows] == priors
    assert ran.err.count("prior.safetensors is not used") == 1
    PRIOR.unlink()
    verified = cli("verify", "out", "--against", "in", "--allow", "lossy", "--json")
    assert verified.status == 0
    assert [bool(row["prior"]) for row in verified.rows] == [bool(name) for name in priors]
    assert cli("decompress", "out", "-o", "back").status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("photo", ["--lossless"]),
        ("photo", ["--kl-bits", 400]),
        ("photo1", ["--tune", "eye"]),
        ("photo2", ["--sequence"]),
        ("bayes", ["--max-error", 2]),
        ("bayes", ["--focus", "0,0,8,8"]),
        ("bayes", ["--reference", "key.bin"]),
        ("siren", ["--tune", "eye"]),
        ("exact", ["--quality", 50]),
        ("exact", ["--kl-bits", 400]),
        ("exact", ["--tune", "eye"]),
        ("exact", ["--lossless"]),  # At `fast`, which uses no network.
    ],
)
def test_a_prior_that_does_not_suit_changes_nothing(cli, kind, options):
    Path("key.bin").write_bytes(quick(save("a.png")))
    assert cli("compress", "a.png", "-o", "without.bin", *FAST, *options).status == 0
    place_prior(kind)
    ran = cli("compress", "a.png", "-o", "with.bin", *FAST, *options)
    assert ran.status == 0 and "prior.safetensors is not used" in ran.err
    assert Path("with.bin").read_bytes() == Path("without.bin").read_bytes()
    assert PRIOR.name not in ran.out and not copies()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("photo", [*FAST, "--tune", "eye"]),
        ("bayes", [*FAST, "--kl-bits", 400]),
        ("siren", [*FAST, "--kl-bits", 160]),
        ("exact", ["--lossless"]),
        ("exact", ["--max-error", 2]),
    ],
)
def test_a_prior_that_suits_is_used(cli, kind, options):
    place_prior(kind)
    side = 96 if kind == "exact" else 24
    image = save("a.png", photo(side, side))
    (row,) = cli("compress", image, "-o", "out/a.bin", "--json", *options).rows
    assert row["prior"] == PRIOR.name and len(copies("out")) == 1
    PRIOR.unlink()
    assert cli("decompress", "out/a.bin").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3])
def test_an_image_that_the_prior_fails_on_gets_the_shipped_one(cli, monkeypatch, count):
    save_several("in", count)
    place_prior("bayes")
    monkeypatch.setattr(BayesEncoder, "working_bytes_per_pixel", lambda self, effort: 2**50)
    monkeypatch.setattr(BayesEncoder, "batch_pixels", lambda self, machine, effort: 2**20)
    ran = cli("compress", "in", "-o", "out", *FAST, "--json")
    assert [row["prior"] for row in ran.rows] == ["photo3"] * count
    assert "prior.safetensors is not used: it failed" in ran.err and not copies("out")
    assert Path("out/0.bin").read_bytes() == quick("in/0.png")


@pytest.mark.slow
def test_a_target_out_of_the_priors_reach_is_still_met_by_a_lossy_file(cli):
    place_prior("siren")
    (row,) = cli("compress", save("a.png", photo(24, 24)), "--psnr", 46, *FAST, "--json").rows
    assert row["prior"] == "photo3" and row["psnr"] >= 46


def test_a_poor_prior_does_not_make_a_photo_lossless(cli):
    save("a.jpg", photo(96, 96), quality=50)
    pixels = read_array("a.jpg")
    nearly_lossless_size = int(0.96 * len(quick("a.jpg", lossless=True)))
    target = round(decoded_psnr(pixels, quick(pixels, bytes=nearly_lossless_size)), 1)
    place_prior("bayes1")  # At this PSNR its file is larger than the JPEG, and `photo`'s is not.
    arguments = "compress", "a.jpg", "--psnr", target, *FAST, "--json", "--force"
    assert cli(*arguments, "--prior", PRIOR).rows[0]["psnr"] is None
    (row,) = cli(*arguments).rows
    assert row["prior"] == "photo3" and row["psnr"] >= target


def test_foreign_or_damaged_weights_are_passed_over(cli):
    place_prior("photo")
    whole = PRIOR.read_bytes()
    foreign = safetensors.numpy.save({"weight": np.zeros(3, np.float32)})
    expected = quick(save("a.png"))
    for data in (foreign, b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        PRIOR.write_bytes(data)
        assert cli("compress", "a.png", *FAST, "--force").refused("is not used", status=0)
        assert Path("a.bin").read_bytes() == expected
        assert cli("decompress", "a.bin", "--force").status == 0


def test_a_broken_link_is_passed_over_with_a_word(cli):
    PRIOR.symlink_to("gone")
    assert cli("compress", save("a.png"), *FAST).refused("is a broken link", status=0)


def test_python_a_pipe_and_a_named_prior_leave_it_alone(cli):
    expected = quick(save("a.png"))
    place_prior("photo")
    assert quick("a.png") == expected
    ran = cli("compress", "a.png", *FAST, "--prior", "photo")
    assert "prior photo3" in ran.out and not ran.err
    assert Path("a.bin").read_bytes() == expected
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as threads:
        piped = threads.submit(Path("pipe").read_bytes)
        assert "a pipe" in cli("compress", "a.png", *FAST, "-o", "pipe", "--force").err
    assert piped.result() == expected and not copies()


@pytest.mark.slow
def test_standard_output_gets_a_file_that_needs_no_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place_prior("photo")
    ran = python("-m", "bayesinr", "compress", save("a.png"), *FAST, "-o", "-")
    assert ran.stdout == quick("a.png") and not copies()


@pytest.mark.slow
def test_a_rerun_is_done_whatever_became_of_the_prior(cli):
    arguments = "compress", "in", "-o", "out", *FAST
    save_several("in", 1)
    assert cli(*arguments).status == 0
    place_prior("photo")
    assert "1 done before" in cli(*arguments).err and not copies("out")
    save_several("in", 2)
    assert "1 file written, 1 done before" in cli(*arguments).err
    copies("out")[0].unlink()
    assert "2 done before" in cli(*arguments).err and len(copies("out")) == 1
    place_prior("photo", steps=2)
    save_several("in", 3)
    assert "1 file written, 2 done before" in cli(*arguments).err
    PRIOR.unlink()
    assert "3 done before" in cli(*arguments).err and len(copies("out")) == 2
    assert cli("verify", "out", "--against", "in", "--allow", "lossy").status == 0
    opted_out = cli(*arguments, "--prior", "photo")
    assert opted_out.status == 1 and opted_out.err.count("made with other options") == 2


@pytest.mark.slow
def test_a_result_with_no_record_is_compared_under_its_own_prior(cli):
    save_several("in", 3)
    assert cli("compress", "in/1.png", *FAST).status == 0
    place_prior("photo")
    assert cli("compress", "in/2.png", *FAST).status == 0
    ran = cli("compress", "in", *FAST)
    assert ran.status == 0 and "1 file written, 2 done before" in ran.err


@pytest.mark.slow
def test_a_sequence_goes_on_under_a_new_prior(cli):
    arguments = "compress", "in", "-o", "out", "--sequence", *FAST, "--json"
    for number, frame in enumerate(film(3)):
        save(f"in/{number}.png", frame)
        if number:
            place_prior("photo", steps=number)
        (row,) = cli(*arguments).rows
        assert bool(row["reference_id"]) == (row["prior"] == PRIOR.name) == (number > 0)
    shutil.move("out", "moved")
    PRIOR.unlink()
    assert cli("decompress", "moved", "-o", "back").status == 0


def test_kl_bits_alone_takes_bayes(cli):
    (row,) = cli("compress", save("a.png"), "--kl-bits", 400, *FAST, "--json").rows
    assert row["prior"] == "bayes2"
    assert quick("a.png", kl_bits=400) == quick("a.png", kl_bits=400, prior="bayes")
