"""BD-rates against published curves: python scripts/benchmark.py POINTS.csv ANCHORS.csv.

POINTS.csv is what `bayesinr eval` wrote. ANCHORS.csv has the columns codec, bpp and psnr. If it has
setting and image too, only the images that were measured are used. One codec must be avif.
"""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bayesinr.evaluation import report
from bayesinr.evaluation.sweep import curve_of, load_points

SPAN = (28.0, 38.0)
NAMES = {"webp": "WebP", "jpeg2000": "JPEG 2000", "cool-chic-5": "Cool-chic 5"}  # Or capitals.


def main(
    points: Path,
    anchors: Path,
    plot: Annotated[Path | None, typer.Option(help="Also draw the curves here.")] = None,
    show: Annotated[list[str] | None, typer.Option(help="The anchors to draw.")] = None,
) -> None:
    ours = [point for point in load_points(points).values() if point.codec.count("(")]
    curves = {name: curve_of(ours, name) for name in dict.fromkeys(point.codec for point in ours)}
    images, settings = {Path(point.image).stem for point in ours}, defaultdict(list)
    with anchors.open(encoding="utf-8-sig", newline="") as file:
        for number, row in enumerate(csv.DictReader(file)):
            if "image" not in row or Path(row["image"]).stem in images:
                key = NAMES.get(row["codec"], row["codec"].upper()), row.get("setting", number)
                settings[key].append((float(row["bpp"]), float(row["psnr"])))
    published: dict[str, list[tuple[float, ...]]] = {}
    for (codec, _), rows in settings.items():
        published.setdefault(codec, []).append(tuple(np.mean(rows, 0)))
    print(*report.table(curves | published, SPAN), sep="\n")
    if plot:
        drawn = curves | {name: sorted(published[name]) for name in show or published}
        plot.write_bytes(report.plot(drawn, SPAN, f"{len(images)} photos"))


if __name__ == "__main__":
    typer.run(main)
