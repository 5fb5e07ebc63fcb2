"""A JPEG's way through `compress` and `decompress`, as coefficients or as plain bytes."""

import io
import json
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from helpers import FAST, PINNED, photo, quick, save
from jpegs import ODD_JPEGS, jpeg_of, odd_jpeg, with_thumbnail
from PIL import Image, ImageOps

import bayesinr
from bayesinr.bitstream import envelope, reader, writer
from bayesinr.bitstream.source import Packing
from bayesinr.decode.frames import Frames
from bayesinr.encode import whole
from bayesinr.priors.prior import prior_bytes


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compressed(jpeg, **options):
    """Return the compressed file of a JPEG, which is lossless unless a target is given."""
    Path("in.jpg").write_bytes(jpeg)
    return quick("in.jpg", **(options or {"lossless": True}))


def packing_of(data):
    """Return how a compressed file holds its source, or `None` if it holds none."""
    source = reader.unpack(data, 10**7).source
    return source.packing if source else None


@pytest.mark.parametrize("name", ODD_JPEGS)
def test_every_kind_of_jpeg_comes_back_byte_for_byte(name):
    data = compressed(odd_jpeg(name))
    assert bayesinr.decompress_file(data) == odd_jpeg(name)
    if "held bits" not in name and "long runs" not in name:  # Those repeat one block, for Deflate.
        assert packing_of(data) == Packing.JPEG
        assert envelope.version_of(data) == 4


def test_a_photo_is_a_quarter_smaller_and_decodes_to_its_pixels():
    jpeg = jpeg_of(photo(256, 256), quality=90)
    data = compressed(jpeg)
    assert len(data) < 0.75 * len(jpeg)
    assert np.array_equal(bayesinr.decompress(data), Image.open(io.BytesIO(jpeg)))


def test_a_large_jpeg_is_described_from_its_miniature_and_refused_if_it_is_cut():
    grey = np.asarray(Image.fromarray(photo()).resize((1100, 1000)))
    jpeg = with_thumbnail(jpeg_of(grey, "L", quality=20), jpeg_of(), orientation=8)
    container = reader.unpack(compressed(jpeg), 10**7)
    assert (container.width, container.height, container.has_colour) == (1000, 1100, False)
    with pytest.raises(bayesinr.ImageError, match="truncated"):
        compressed(jpeg[:-2000])


def test_a_jpeg_that_cannot_be_rebuilt_is_kept_whole():
    jpeg = odd_jpeg("restarts").replace(b"\xff\xd1", b"\xff\xff\xd1", 1)
    data = compressed(jpeg)
    assert packing_of(data) == Packing.DEFLATED
    assert envelope.version_of(data) == 3
    assert bayesinr.decompress_file(data) == jpeg


def test_a_jpeg_that_fails_the_check_is_kept_whole(monkeypatch):
    decode = Frames.decode

    def decode_with_a_wrong_sign(self, payload, components):
        decode(self, payload, components)
        components[0].coefficients[0, 0, 1:] *= -1

    monkeypatch.setattr(Frames, "decode", decode_with_a_wrong_sign)
    assert packing_of(compressed(jpeg_of())) == Packing.DEFLATED


def test_inner_jpegs_are_coded_and_info_counts_them(cli):
    Path("a.bin").write_bytes(compressed(odd_jpeg("inner JPEGs")))
    facts = json.loads(cli("info", "a.bin", "--json").out)
    assert (facts["packing"], facts["kind"], facts["jpeg_pictures"]) == ("jpeg", "jpeg", 4)
    assert (facts["width"], facts["height"]) == (43, 61)
    assert facts["header_bytes"] < 40
    assert "kl_budget_bits" not in facts


def test_the_thumbnail_comes_upright_without_the_main_picture(monkeypatch):
    data = compressed(odd_jpeg("inner JPEGs"))
    assert bayesinr.thumbnail(compressed(jpeg_of())) is None
    assert bayesinr.thumbnail(quick(photo())) is None
    decode = Frames.decode
    decoded_grids = []

    def decode_and_record(self, payload, components):
        decoded_grids.append(components[0].coefficients.shape[:2])
        decode(self, payload, components)

    monkeypatch.setattr(Frames, "decode", decode_and_record)
    stored = Image.open(io.BytesIO(jpeg_of(photo(24, 32))))
    assert np.array_equal(bayesinr.thumbnail(data), np.rot90(stored, -1))
    assert decoded_grids == [(4, 4)]


