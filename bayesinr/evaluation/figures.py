"""The figures of `eval`, as PNG files: a rate-distortion plot, and crops of files of equal size."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bayesinr.errors import TargetError
from bayesinr.evaluation.bd_rates import Curve, Span, smoothed
from bayesinr.evaluation.compared_codec import ANCHOR, ComparedCodec
from bayesinr.image.picture import Picture

_CROP_SIDE = 160
_CROP_QUALITY = 25  # The anchor's setting for the crops. It is low, so that the differences show.
_MOST_PANELS_ACROSS = 4


def rate_distortion_plot(curves: dict[str, Curve], span: Span, title: str) -> bytes:
    """Return a plot of PSNR against bits per pixel, framed on a span of PSNRs.

    `curves` holds each codec's points of (bpp, PSNR) by its name.
    """
    figure = Figure(figsize=(7.2, 4.6), layout="constrained")
    axes = figure.subplots()
    lines = []
    for curve in curves.values():
        rates, psnrs = zip(*smoothed(curve), strict=True)
        lines += axes.plot(rates, psnrs)
    for line, curve in zip(lines, curves.values(), strict=True):
        rates, psnrs = zip(*curve, strict=True)
        axes.plot(rates, psnrs, "o", markersize=3, color=line.get_color())
    axes.legend(lines, map(_literal, curves), loc="lower right")
    axes.set(xlabel="bits per pixel, of the whole file", ylabel="PSNR, dB", title=_literal(title))
    low, high = span
    shown_rates = [bpp for curve in curves.values() for bpp, psnr in curve if psnr <= high + 1]
    if shown_rates:
        axes.set(xlim=(0, 1.1 * max(shown_rates)), ylim=(low - 2, high + 2))
    axes.grid(alpha=0.3)
    return _png(figure)


def crop_sheet(title: str, picture: Picture, codecs: Sequence[ComparedCodec]) -> bytes:
    """Return one window of a picture from every codec, each held to the anchor's file size."""
    anchor = next(codec for codec in codecs if codec.name == ANCHOR)
    budget = len(anchor.write(picture, _CROP_QUALITY))
    panels = [("original", picture.pixels)]
    for codec in codecs:
        data = _file_within(codec, picture, budget)
        decoded = codec.read(data, picture)
        caption = f"{codec.name}\n{len(data):,} bytes, {picture.psnr(decoded):.2f} dB"
        panels.append((caption, decoded))

    window = _busiest_window(picture)
    rows = -(-len(panels) // _MOST_PANELS_ACROSS)
    columns = -(-len(panels) // rows)
    figure = Figure(figsize=(3.3 * columns, 3.75 * rows + 0.3), layout="constrained")
    figure.suptitle(_literal(title))
    for number, (caption, pixels) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, number)
        levels = Picture(pixels=pixels[window], used=picture.used).levels()
        rgb = np.broadcast_to(levels / 255, (*levels.shape[:2], 3))
        axes.imshow(rgb, interpolation="nearest")
        axes.set_title(_literal(caption), fontsize=10)
        axes.set_axis_off()
    return _png(figure)


def _file_within(codec: ComparedCodec, picture: Picture, budget: int) -> bytes:
    """Return the codec's largest file of at most `budget` bytes, or else its smallest file."""
    if codec.write_within:
        try:
            return codec.write_within(picture, budget)
        except TargetError:
            return codec.write(picture, 0)

    # Bisect a list of settings whose files grow.
    takes_ratio = codec.settings[0] > codec.settings[-1]  # A compression ratio, and no quality.
    settings = np.geomspace(2000, 2, 512) if takes_ratio else np.arange(1, 100)
    best_file = codec.write(picture, settings[0])
    low = 0
    high = len(settings)
    while high - low > 1:
        middle = (low + high) // 2
        data = codec.write(picture, settings[middle])
        if len(data) <= budget:
            low = middle
            best_file = data
        else:
            high = middle
    return best_file


def _busiest_window(picture: Picture) -> tuple[slice, slice]:
    """Return the rows and the columns of the square in which the brightness varies most."""
    grey = picture.levels().mean(axis=2)
    height, width = grey.shape
    stride = _CROP_SIDE // 4
    windows = [
        (slice(top, top + _CROP_SIDE), slice(left, left + _CROP_SIDE))
        for top in range(0, max(height - _CROP_SIDE, 0) + 1, stride)
        for left in range(0, max(width - _CROP_SIDE, 0) + 1, stride)
    ]
    return max(windows, key=lambda window: grey[window].std())


def _literal(text: str) -> str:
    """Return text that matplotlib draws as it is. Between dollar signs it would read a formula."""
    return text.encode("utf-8", "backslashreplace").decode().replace("$", r"\$")


def _png(figure: Figure) -> bytes:
    """Return the figure as a PNG file."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()
