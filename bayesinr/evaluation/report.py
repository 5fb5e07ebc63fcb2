"""What `eval` shows: tables of BD-rates, a rate-distortion plot, and crops at equal size."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bayesinr.errors import TargetError
from bayesinr.evaluation.metrics import (
    EYE_SPAN,
    Curve,
    bd_rate,
    mean_bd_rate,
    shared_range,
    smoothed,
)
from bayesinr.evaluation.others import ANCHOR, EYE_ANCHOR, Codec
from bayesinr.image.picture import Picture

PLOT, CROPS = "rate-distortion.png", "crops-*.png"
_CROP = 160
_PANELS_ACROSS = 4


def is_own(image: Path, output: Path) -> bool:
    """Whether an earlier run drew it. The output may be inside the folder that is measured."""
    return image.parent.resolve() == output.resolve() and (image.name == PLOT or image.match(CROPS))


def _markdown(rows: list[tuple[str, str, str]]) -> list[str]:
    """It reads as plain text too."""
    cells = [
        ("".join(f"\\{x}" if x in "\\`*[]<>|&" else x for x in name), *rest) for name, *rest in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]


def table(curves: dict[str, Curve], span: tuple[float, float]) -> list[str]:
    rows = [("codec", f"BD-rate against {ANCHOR}", "over")]
    for name, curve in curves.items():
        rate = bd_rate(curve, curves[ANCHOR], span)
        shared = shared_range(curve, curves[ANCHOR], span)
        if rate is None or shared is None:
            rows.append((name, "none", f"no PSNR in common from {span[0]:g} to {span[1]:g} dB"))
        else:
            rows.append((name, f"{rate:+.1f}%", "{:.1f} to {:.1f} dB".format(*shared)))
    return _markdown(rows)


def eye_table(curves: dict[str, dict[str, Curve]]) -> list[str]:
    """`curves` is by codec, and then by image."""
    title = f"BD-rate by SSIMULACRA2, {EYE_SPAN[0]:g} to {EYE_SPAN[1]:g}, against {EYE_ANCHOR}"
    rows = [("codec", title, "images")]
    for name, own in curves.items():
        found = mean_bd_rate(own, curves[EYE_ANCHOR], EYE_SPAN)
        rows.append((name, f"{found[0]:+.1f}%", str(found[1])) if found else (name, "none", "0"))
    return _markdown(rows)


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()


def _plain(text: str) -> str:
    """Text that matplotlib draws as it is: between two dollar signs it would read a formula."""
    return text.encode("utf-8", "backslashreplace").decode().replace("$", r"\$")


def plot(curves: dict[str, Curve], span: tuple[float, float], title: str) -> bytes:
    figure = Figure(figsize=(7.2, 4.6), layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(*zip(*smoothed(curve), strict=True))[0] for curve in curves.values()]
    for line, curve in zip(lines, curves.values(), strict=True):
        axes.plot(*zip(*curve, strict=True), "o", ms=3, color=line.get_color())
    axes.legend(lines, map(_plain, curves), loc="lower right")
    axes.set(xlabel="bits per pixel, of the whole file", ylabel="PSNR, dB", title=_plain(title))
    shown = [bpp for curve in curves.values() for bpp, psnr in curve if psnr <= span[1] + 1]
    if shown:
        axes.set(xlim=(0, 1.1 * max(shown)), ylim=(span[0] - 2, span[1] + 2))
    axes.grid(alpha=0.3)
    return _png(figure)


def _within(codec: Codec, picture: Picture, budget: int) -> bytes:
    """The largest file that fits, or the smallest there is."""
    if codec.sized:
        try:
            return codec.sized(picture, budget)
        except TargetError:
            return codec.write(picture, 0)
    falling = codec.settings[0] > codec.settings[-1]  # A compression ratio, not a quality.
    options = np.geomspace(2000, 2, 512) if falling else np.arange(1, 100)
    low, high, best = 0, len(options), codec.write(picture, options[0])
    while high - low > 1:
        middle = (low + high) // 2
        data = codec.write(picture, options[middle])
        low, high, best = (middle, high, data) if len(data) <= budget else (low, middle, best)
    return best


def _busiest(picture: Picture) -> tuple[slice, slice]:
    grey, (height, width) = picture.levels().mean(2), picture.pixels.shape[:2]
    corners = [
        (slice(top, top + _CROP), slice(left, left + _CROP))
        for top in range(0, max(height - _CROP, 0) + 1, _CROP // 4)
        for left in range(0, max(width - _CROP, 0) + 1, _CROP // 4)
    ]
    return max(corners, key=lambda window: grey[window].std())


def crops(name: str, picture: Picture, codecs: Sequence[Codec], anchor_quality: float) -> bytes:
    """One part of a picture from every codec, each held to the size of the anchor's file."""
    anchor = next(codec for codec in codecs if codec.name == ANCHOR)
    budget, panels = len(anchor.write(picture, anchor_quality)), [("original", picture.pixels)]
    for codec in codecs:
        data = _within(codec, picture, budget)
        decoded = codec.read(data, picture)
        panels.append(
            (f"{codec.name}\n{len(data):,} bytes, {picture.psnr(decoded):.2f} dB", decoded)
        )
    rows, window = -(-len(panels) // _PANELS_ACROSS), _busiest(picture)
    across = -(-len(panels) // rows)
    figure = Figure(figsize=(3.3 * across, 3.75 * rows + 0.3), layout="constrained")
    figure.suptitle(_plain(name))
    for number, (label, pixels) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, across, number)
        levels = Picture(pixels=pixels[window], used=picture.used).levels() / 255
        axes.imshow(np.broadcast_to(levels, (*levels.shape[:2], 3)), interpolation="nearest")
        axes.set_title(_plain(label), fontsize=10)
        axes.set_axis_off()
    return _png(figure)
