"""The tables of `eval`, as lines of Markdown that also read well as plain text.

A *curve* is a codec's points of rate and quality. Its *BD-rate* is its mean change in size from an
*anchor* codec at equal quality, over a *span* of qualities.
"""

import re

from bayesinr.evaluation.bd_rates import EYE_SPAN, Curve, Span, bd_rate, mean_bd_rate, shared_span
from bayesinr.evaluation.compared_codec import ANCHOR, EYE_ANCHOR

_Row = tuple[str, str, str]  # The first cell is a codec's name.


def psnr_table(curves: dict[str, Curve], span: Span) -> list[str]:
    """Return the table of BD-rates by PSNR. `curves` holds each codec's curve by its name."""
    anchor = curves[ANCHOR]
    rows = [("codec", f"BD-rate against {ANCHOR}", "over")]
    for name, curve in curves.items():
        rate = bd_rate(curve, anchor, span)
        shared = shared_span(curve, anchor, span)
        if rate is None or shared is None:
            rows.append((name, "none", f"no PSNR in common from {span[0]:g} to {span[1]:g} dB"))
        else:
            rows.append((name, f"{rate:+.1f}%", f"{shared[0]:.1f} to {shared[1]:.1f} dB"))
    return _markdown(rows)


def ssimulacra2_table(curves: dict[str, dict[str, Curve]]) -> list[str]:
    """Return the table of BD-rates by SSIMULACRA2. `curves` is by codec, and then by image."""
    title = f"BD-rate by SSIMULACRA2, {EYE_SPAN[0]:g} to {EYE_SPAN[1]:g}, against {EYE_ANCHOR}"
    rows = [("codec", title, "images")]
    for name, image_curves in curves.items():
        mean = mean_bd_rate(image_curves, curves[EYE_ANCHOR], EYE_SPAN)
        if mean is None:
            rows.append((name, "none", "0"))
        else:
            rows.append((name, f"{mean.percent:+.1f}%", str(mean.images)))
    return _markdown(rows)


def _markdown(rows: list[_Row]) -> list[str]:
    """Return the lines of a table whose columns line up. The first row is its header."""
    escaped_rows = [(_escaped(name), *cells) for name, *cells in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    header, *body = escaped_rows
    rule = ["-" * width for width in widths]
    lines = []
    for row in (header, rule, *body):
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    return lines


def _escaped(name: str) -> str:
    """Return a name with a backslash before each character that Markdown would act on."""
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", name)
