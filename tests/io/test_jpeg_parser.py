"""Taking a JPEG apart into coefficients, and putting it together again."""

import io
import struct

import numpy as np
import pytest
from jpegs import ODD_JPEGS, deflate_frame, inflate_frame, jpeg_of, odd_jpeg
from PIL import Image
from scipy.fft import idctn

from bayesinr.errors import FormatError, LimitError
from bayesinr.io.formats.jpeg import cutting
from bayesinr.io.formats.jpeg.cutting import components_of, cut_frame
from bayesinr.io.formats.jpeg.frames import next_marker
from bayesinr.io.formats.jpeg.layout import JpegLayout
from bayesinr.io.formats.jpeg.recompression import recompress, restore

LIMIT = 10**6


def habits_of(name):
    """Return the habits of each scan of an odd JPEG."""
    return [scan.habits for scan in cut_frame(odd_jpeg(name), 0, LIMIT).cut.scans]


def pixels_of(jpeg):
    """Return the samples that libjpeg decodes."""
    return np.asarray(Image.open(io.BytesIO(jpeg)))


def with_size(jpeg, width, height):
    """Return a baseline JPEG whose header claims another size."""
    place = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:place] + struct.pack(">HH", height, width) + jpeg[place + 4 :]


@pytest.mark.parametrize("name", ODD_JPEGS)
def test_all_of_every_scan_is_cut_out_and_comes_back(name):
    jpeg = odd_jpeg(name)
    _, frame, cut, _ = cut_frame(jpeg, 0, LIMIT)
    coded_bytes = sum(next_marker(jpeg, scan.start) - scan.start for scan in frame.scans)
    assert coded_bytes - cut.length == (4 if name == "bytes before the end" else 0)
    assert restore(recompress(jpeg, LIMIT, deflate_frame), LIMIT, inflate_frame) == jpeg


@pytest.mark.parametrize("progressive", [False, True])
def test_the_coefficients_give_the_luma_that_libjpeg_decodes(progressive):
    jpeg = jpeg_of(progressive=progressive, restart_marker_blocks=3, quality=90)
    coefficients, table, sampling = components_of(jpeg)[0]
    zigzag = sorted(np.ndindex(8, 8), key=lambda place: (sum(place), place[1 - sum(place) % 2]))
    rows, columns = np.transpose(zigzag)
    blocks = np.zeros((*coefficients.shape[:2], 8, 8))
    blocks[..., rows, columns] = coefficients * table.astype(float)
    samples = 128 + idctn(blocks, axes=(2, 3), norm="ortho")
    luma = samples.swapaxes(1, 2).reshape(48, 64)[:43, :61].clip(0, 255)
    image = Image.open(io.BytesIO(jpeg))
    image.draft("L", image.size)
    assert sampling == (2, 2)
    assert np.abs(luma - np.asarray(image)).max() < 1.5


@pytest.mark.parametrize(
    ("rewritten", "original"),
    [
        ("progressive with short runs", "progressive"),
        ("progressive with long runs", "progressive with held bits"),
        ("any padding", "restarts"),
    ],
)
def test_libjpeg_reads_the_same_picture_from_scans_with_other_habits(rewritten, original):
    assert np.array_equal(pixels_of(odd_jpeg(rewritten)), pixels_of(odd_jpeg(original)))


def test_only_unusual_habits_are_recorded():
    assert set(habits_of("progressive with restarts")) == {(b"", 0, ())}
    assert set(habits_of("progressive with held bits")) == {(b"", 0, ()), (b"", 937, ())}
    assert set(habits_of("progressive with long runs")) == {(b"", 0, ())}
    assert any(habits.breaks for habits in habits_of("progressive with short runs"))
    assert habits_of("zeros as padding") == [(b"\0", 0, ())]
    assert len(habits_of("any padding")[0].padding) == 12


def test_a_scan_that_goes_wrong_early_is_refused():
    jpeg = odd_jpeg("restarts").replace(b"\xff\xd1", b"\xff\xd5", 1)
    with pytest.raises(FormatError, match="scans are damaged"):
        cut_frame(jpeg, 0, LIMIT)


def test_sizes_are_checked_before_memory_is_taken(monkeypatch):
    layout = JpegLayout.unpack(recompress(jpeg_of(), LIMIT, deflate_frame), LIMIT)
    monkeypatch.delattr(cutting, "empty_blocks")
    with pytest.raises(FormatError, match="too short"):
        cut_frame(with_size(jpeg_of(), 15_000, 15_000), 0, 10**9)
    with pytest.raises(LimitError, match="max-pixels"):
        cut_frame(jpeg_of(), 0, 1000)
    huge = layout._replace(remainder=with_size(layout.remainder, 65_535, 65_535))
    with pytest.raises(LimitError, match="max-pixels"):
        restore(huge.pack(), LIMIT, inflate_frame)
    (frame,) = layout.frames
    long_frame = frame._replace(scans=[frame.scans[0]._replace(length=2**34)])
    with pytest.raises(LimitError, match="bytes are over"):
        restore(layout._replace(frames=[long_frame]).pack(), LIMIT, inflate_frame)
