"""A reader that crashes or runs out of memory takes only its own file with it."""

from pathlib import Path

import pytest
from helpers import FAST, save, save_several

import bayesinr


@pytest.mark.slow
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