def test_a_lossy_target_takes_the_coefficients_if_they_are_smaller():
    jpeg = jpeg_of(photo(256, 256), quality=20)
    size = len(compressed(jpeg))
    data = compressed(jpeg, psnr=50)
    assert packing_of(data) == Packing.JPEG
    assert len(data) <= size
    assert np.array_equal(bayesinr.decompress(data), Image.open(io.BytesIO(jpeg)))


@pytest.mark.parametrize("share", [0.15, 0.4])
def test_a_lossy_target_that_wins_does_not_code_the_jpeg(monkeypatch, share):
    jpeg = jpeg_of(photo(256, 256), quality=95)
    monkeypatch.delattr(whole, "_recompressed")
    assert packing_of(compressed(jpeg, bytes=int(share * len(jpeg)))) is None


def test_a_jpeg_prior_of_the_users_travels_with_an_archive(cli):
    shipped = bayesinr.load_prior("jpeg")
    history = shipped.history.model_copy(update={"steps": shipped.history.steps + 1})
    Path("mine.safetensors").write_bytes(prior_bytes(shipped.config, history, shipped.tensors))
    save("in/chart.png")
    Path("in/photo.jpg").write_bytes(jpeg_of())
    assert cli("compress", "in", "-o", "out", "--prior", "mine.safetensors", *FAST).status == 0
    own_id = bayesinr.load_prior("mine.safetensors").id
    assert own_id != shipped.id
    Path("mine.safetensors").unlink()
    shutil.move("out", "moved")
    assert json.loads(cli("info", "moved/photo.bin", "--json").out)["prior_id"] == own_id
    assert json.loads(cli("info", "moved/chart.bin", "--json").out)["kind"] == "exact"
    assert cli("verify", "moved", "--against", "in").status == 0
    assert cli("decompress", "moved", "-o", "back").status == 0
    assert Path("back/photo.jpg").read_bytes() == jpeg_of()


def test_a_jpeg_prior_serves_no_lossy_target_and_no_other_payload():
    with pytest.raises(bayesinr.ConfigError, match="is a jpeg prior"):
        compressed(jpeg_of(), prior="jpeg", quality=50)
    lossy = (PINNED / "small-photo.bin").read_bytes()
    for data, prior in (lossy, "jpeg"), (compressed(jpeg_of()), "exact"):
        mismatched = writer.pack(reader.unpack(data, 10**6), bayesinr.load_prior(prior).hash)
        with pytest.raises(bayesinr.FormatError, match="prior's kind"):
            bayesinr.decompress(mismatched)


def test_info_gives_a_deep_jpeg_its_own_depth(cli):
    samples = photo().astype(np.uint16)[..., 0] * 4
    predictive = bytes(imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=10))
    for jpeg, depth in (jpeg_of(), 8), (odd_jpeg("12 bits"), 12), (predictive, 10):
        data = compressed(jpeg)
        assert (packing_of(data) == Packing.JPEG) == (jpeg is not predictive)
        Path("a.bin").write_bytes(data)
        assert json.loads(cli("info", "a.bin", "--json").out)["depth"] == depth


def test_partial_is_suggested_only_for_a_file_that_it_opens():
    good = compressed(jpeg_of())
    for data in good[:-9], quick(photo(), lossless=True)[:-9]:
        with pytest.raises(bayesinr.FormatError, match=r"get another copy$"):
            bayesinr.decompress(data)
    with pytest.raises(bayesinr.FormatError, match="no part of a lossless JPEG"):
        bayesinr.decompress_file(good[:-9], partial=True)
    padded = good + bytes(9)
    with pytest.raises(bayesinr.FormatError, match="--partial"):
        bayesinr.decompress(padded)
    assert bayesinr.decompress_file(padded, partial=True) == jpeg_of()


@pytest.mark.parametrize("target", [{"lossless": True}, {"max_error": 2}], ids=str)
def test_a_stripped_jpeg_keeps_its_coefficients_and_nothing_else(cli, target):
    plain = jpeg_of(photo(128, 160), comment="a secret")
    jpeg = with_thumbnail(plain, jpeg_of(photo(24, 32)), orientation=6) + b"a secret trailer"
    with pytest.warns(bayesinr.LossWarning, match="follow its picture"):
        data = compressed(jpeg, strip_metadata=True, **target)
    assert packing_of(data) == Packing.JPEG
    assert len(data) < 0.8 * len(plain)
    restored = bayesinr.decompress_file(data)
    assert b"secret" not in restored
    assert restored.count(b"\xff\xd8") == 1
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg)))
    assert np.array_equal(ImageOps.exif_transpose(Image.open(io.BytesIO(restored))), upright)
    Path("in.bin").write_bytes(data)
    assert cli("verify", "in.bin", "--against", "in.jpg", "--allow", "metadata,unknown").status == 0
