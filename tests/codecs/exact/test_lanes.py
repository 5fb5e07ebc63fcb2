"""The fast method gives back every shape, beats its peers, and refuses damage in both decoders."""

import zlib
from random import Random

import imagecodecs
import numpy as np
import pytest
from helpers import PINNED, photo, python
from lane_tiles import cases, enlarged, labels, smooth, spiky
from PIL import Image

import bayesinr
from bayesinr.bitstream.bound import Bound
from bayesinr.bitstream.envelope import version_of
from bayesinr.bitstream.fields import framed, varint
from bayesinr.codecs.exact.encode import ExactEncoder
from bayesinr.codecs.exact.lanes.decode import decode_lanes
from bayesinr.codecs.exact.lanes.encode import encode_lanes
from bayesinr.codecs.exact.layout import Stack

FAST = ExactEncoder(is_fast=True)


def decoded(data, like, stack):
    codes = np.full_like(like, -1)
    decode_lanes(data, codes, stack)
    return codes


def entropy_bytes(codes):
    shares = np.unique(codes, return_counts=True)[1] / codes.size
    return -(shares * np.log2(shares)).sum() * codes.size / 8


def size_of(samples):
    return len(bayesinr.compress(samples, lossless=True, effort="fast"))


@pytest.mark.slow
def test_any_codes_come_back_within_their_bound():
    for seed in range(300):
        random = Random(seed)
        sides = [random.choice([1, 2, 3, 7, 16, 17, 33, 70]) for _ in range(2)]
        shape = (random.choice([1, 2, 9]), *sides, random.choice([1, 1, 3, 5]))
        top = random.choice([0, 1, 5, 255, 4095, 2**16 - 1, 2**22])
        stack = Stack(top, min(random.choice([0, 0, 1, 7, 10**6]), top), random.choice([1, 2, 16]))
        field = smooth(shape, random.choice([0, 0.01, 0.3, 30]), seed).clip(0, 1)
        if random.random() < 0.4:
            field = field.repeat(3, 1).repeat(2, 2)[:, : shape[1], : shape[2]]
        codes = np.ascontiguousarray(np.rint(field * top), np.int32)
        back = decoded(encode_lanes(codes, stack), codes, stack)
        assert np.abs(back - codes).max() <= stack.bound, seed
        assert 0 <= back.min() <= back.max() <= top, seed


@pytest.mark.parametrize("deviation", [0.6, 3, 200])
def test_noise_costs_within_three_percent_of_its_entropy(deviation):
    noise = np.random.default_rng(0).normal(5000, deviation, (1, 400, 400, 1))
    codes = noise.round().astype(np.int32)
    assert len(encode_lanes(codes, Stack(10_000))) < 1.03 * entropy_bytes(codes)


@pytest.mark.parametrize("photons", [0.02, 0.1, 0.5])
def test_sparse_counts_cost_within_a_25th_of_a_bit_of_their_entropy(photons):
    codes = np.random.default_rng(0).poisson(photons, (1, 500, 500, 1)).astype(np.int32)
    assert (
        len(encode_lanes(codes, Stack(int(codes.max())))) < entropy_bytes(codes) + codes.size / 200
    )


def test_a_photo_is_within_two_percent_of_jpeg_xl():
    """JPEG XL takes 121,680 bytes for it at effort 7."""
    assert len(FAST.encode(photo(300, 300, 0, 100))) < 1.02 * 121_680


def test_a_flat_surround_is_nearly_free():
    inside = (smooth((1, 100, 100, 1), 0.01) * 3000).astype(np.uint16)[0, ..., 0]
    assert size_of(np.pad(inside, 200)) < 1.15 * size_of(inside)


def test_a_chunk_is_smaller_than_in_jpeg_ls():
    chunk = (smooth((1, 64, 64, 1), 0.002) * 3000).astype(np.uint16)[0]
    assert len(FAST.encode(chunk)) < len(imagecodecs.jpegls_encode(chunk[..., 0]))


def assert_beats_zstd(samples):
    shuffled = samples.reshape(-1, 1).view(np.uint8).T
    peers = [imagecodecs.zstd_encode(x.tobytes(), level=12) for x in (samples, shuffled)]
    assert len(FAST.encode(samples[..., None])) <= min(map(len, peers))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "u8"])
@pytest.mark.parametrize(("shape", "cell"), [((160, 160), 5), ((200, 200), 40), ((8, 48, 48), 10)])
def test_labels_are_no_larger_than_in_zstd(shape, cell, dtype):
    assert_beats_zstd(labels(shape, cell, dtype))


@pytest.mark.parametrize("noise", [0.0003, 0.01, 0.1])
@pytest.mark.parametrize(
    "factors", [(2, 2), (3, 3), (6, 6), (2, 1), (1, 2), (1.5, 1.5), (1.2, 1.2)]
)
def test_enlarged_bands_are_no_larger_than_in_zstd(factors, noise):
    band = (smooth((1, 100, 100, 1), noise)[0, ..., 0] * 4000 + 2000).astype(np.uint16)
    assert_beats_zstd(enlarged(band, *factors))


