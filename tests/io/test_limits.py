"""Limits hold for the whole file, and are checked before the work."""

import types
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from bombs import BOMBS
from helpers import picture_in, png, quick, save

import bayesinr
from bayesinr.cli import common
from bayesinr.decode import picture
from bayesinr.errors import explaining_shortage
from bayesinr.io.formats.jpeg.jpeg_xl import size_of_jpeg_xl
from bayesinr.io.formats.png.chunks import chunk
from bayesinr.kernels.notices import compiled
from bayesinr.runtime import memory


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_before_the_work(cli, monkeypatch, name):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2 * 10**9)
    monkeypatch.setattr(picture, "_decode_part", None)
    make, words = BOMBS[name]
    Path(name).write_bytes(make())
    assert cli("decompress" if name.endswith(".bin") else "compress", name).refused(name, words)


def test_many_text_chunks_are_read():
    data = png(1, 1, 8, 0, [b"a"])
    texts = b"".join(chunk(b"tEXt", b"Comment\0%d" % n) for n in range(20_000))
    assert len(picture_in(data[:33] + texts + data[33:]).metadata.text) == 20_000


@pytest.mark.slow
def test_metadata_past_the_limit_is_named_and_the_file_still_opens(tmp_path):
    data = png(1, 1, 8, 0, [b"a"])
    (path := tmp_path / "a.png").write_bytes(
        data[:33] + chunk(b"tEXt", b"Title\0") * 2**17 + data[33:]
    )
    with pytest.warns(bayesinr.LossWarning, match="past the limits"):
        assert bayesinr.decompress(quick(path, keep_metadata=True)).size == (1, 1)


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job/step",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, line, folder, names):
    (tmp_path / folder).mkdir(parents=True)
    for name, text in zip(
        (*names[:2], "memory.stat"), ("900", "500", f"{names[2]} 50"), strict=True
    ):
        (tmp_path / folder / name).write_text(text)
    (tmp_path / "own").write_text(f"2:cpu:/\n{line}\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.available_bytes() == 450


@pytest.mark.parametrize("size", [(8, 8), (64, 48), (333, 21), (600, 300), (9000, 8)])
def test_the_size_of_a_recompressed_jpeg_is_read_from_its_header(tmp_path, size):
    jpeg = save(tmp_path / "a.jpg", np.zeros(size[::-1], np.uint8)).read_bytes()
    assert size_of_jpeg_xl(imagecodecs.jpegxl_encode_jpeg(jpeg)) == size


def test_torchs_words_on_windows_mean_no_memory_too():
    with pytest.raises(bayesinr.DeviceError, match="out of memory"), explaining_shortage():
        raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.")


def test_compiling_does_not_count_towards_the_time_left(monkeypatch):
    clock = iter([0, 20, 30])
    monkeypatch.setattr(common, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    meter = common._Meter("compress")
    compiled.append("a kernel")
    assert "left" not in meter.line(0.001)
    assert "00:10 left" in meter.line(0.5)
