"""The results that `eval` measures, their CSV file, and the curves that they make.

A *point* is the result of one codec at one setting on one image. A *curve* is a codec's pairs of a
rate in bits per pixel and a score of quality.
"""

import csv
import io
import math
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bayesinr.curves import as_cell
from bayesinr.errors import OutputError
from bayesinr.evaluation.bd_rates import Curve
from bayesinr.runtime.files import write_atomically

_EXACT_PSNR = 60  # In a mean, a picture that came back exactly counts as this many dB.


class Point(NamedTuple):
    """One row of the CSV file. A score is `None` if the image is too small for it."""

    image: str
    codec: str
    setting: float
    bytes: int
    bpp: float
    psnr: float
    ms_ssim: float | None
    encode_seconds: float
    decode_seconds: float
    key: str  # A hash of the pixels, the codec and the setting, by which a change is noticed.
    ssimulacra2: float | None = None  # The files of earlier releases lack this column.


def save_points(path: Path, points: Iterable[Point]) -> None:
    """Write the points as a CSV file that a spreadsheet opens safely."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(Point._fields)
    for point in points:
        writer.writerow(point._replace(image=as_cell(point.image), codec=as_cell(point.codec)))
    write_atomically(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def load_points(path: Path) -> dict[str, Point]:
    """Return the points in a CSV file by their keys, or none if there is no such file."""
    if not os.path.exists(path):
        return {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            points = [_point_of(row) for row in csv.DictReader(file)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise OutputError(f"{path} is not as eval wrote it; move it, or give another -o") from error
    return {point.key: point for point in points}


def _point_of(row: dict[str, str]) -> Point:
    """Return the point in one row of the file, given as its cells by their columns' names."""
    return Point(
        image=row["image"].removeprefix("'"),
        codec=row["codec"].removeprefix("'"),
        setting=float(row["setting"]),
        bytes=int(row["bytes"]),
        bpp=float(row["bpp"]),
        psnr=float(row["psnr"]),
        ms_ssim=float(row["ms_ssim"]) if row["ms_ssim"] else None,
        encode_seconds=float(row["encode_seconds"]),
        decode_seconds=float(row["decode_seconds"]),
        key=row["key"],
        ssimulacra2=float(row["ssimulacra2"]) if row.get("ssimulacra2") else None,
    )


def psnr_curve(points: list[Point], codec: str) -> Curve:
    """Return the named codec's curve, with the images' mean bpp and mean PSNR at each setting."""
    points_by_setting = defaultdict(list)
    for point in points:
        if point.codec == codec:
            points_by_setting[point.setting].append(point)
    curve = []
    for group in points_by_setting.values():
        total_bpp = sum(point.bpp for point in group)
        total_psnr = sum(point.psnr if point.psnr < math.inf else _EXACT_PSNR for point in group)
        curve.append((total_bpp / len(group), total_psnr / len(group)))
    return sorted(curve)


def ssimulacra2_curves(points: list[Point], codec: str) -> dict[str, Curve]:
    """Return the named codec's curve of bpp and SSIMULACRA2 for each image, by the image's name."""
    curves = defaultdict(list)
    for point in points:
        if point.codec == codec and point.ssimulacra2 is not None:
            curves[point.image].append((point.bpp, point.ssimulacra2))
    return dict(curves)
