"""Trees, batches that are run again, metadata, `verify`, thumbnails and cut files."""

import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import PINNED, QUICK_PHOTO, photo, psnr, python, quick, save, save_several
from PIL import Image, ImageCms, PngImagePlugin

import bayesinr
from bayesinr import batch
from bayesinr.archive import MANIFEST
from bayesinr.codecs.photo import walk
from bayesinr.files import _partial_stem
from bayesinr.images import reading

FAST = ("--effort", "fast")


def forget(folder):
    """As release 1 left a folder."""
    Path(folder, MANIFEST).unlink()


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("prior", ["photo", "bayes", "siren"])
def test_only_a_whole_file_of_that_picture_counts_as_done(cli, prior, has_manifest):
    command = ("compress", save_several("in", 4), "-o", "out", "--prior", prior, *FAST)
    assert cli(*command).status == 0
    if not has_manifest:
        forget("out")
    Path("out/0.bin").write_bytes(b"")
    Path("out/1.bin").write_bytes(Path("out/1.bin").read_bytes()[:-9])
    times = os.stat("in/2.png")
    os.utime(save("in/2.png", photo(32, 32, 300, 300)), ns=(times.st_atime_ns, times.st_mtime_ns))
    before, ran = Path("out/2.bin").read_bytes(), cli(*command)
    assert ran.status == 1 and "3 failed, 1 done before" in ran.err
    assert "another picture" in ran.err and Path("out/2.bin").read_bytes() == before
    assert cli(*command, "--force").status == 0 and "4 done before" in cli(*command).err


def test_the_manifest_tells_apart_pictures_that_are_nearly_alike(cli):
    save("d1/a.png")
    save("d2/a.png", photo() ^ 1)
    assert cli("compress", "d1", "-o", "out", *FAST).status == 0
    assert cli("compress", "d2", "-o", "out", *FAST).status == 1
    assert cli("verify", "out", "--against", "d2").status == 1


@pytest.mark.parametrize("has_manifest", [True, False])
def test_decompress_checks_what_exists_too(cli, has_manifest):
    cli("compress", save_several("in", 3), "-o", "out", *FAST)
    assert cli("decompress", "out", "-o", "back").status == 0
    if not has_manifest:
        forget("back")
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
    left = Path("out/x", f"{_partial_stem(Path('a.bin'))}.0.partial")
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
    ran = cli("verify", "-r", "out", "--against", "in", "--json")
    assert ran.status == 0 and [x["psnr"] for x in ran.rows] == pytest.approx(
        [x["psnr"] for x in rows]
    )
    assert before == {x: x.stat().st_mtime_ns for x in Path().rglob("*")}
    save("in/x/0.jpg")
    Path("out/x/1.bin").write_bytes(Path("out/x/1.bin").read_bytes()[:-1])
    shutil.copy(PINNED / "small-user.bin", "out/x/2.bin")
    ran = cli("verify", "-r", "out", "--against", "in", "--json")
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
    ran = cli("verify", "-r", "out/x/a.bin", "out/a.bin", "--against", "in", "--json")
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
    ran = cli("verify", "out", "--against", "in")
    assert ran.status == 1 and "lacks frames" in ran.err


@pytest.mark.parametrize(
    ("name", "start", "status"), [("b.jxl", b"\xff\x0a", 1), ("b.nef", b"", 1), ("b.txt", b"b", 0)]
)
def test_a_picture_that_is_not_read_is_not_archived(cli, name, start, status):
    save("in/a.png").with_name(name).write_bytes(start)
    ran = cli("compress", "in", "-o", "out", *FAST)
    assert ran.status == 0 and (name in ran.err) == status
    ran = cli("verify", "out", "--against", "in", "--json")
    assert ran.status == status == sum(not x["ok"] for x in ran.rows) and name in ran.err