@pytest.mark.parametrize("factor", [2, 3, 6])
@pytest.mark.parametrize("photons", [0.5, 1, 5])
def test_faint_enlarged_bands_are_no_larger_than_in_zstd(factor, photons):
    band = np.random.default_rng(0).poisson(photons, (150, 150)).astype(np.uint16)
    assert_beats_zstd(enlarged(band, factor, factor))


@pytest.mark.parametrize("repeats", [(8, 8, 1), (1, 8, 1), (8, 1, 1)])
def test_a_repeated_texture_is_left_to_a_general_compressor(repeats):
    texture = np.random.default_rng(0).integers(0, 4096, (150, 150, 1)).astype(np.uint16)
    assert len(FAST.encode(np.tile(texture, repeats))) < 1.5 * texture.nbytes


@pytest.mark.parametrize("name", cases())
def test_the_pinned_files_are_of_this_method_and_hold_their_cases(name):
    samples, options = cases()[name]
    data = (PINNED / "lanes" / f"lanes-{name}.bin").read_bytes()
    moved = np.abs(bayesinr.decompress_array(data).astype(float) - samples)
    # The cases are made of sines, whose last bit may differ between machines.
    assert version_of(data) == 4 and (moved > options.get("max_error", 0)).mean() < 0.001


@pytest.mark.slow
def test_a_cpu_without_wide_vectors_writes_and_reads_the_same(tmp_path):
    codes = np.concatenate([spiky((1, 200, 200, 1)), labels((1, 200, 200, 1), 9, np.uint16)])
    np.save(tmp_path / "codes.npy", codes)
    program = (
        "import sys, zlib, numpy as np\n"
        "from bayesinr.codecs.exact.lanes import decode, encode\n"
        "from bayesinr.codecs.exact.layout import Stack\n"
        "codes = np.load(sys.argv[1])\n"
        "back = np.zeros_like(codes)\n"
        "data = encode.encode_lanes(codes, Stack(2**22))\n"
        "decode.decode_lanes(data, back, Stack(2**22))\n"
        "print(zlib.crc32(data), (back == codes).all())"
    )
    ran = python("-c", program, tmp_path / "codes.npy", NUMBA_CPU_NAME="generic")
    expected = [str(zlib.crc32(encode_lanes(codes, Stack(2**22)))), "True"]
    assert ran.stdout.decode().split() == expected, ran.stderr.decode()


def test_every_cut_and_any_added_byte_is_refused():
    codes = labels((2, 12, 14, 1), 5, np.uint8).astype(np.int32)
    data = encode_lanes(codes, Stack(255))
    for damaged in [*(data[:length] for length in range(len(data))), data + b"\0"]:
        with pytest.raises(bayesinr.FormatError):
            decoded(damaged, codes, Stack(255))


@pytest.mark.parametrize(
    ("header", "predictor"),
    [
        (6, b"\4" + bytes(11)),
        (0, b"\5" + bytes(19)),
        (0, b"\4" + varint(2**14 + 1) + bytes(10)),
        (0, varint(4 + 8 * (2**24 + 1)) + bytes(22)),
        (0, b"\4" + bytes(12)),
    ],
    ids=["64 states", "a first reference", "a weight", "a threshold", "a byte too many"],
)
def test_an_impossible_header_is_refused(header, predictor):
    codes = np.zeros((1, 1, 1, 1), np.int32)
    start, stream = encode_lanes(codes, Stack(0)).split(framed(b"\4" + bytes(11)))
    assert start == b"\0"
    with pytest.raises(bayesinr.FormatError):
        decoded(varint(header) + framed(predictor) + stream, codes, Stack(0))


def test_only_a_file_that_holds_the_method_is_of_version_4():
    pixels = photo(40, 40)
    stack = np.stack([pixels[..., 0]] * 2).repeat(15, 1).repeat(15, 2)
    assert version_of(bayesinr.compress(pixels, lossless=True, effort="fast")) == 4
    assert version_of(bayesinr.compress(stack, axes="ZYX", lossless=True, effort="fast")) == 4
    assert version_of(bayesinr.compress(pixels > 99, lossless=True, effort="fast")) == 3
    assert version_of(bayesinr.compress(pixels, lossless=True)) == 3
    assert version_of(bayesinr.compress(photo(3, 500), lossless=True)) == 4  # It is too thin.


def test_a_group_of_channels_in_lanes_needs_version_4():
    samples = np.dstack([photo(40, 40), photo(40, 40)[..., :1]])
    grouped = FAST.encode(samples, Bound(2, exact=(3,)))
    assert grouped[0] == 10 and FAST.format_version(grouped) == 4


@pytest.mark.slow
@pytest.mark.parametrize(("has_soft_alpha", "version"), [(True, 4), (False, 3)])
def test_a_lossy_file_has_the_version_of_its_alpha(has_soft_alpha, version):
    pixels = photo(48, 48)
    alpha = pixels[..., 1] if has_soft_alpha else np.where(pixels[..., 1] > 99, 255, 1)
    image = Image.fromarray(np.dstack([pixels, alpha.astype(np.uint8)]))
    assert version_of(bayesinr.compress(image, quality=20, effort="fast")) == version
