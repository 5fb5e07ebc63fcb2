"""The command line reports true figures, refuses in one line, and leaves only whole files."""

import errno
import io
import os
import signal
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from helpers import FAST, photo, png, psnr, python, quick, save, save_several
from PIL import Image

import bayesinr
from bayesinr.archive.catalogue import CATALOGUE
from bayesinr.bitstream.reader import unpack
from bayesinr.cli import app
from bayesinr.codecs.registry.decoders import lossy_decoder
from bayesinr.runtime.threads import Threads


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir() if path.name != CATALOGUE)


@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_the_figures_reported_are_those_of_the_decoded_file(cli, prior):
    (row,) = cli("compress", save("a.b.png"), "--prior", prior, "--bpp", 1, *FAST, "--json").rows
    assert cli("decompress", "a.b.bin").status == 0
    assert row["bytes"] == Path("a.b.bin").stat().st_size == round(row["bpp"] * 48 * 64 / 8)
    assert row["psnr"] == pytest.approx(psnr(Image.open("a.b.decoded.png"), photo()))
    (facts,) = cli("info", "a.b.bin", "--json", "--bits-map", "map.png").rows
    assert (facts["width"], facts["height"], facts["prior"]) == (64, 48, prior)
    assert sum(x for key, x in facts.items() if key.endswith("_bytes")) == row["bytes"]
    assert facts["prior_id"] == cli("info", prior, "--json").rows[0]["id"]
    assert Image.open("map.png").size == (64, 48)


@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_the_bits_map_adds_up_and_finds_the_detail(prior):
    pixels = photo(61, 127)
    pixels[:, 64:] = 128
    data = quick(pixels, prior=prior, bytes=600)
    bits = lossy_decoder(bayesinr.load_prior(prior)).bits_by_pixel(unpack(data, 10**6), Threads())
    assert bits.sum() / 8 == pytest.approx(len(data) - 20, rel=0.03)
    assert bits[:, :64].sum() > 3 * bits[:, 64:].sum()


@pytest.mark.slow
def test_help_version_and_info_do_not_import_torch(tmp_path):
    (tmp_path / "a.bin").write_bytes(quick(photo()))
    for arguments in (["--help"], ["compress", "--help"], ["--version"], ["info", "a.bin"]):
        ran = python("-X", "importtime", "-m", "bayesinr", *arguments, cwd=tmp_path)
        imported = {line.rpartition("|")[2].strip() for line in ran.stderr.decode().splitlines()}
        assert ran.returncode == 0 and ran.stdout and "typer" in imported
        assert not imported & {"torch", "numpy", "numba"}


def test_bad_input_gets_one_line_and_no_file(cli):
    save("good.png")
    Path("text.png").write_text("no image")
    Path("cut.png").write_bytes(Path("good.png").read_bytes()[:900])
    Path("empty").mkdir()
    before = names()
    assert cli("compress", "gone.png").refused("gone.png", "No such file")
    long = "x" * 300 + ".png"
    for command in ("compress", "decompress", "info", "fit-prior", "eval"):
        assert cli(command, long).refused(long)
    assert cli("compress", "text.png").refused("text.png", "not an image")
    assert cli("compress", "cut.png").refused("cut.png", "truncated")
    assert cli("compress", "empty").refused("empty", "no images")
    assert cli("compress", "good.png", "--bytes", 3).refused("good.png", "smallest")
    assert cli("compress", "good.png", "--prior", "nope").refused(
        "nope", "bayes, exact, jpeg, photo, siren"
    )
    assert cli("compress", "good.png", "--prior", "text.png").refused("not a bayesinr prior")
    assert cli("compress", "good.png", "-o", "good.png", "--force").refused("its own")
    assert cli("compress", "good.png", "-o", "text.png/a.bin", *FAST).refused("cannot write")
    assert cli("decompress", "good.png").refused("good.png", "not a bayesinr file")
    assert cli("info", "gone.bin").refused("gone.bin", "No such file")
    assert cli("fit-prior", "empty").refused("empty", "no images")
    assert names() == before