def test_originals_in_the_output_folder_are_named(cli):
    save("in/a.png")
    save("in/out/b.png")
    assert "output folder" in cli("compress", "-r", "in", "-o", "in/out", *FAST).err
    ran = cli("verify", "-r", "in/out", "--against", "in")
    assert ran.status == 1 and "b.png: it has no compressed file" in ran.err


def test_a_source_that_changes_during_a_run_gets_no_result(cli, monkeypatch):
    def changing(*given, real=batch.encode_together):
        save("in/a.png", photo(top=300))
        return real(*given)

    save("in/a.png")
    monkeypatch.setattr(batch, "encode_together", changing)
    ran = cli("compress", "in", "-o", "out", "--lossless")
    assert ran.status == 1 and "a.png: it changed" in ran.err and not Path("out/a.bin").exists()


def test_a_single_file_keeps_its_folders_manifest_true(cli):
    cli("compress", save("in/a.jpg").parent, "-o", "out", *FAST)
    cli("compress", save("in/a.jpg", comment="new"), "-o", "out/a.bin", "--force", *FAST)
    assert cli("verify", "out", "--against", "in").status == 0


def test_a_copy_without_its_hidden_colour_is_not_lossless(cli):
    pixels = np.full((48, 48, 4), (200, 7, 200, 0), np.uint8)
    pixels[10:30, 10:30] = 255, 0, 0, 255
    command = "compress", save("in/a.png", pixels).parent, "-o", "out"
    assert cli(*command, *FAST, "--json").rows[0]["lossless"]
    assert "not lossless" in cli(*command, "--lossless").err
    assert cli(*command, "--lossless", "--force").status == 0
    assert "1 done before" in cli(*command, "--lossless").err


def test_verify_says_what_reading_an_original_lost(cli):
    Path("in").mkdir()
    Image.fromarray(photo()).convert("CMYK").save("in/a.tif")
    cli("compress", "in", "-o", "out", "--lossless")
    assert "a.tif: converted from CMYK" in cli("verify", "out", "--against", "in").err


def test_verify_converts_every_page_as_compress_did(cli):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    Path("in").mkdir()
    with tifffile.TiffWriter("in/a.tif") as tiff:
        for top in (100, 200):
            long = swapped + np.random.default_rng(0).bytes(2000)
            tiff.write(photo(top=top), iccprofile=long, metadata=None)
    assert "sRGB" in cli("compress", "in/a.tif", "-o", "out/a.bin", "--bytes", "1500", *FAST).err
    assert cli("verify", "out", "--against", "in").status == 0


def test_a_disk_that_sets_no_times_is_written_to(cli, monkeypatch):
    def refuse(*given, **options):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "utime", refuse)
    assert cli("compress", save("a.png"), *FAST).status == 0 and Path("a.bin").exists()


def test_a_picture_too_large_to_read_does_not_stop_a_batch(cli, monkeypatch):
    def read(path, *given, real=reading.read_picture):
        if path.stem == "0":
            raise MemoryError
        return real(path, *given)

    monkeypatch.setattr(reading, "read_picture", read)
    ran = cli("compress", save_several("in", 2), "-o", "out", *FAST)
    assert ran.status == 1 and "0.png: out of memory" in ran.err and Path("out/1.bin").exists()


def tagged(name):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Maker", 0x8769: {0x9003: "2001:02:03 04:05:06"}})
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "été =1+1")
    xmp = b'<x tiff:Orientation="6"><dc:title>T</dc:title></x>'
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    return save(name, exif=exif, xmp=xmp, pnginfo=text, dpi=(300, 300))


@pytest.mark.parametrize("output", ["b.png", "b.jpg", "b.tif", "b.webp"])
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_metadata_is_kept_upright(cli, name, output):
    assert not cli("compress", tagged(name), "--keep-metadata", *FAST).err.strip()
    ran, back = cli("decompress", "a.bin", "-o", output), Image.open(output)
    exif = back.getexif()
    assert back.size == (48, 64) and exif.get(0x0112, 1) == 1 and exif[0x010F] == "Maker"
    assert exif.get_ifd(0x8769)[0x9003] == "2001:02:03 04:05:06"
    assert b'Orientation="1"><dc:title>T' in back.info["xmp"]
    assert "resolution" in ran.err or back.info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert (name, output) != ("a.png", "b.png") or back.info["Title"] == "été =1+1"


