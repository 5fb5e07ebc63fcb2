"""A fit's loss, KL, beta and PSNR by step: as CSV, or drawn."""

import csv
import io
import math
import os
from contextlib import suppress
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from bayesinr.errors import ConfigError, OutputError
from bayesinr.runtime.files import refuse_existing, write_atomically

FILE_STAGE = "file"  # Of a picture's last row, which is its result and no step.
_COLUMNS = "image", "stage", "step", "loss", "kl_bits", "beta", "psnr"
_TITLE = "A bayesinr log"
_MOST_DRAWN = 12  # Images. More curves than these cannot be told apart.


class Point(NamedTuple):
    stage: str
    loss: float  # The error plus beta times the KL in nats, in the units of the codec's fit.
    kl_bits: float
    beta: float
    psnr: float
    layer_bits: tuple[float, ...] = ()  # The KL of each of a SIREN's layers.


Curves = list[tuple[str, Point]]  # Each with the name of its image.


def psnr_of(mean_square: float) -> float:
    """Of an error in 8-bit levels."""
    return 20 * math.log10(255) - 10 * math.log10(mean_square) if mean_square else math.inf


def rate_point(stage: str, nats: float, error_nats: float, mean_square: float) -> Point:
    """For a fit whose error is in nats too, so that beta is 1."""
    return Point(stage, nats + error_nats, nats / math.log(2), 1.0, psnr_of(mean_square))


def as_cell(text: str) -> str:
    """So that a spreadsheet takes a name for neither a formula nor a number."""
    return text if text[:1].isalpha() or not text else f"'{text}"


def _is_log(path: Path) -> bool:
    """So that a slip of the hand cannot cost a prior, a mask or a picture."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(200)
        return start.startswith(",".join(_COLUMNS).encode()) or _TITLE.encode() in start
    return False


def check_log(path: Path, force: bool, *others: Path) -> None:
    """Before the work. `others` are the files that it reads or writes."""
    if os.path.realpath(path) in map(os.path.realpath, others):
        raise ConfigError(f"{path}: the log needs a file of its own")
    if not force and os.path.isfile(path):
        raise OutputError(f"{path} exists; name another log, or add --force on the command line")
    refuse_existing(path, force)
    if os.path.isfile(path) and not _is_log(path):
        raise OutputError(f"{path}: it is no earlier log, so it is not replaced; name another")
    if not path.parent.is_dir():
        raise OutputError(f"{path}: its folder does not exist")
    if path.suffix.lower() == ".png" and not find_spec("matplotlib"):
        raise ConfigError(f"{path}: drawing needs matplotlib; install it, or name a .csv")


def write_log(path: Path, curves: Curves, force: bool) -> None:
    content = _drawn(curves) if path.suffix.lower() == ".png" else _table(curves)
    write_atomically(path, content, replace=force)


def _by_image(curves: Curves) -> list[tuple[str, list[Point]]]:
    return [(name, [x for _, x in own]) for name, own in groupby(curves, lambda row: row[0])]


def _table(curves: Curves) -> bytes:
    layers = max((len(point.layer_bits) for _, point in curves), default=0)
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    columns = (f"kl_bits_layer_{number + 1}" for number in range(layers))
    table.writerow([*_COLUMNS, *columns])
    for name, points in _by_image(curves):
        for step, (stage, *numbers, layer_bits) in enumerate(points):
            row = [*numbers, *layer_bits, *[math.nan] * (layers - len(layer_bits))]
            table.writerow([as_cell(name), stage, step, *(f"{x:.6g}" * (x == x) for x in row)])
    return text.getvalue().encode(errors="replace")


def _drawn(curves: Curves) -> bytes:
    from matplotlib.figure import Figure

    figure, images = Figure((13, 7), layout="constrained"), _by_image(curves)[:_MOST_DRAWN]
    layered = [(n, x) for n, x in enumerate(images[0][1] if images else []) if x.layer_bits]
    more = ["layers"] * bool(layered)
    panels = figure.subplot_mosaic([["loss", "kl_bits", *more], ["beta", "psnr", *more]])
    titles = {"loss": "Loss", "kl_bits": "KL, bits", "beta": "β", "psnr": "PSNR, dB"}
    for name, points in images:
        for stage in dict.fromkeys(point.stage for point in points):
            steps = [step for step, point in enumerate(points) if point.stage == stage]
            label = (f"{name}: " * (len(images) > 1) + stage).replace("$", r"\$")
            for key in titles:
                values = [getattr(points[step], key) for step in steps]
                panels[key].plot(steps, values, "-" if len(steps) > 1 else "o", label=f" {label}")
    for number, bits in enumerate(zip(*(x.layer_bits for _, x in layered), strict=False)):
        panels["layers"].plot([n for n, _ in layered], bits, label=f"layer {number + 1}")
    for key, title in (titles | dict.fromkeys(more, "KL by layer, bits")).items():
        panels[key].set(title=title, xlabel="step")
        is_positive = panels[key].dataLim.ymax > 0
        panels[key].set_yscale("log" if key != "psnr" and is_positive else "linear")
        if key in ("psnr", "layers") and panels[key].lines:
            panels[key].legend(fontsize="small")
    figure.savefig(
        file := io.BytesIO(), format="png", dpi=100, metadata={"Software": None, "Title": _TITLE}
    )
    return file.getvalue()
