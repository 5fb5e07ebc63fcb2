"""The BD-rate (Bjøntegaard, 2001): a codec's mean change in size from another's, at equal quality.

A *curve* is a codec's points of (rate, score), where the rate is in bits per pixel and the score is
a measure of quality such as PSNR. The *anchor* is the curve that is compared with, and a *span* is
the lowest and the highest score that count.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

Curve = Sequence[tuple[float, float]]
Span = tuple[float, float]
EYE_SPAN = (50.0, 80.0)  # SSIMULACRA2's scores from medium to very high quality.


class MeanBdRate(NamedTuple):
    """The mean of several images' BD-rates."""

    percent: float
    images: int  # How many images had a BD-rate.


def bd_rate(curve: Curve, anchor: Curve, span: Span) -> float | None:
    """Return the BD-rate in percent, over the part of the span that both curves cover.

    It is below 0 if the curve's files are the smaller, and `None` if there is no such part.
    """
    shared = shared_span(curve, anchor, span)
    if shared is None:
        return None
    low, high = shared
    curve_area = _log_rate_line(curve).integrate(low, high)
    anchor_area = _log_rate_line(anchor).integrate(low, high)
    return 100 * math.expm1((curve_area - anchor_area) / (high - low))


def mean_bd_rate(
    curves: dict[str, Curve], anchors: dict[str, Curve], span: Span
) -> MeanBdRate | None:
    """Return the mean of the images' BD-rates, or `None` if no image has one.

    `curves` and `anchors` hold a curve for each image, by its name.
    """
    rates = [bd_rate(curve, anchors.get(image, []), span) for image, curve in curves.items()]
    known_rates = [rate for rate in rates if rate is not None]
    if not known_rates:
        return None
    return MeanBdRate(sum(known_rates) / len(known_rates), len(known_rates))


def shared_span(curve: Curve, anchor: Curve, span: Span) -> Span | None:
    """Return the part of the span that both curves cover, or `None` if there is none."""
    curve_scores = list(_log_rates(curve))
    anchor_scores = list(_log_rates(anchor))
    if len(curve_scores) < 2 or len(anchor_scores) < 2:
        return None
    low = max(span[0], curve_scores[0], anchor_scores[0])
    high = min(span[1], curve_scores[-1], anchor_scores[-1])
    return (low, high) if low < high else None


def smoothed(curve: Curve) -> Curve:
    """Return many points of the line that `bd_rate` takes through a curve, for a plot."""
    scores = list(_log_rates(curve))
    if len(scores) < 2:
        return curve
    fine_scores = np.linspace(scores[0], scores[-1], 100)
    fine_rates = np.exp(_log_rate_line(curve)(fine_scores))
    return list(zip(fine_rates, fine_scores, strict=True))


def _log_rates(curve: Curve) -> dict[float, float]:
    """Return the log of the least rate at each of a curve's finite scores, by rising score."""
    largest_first = sorted(curve, reverse=True)
    log_rates = {score: math.log(rate) for rate, score in largest_first if score < math.inf}
    return dict(sorted(log_rates.items()))


def _log_rate_line(curve: Curve) -> PchipInterpolator:
    """Return the log of the rate as a smooth function of the score. It never overshoots a point."""
    log_rates = _log_rates(curve)
    return PchipInterpolator(list(log_rates), list(log_rates.values()))
