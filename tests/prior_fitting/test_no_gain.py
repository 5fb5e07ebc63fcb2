"""A fit says so when it keeps the weights that it started from."""

from pathlib import Path

import pytest
from helpers import photo
from jpegs import jpeg_of

from bayesinr.codecs.jpeg.train import JpegTrainer


@pytest.mark.slow
@pytest.mark.parametrize("later_cost", [99, 101])
def test_a_note_tells_of_a_fit_that_keeps_its_starting_weights(cli, monkeypatch, later_cost):
    Path("in").mkdir()
    for number in range(5):
        Path(f"in/{number}.jpg").write_bytes(jpeg_of(quality=50 + number, pixels=photo(48, 48)))
    monkeypatch.setattr(JpegTrainer, "step", lambda *_: None)  # Only the costs matter here.
    costs = iter([100])
    monkeypatch.setattr(JpegTrainer, "held_cost", lambda _: next(costs, later_cost))
    ran = cli("fit-prior", "in", "--from", "jpeg", "--minutes", 0.001, "-o", "mine.safetensors")
    assert ran.status == 0
    has_note = "keeps the weights that the fit started from" in ran.err
    assert has_note == (later_cost > 100)
