"""The file that `--log` writes: a fit's loss, KL, beta and PSNR at each step, as CSV or as a plot.

A fit minimises a *loss*, which is its error plus *beta* times its *KL*: the divergence of the
posterior from the prior, which is the rate. A *stage* is a named run of its steps.
"""

import csv
import io
import math
import os
from contextlib import suppress
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bayesinr.errors import ConfigError, OutputError
from bayesinr.runtime.files import refuse_existing, write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FILE_STAGE = "file"  # The stage of a picture's last row, which is its finished file and no step.
_COLUMNS = ("image", "stage", "step", "loss", "kl_bits", "beta", "psnr")
_PNG_TITLE = "A bayesinr log"  # It goes in a plot's metadata, by which an earlier log is known.
_MOST_PLOTTED_IMAGES = 12  # More curves than these cannot be told apart.
# Each of these fields of a `Point` has a panel of the plot, with this title.
_PANEL_TITLES = {"loss": "Loss", "kl_bits": "KL, bits", "beta": "β", "psnr": "PSNR, dB"}


class Point(NamedTuple):
    """The figures of one step. One that is not known is NaN."""

    stage: str
    loss: float  # The error plus beta times the KL in nats, in the units of the codec's fit.
    kl_bits: float
    beta: float
    psnr: float
    layer_bits: tuple[float, ...] = ()  # The KL of each of a SIREN's layers.


Curves = list[tuple[str, Point]]  # The points in order, each after the name of its image.


def psnr_of(mean_square: float) -> float:
    """Return the PSNR in dB for a mean square error in 8-bit levels."""
    if not mean_square:
        return math.inf
    return 20 * math.log10(255) - 10 * math.log10(mean_square)


def rate_point(stage: str, nats: float, error_nats: float, mean_square: float) -> Point:
    """Return the point of a fit whose error is in nats, as its rate is, so that beta is 1."""
    return Point(
        stage,
        loss=nats + error_nats,
        kl_bits=nats / math.log(2),
        beta=1.0,
        psnr=psnr_of(mean_square),
    )


def as_cell(text: str) -> str:
    """Return a name as a CSV cell that a spreadsheet takes for neither a formula nor a number."""
    if not text or text[0].isalpha():
        return text
    return f"'{text}"


def check_log(path: Path, force: bool, *others: Path) -> None:
    """Refuse a path that the log could not or should not be written to, before the work starts.

    `others` are the files that the work reads or writes. Even `force` replaces only an earlier log,
    so that a slip of the hand cannot cost a prior, a mask or a picture.
    """
    if os.path.realpath(path) in map(os.path.realpath, others):
        raise ConfigError(f"{path}: the log needs a file of its own")
    if not force and os.path.isfile(path):
        raise OutputError(f"{path} exists; name another log, or add --force on the command line")
    refuse_existing(path, force)
    if os.path.isfile(path) and not _is_log(path):
        raise OutputError(f"{path}: it is no earlier log, so it is not replaced; name another")
    if not path.parent.is_dir():
        raise OutputError(f"{path}: its folder does not exist")
    if _names_plot(path) and not find_spec("matplotlib"):
        raise ConfigError(f"{path}: drawing needs matplotlib; install it, or name a .csv")


def write_log(path: Path, curves: Curves, force: bool) -> None:
    """Write the curves as a plot if the path ends in `.png`, and otherwise as CSV."""
    content = _plot(curves) if _names_plot(path) else _table(curves)
    write_atomically(path, content, replace=force)


def _names_plot(path: Path) -> bool:
    """Return whether a log of this name is a plot."""
    return path.suffix.lower() == ".png"


def _is_log(path: Path) -> bool:
    """Return whether a file starts as a table or a plot of ours does."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(200)
        return start.startswith(",".join(_COLUMNS).encode()) or _PNG_TITLE.encode() in start
    return False


def _by_image(curves: Curves) -> list[tuple[str, list[Point]]]:
    """Return each image's name with its points."""
    groups = groupby(curves, key=lambda row: row[0])
    return [(name, [point for _, point in rows]) for name, rows in groups]


def _table(curves: Curves) -> bytes:
    """Return a CSV file with a row for each point. A figure that is not known is left empty."""
    layer_count = max((len(point.layer_bits) for _, point in curves), default=0)
    layer_columns = [f"kl_bits_layer_{layer + 1}" for layer in range(layer_count)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_COLUMNS, *layer_columns])
    for name, points in _by_image(curves):
        for step, point in enumerate(points):
            figures = [point.loss, point.kl_bits, point.beta, point.psnr, *point.layer_bits]
            figures += [math.nan] * (layer_count - len(point.layer_bits))
            cells = ["" if math.isnan(figure) else f"{figure:.6g}" for figure in figures]
            writer.writerow([as_cell(name), point.stage, step, *cells])
    return text.getvalue().encode(errors="replace")


def _plot(curves: Curves) -> bytes:
    """Return a PNG with a panel for each figure, and one for the first image's KL by layer."""
    from matplotlib.figure import Figure

    images = _by_image(curves)[:_MOST_PLOTTED_IMAGES]
    first_points = images[0][1] if images else []
    has_layers = any(point.layer_bits for point in first_points)
    titles = dict(_PANEL_TITLES)
    mosaic = [["loss", "kl_bits"], ["beta", "psnr"]]
    if has_layers:
        titles["layers"] = "KL by layer, bits"
        mosaic = [[*row, "layers"] for row in mosaic]

    figure = Figure((13, 7), layout="constrained")
    panels = figure.subplot_mosaic(mosaic)  # type: ignore[arg-type]
    for name, points in images:
        _plot_stages(panels, points, label_prefix=f"{name}: " if len(images) > 1 else "")
    if has_layers:
        _plot_layers(panels["layers"], first_points)
    for key, title in titles.items():
        panel = panels[key]
        panel.set(title=title, xlabel="step")
        is_logarithmic = key != "psnr" and panel.dataLim.ymax > 0
        panel.set_yscale("log" if is_logarithmic else "linear")
        if key in ("psnr", "layers") and panel.lines:
            panel.legend(fontsize="small")

    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100, metadata={"Software": None, "Title": _PNG_TITLE})
    return file.getvalue()


def _plot_stages(panels: dict[str, "Axes"], points: list[Point], label_prefix: str) -> None:
    """Draw a line for each of one image's stages in each panel. A stage of one step is a dot."""
    for stage in dict.fromkeys(point.stage for point in points):
        steps = [step for step, point in enumerate(points) if point.stage == stage]
        style = "-" if len(steps) > 1 else "o"
        # Matplotlib reads a formula between dollar signs, and hides a label that starts with `_`.
        label = f" {label_prefix}{stage}".replace("$", r"\$")
        for field in _PANEL_TITLES:
            values = [getattr(points[step], field) for step in steps]
            panels[field].plot(steps, values, style, label=label)


def _plot_layers(panel: "Axes", points: list[Point]) -> None:
    """Draw a line for the KL of each of a SIREN's layers, over the steps that give it."""
    steps = [step for step, point in enumerate(points) if point.layer_bits]
    bits_by_layer = zip(*(points[step].layer_bits for step in steps), strict=False)
    for layer, bits in enumerate(bits_by_layer, start=1):
        panel.plot(steps, bits, label=f"layer {layer}")