def test_the_embedded_thumbnail_is_dropped():
    import struct

    entries = b"".join(struct.pack("<HHII", tag, 4, 1, x) for tag, x in ((0x201, 44), (0x202, 9)))
    exif = b"II*\0" + struct.pack("<IHIH", 8, 0, 14, 2) + entries + bytes(4) + b"thumbnail"
    Image.fromarray(photo()).save(file := io.BytesIO(), "JPEG", exif=b"Exif\0\0" + exif)
    kept = bayesinr.decompress(quick(Image.open(file), keep_metadata=True)).info["exif"]
    assert b"thumbnail" not in kept and kept[16:20] == bytes(4)


@pytest.mark.filterwarnings("error::bayesinr.LossWarning")
def test_its_loss_is_named_once_for_a_batch_and_not_in_python(cli):
    for name in ("in/a.jpg", "in/b.png"):
        quick(tagged(name))
    ran = cli("compress", "in", "-o", "out", *FAST, "--json")
    assert ran.err.count("--keep-metadata") == 1 and all("EXIF" in x["losses"][0] for x in ran.rows)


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
    import types

    import typer.core

    from bayesinr.cli.app import run

    save_several(".", 2)
    monkeypatch.setattr(typer.core, "os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["bayesinr", "compress", "*.png", *FAST])
    with pytest.raises(SystemExit):
        run(None)
    assert len([*Path().glob("*.bin")]) == 2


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
    pixels, seen, enter = photo(300, 411, 0, 0), [], walk.Level.enter
    data = quick(pixels)
    monkeypatch.setattr(walk.Level, "enter", lambda x: (seen.append(x.index), enter(x)))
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


def test_a_second_run_that_promises_more_is_not_done(cli):
    save("in/a.jpg", comment="A caption")
    save("in/b.png")
    given = "compress", "in", "-o", "out", "--effort", "fast"
    assert cli(*given).status == 0
    ran = cli(*given, "--keep-metadata")
    assert ran.status == 1 and "a.bin exists, but it lacks the metadata (text)" in ran.err
    assert "b.bin" not in ran.err
    assert cli(*given, "--lossless").err.count("not lossless") == 2
    assert cli(*given, "--max-error", 2, "--keep-metadata", "--force").status == 0
    assert cli(*given, "--max-error", 3, "--keep-metadata").status == cli(*given).status == 0
    assert cli(*given, "--max-error", 1).status == 1


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_iptc_fields_are_kept_as_text(cli, name):
    fields = [(1, 90, b"\x1b%G"), (2, 0, b"\0\4"), (2, 120, "Café".encode()), (2, 90, b"Oslo")]
    iptc = b"".join(bytes([0x1C, a, b, 0, len(x)]) + x for a, b, x in fields)
    if name == "a.tif":
        tifffile.imwrite(name, photo(), extratags=[(33723, "B", len(iptc), iptc, False)])
    else:
        block = b"Photoshop 3.0\08BIM\4\4\0\0" + len(iptc).to_bytes(4) + iptc
        data = save(name).read_bytes()
        Path(name).write_bytes(
            data[:2] + b"\xff\xed" + (len(block) + 2).to_bytes(2) + block + data[2:]
        )
    assert "text" in cli("compress", name, "--effort", "fast").err
    assert cli("compress", name, "--effort", "fast", "--keep-metadata", "--force").status == 0
    assert cli("decompress", "a.bin").status == 0
    assert Image.open("a.decoded.png").text == {"Description": "Café", "IPTC 2:90": "Oslo"}