@pytest.mark.parametrize(
    "options", [("--quality", 101), ("--bpp", "nan"), ("--bytes", 0), ("--bpp", 1, "--psnr", 30)]
)
def test_a_usage_error_has_status_two(cli, options):
    assert cli("compress", save("a.png"), *options).status == 2


def test_nothing_is_overwritten_without_force(cli):
    Path("a.bin").write_text("mine")
    assert cli("compress", save("a.png")).refused("a.bin", "--force")
    assert Path("a.bin").read_text() == "mine"
    assert cli("compress", "a.png", "--force", *FAST).status == 0
    assert Path("a.bin").read_bytes() == quick(photo())


def test_the_pixel_limit(cli):
    Path("bomb.png").write_bytes(png(60000, 60000, 1, 0, [b""]))
    Path("a.bin").write_bytes(quick(photo()))
    assert cli("compress", "bomb.png").refused("bomb.png", "--max-pixels")
    assert cli("compress", save("b.png"), "--max-pixels", 3000).refused("b.png", "--max-pixels")
    assert cli("decompress", "a.bin", "--max-pixels", 3000).refused("a.bin", "--max-pixels")
    assert cli("decompress", "a.bin", "--size", "60000x60000").refused("--max-pixels")
    assert cli("decompress", "a.bin", "--size", "0x4").status == 2


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_a_batch_goes_on_past_a_bad_file_and_redoes_nothing(cli, prior):
    for name in ("a b.PNG", "été.JPG", "new\nline.png"):
        save(Path("in", name), photo(20, 20))
    Path("in/notes.txt").write_text("no image")
    Path("in/bad.png").write_text("no image")
    arguments = ("compress", "in", "-o", "out", "--prior", prior, "--quality", 20, *FAST)
    ran = cli(*arguments)
    assert ran.status == 1 and "bad.png" in ran.err and len(ran.out.splitlines()) == 3
    assert "3 files written, 1 failed, 1 skipped" in ran.err
    assert names("out") == ["a b.bin", "new\nline.bin", "été.bin"]
    Path("in/bad.png").unlink()
    Path("out/a b.bin").unlink()
    again = cli(*arguments)
    assert again.status == 0 and "1 file written, 2 done before" in again.err
    assert cli("decompress", "out", "-o", "back").status == 0
    assert names("back") == ["a b.png", "new\nline.png", "été.png"]


def test_inputs_that_would_share_an_output_are_refused_first(cli):
    save_several("in", 2)
    save("in/1.jpg")
    assert cli("compress", "in", "-o", "out").refused("1.png", "1.jpg")
    assert not Path("out").exists()


def test_a_full_disk_leaves_no_partial_file(cli, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert cli("compress", save("a.png"), *FAST).refused("a.bin", "No space")
    assert names() == ["a.png"]


@pytest.mark.slow
def test_ctrl_c_leaves_only_whole_files(tmp_path):
    save_several(tmp_path / "in", 40, 64, 64)
    command = [sys.executable, "-um", "bayesinr", "compress", "in", "-o", "out", *FAST]
    with subprocess.Popen(command, cwd=tmp_path, stdout=-1, stderr=-1, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)  # A background job inherits SIGINT as ignored.
        assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    files = [tmp_path / "out" / name for name in names(tmp_path / "out")]
    assert 0 < len(files) < 40
    assert all(bayesinr.decompress(path.read_bytes()).size == (64, 64) for path in files)


@pytest.mark.slow
def test_pipes(tmp_path):
    image = save(tmp_path / "a.png").read_bytes()
    data = python("-m", "bayesinr", "compress", "-", *FAST, "--json", stdin=image).stdout
    back = python("-m", "bayesinr", "decompress", "-", stdin=data).stdout
    assert (np.asarray(Image.open(io.BytesIO(back))) == bayesinr.decompress(data)).all()


def test_a_batch_says_once_what_its_options_lose(cli):
    save_several("in", 3)
    cli("compress", "in", "-o", "out", *FAST)
    ran = cli("decompress", "out", "-o", "small", "--size", "16", "--format", "jpg", "--json")
    assert [ran.err.count(x) for x in ("is lossy", "resampled", "in 3 files")] == [1, 1, 2]
    assert [len(x["losses"]) for x in ran.rows] == [2, 2, 2]


@pytest.mark.slow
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
