"""Print BD-rates against published curves: python scripts/benchmark.py POINTS.csv ANCHORS.csv.

A BD-rate is a codec's mean change in size from AVIF's, at equal PSNR. POINTS.csv is what
`bayesinr eval` wrote. ANCHORS.csv has the columns codec, bpp and psnr, and one codec must be avif.
If it has setting and image too, only the images that were measured are used.
"""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bayesinr.evaluation.bd_rates import Curve
from bayesinr.evaluation.figures import rate_distortion_plot
from bayesinr.evaluation.points import load_points, psnr_curve
from bayesinr.evaluation.tables import psnr_table

SPAN = (28.0, 38.0)  # The PSNRs that the BD-rates are taken over.
# How the codecs of ANCHORS.csv are shown. Any other name is put in capitals.
NAMES = {"webp": "WebP", "jpeg2000": "JPEG 2000", "cool-chic-5": "Cool-chic 5"}


def published_curves(path: Path, images: set[str]) -> dict[str, Curve]:
    """Return each codec's mean bpp and PSNR at each setting, over the images of these stems."""
    results = defaultdict(list)  # By codec and setting.
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row_number, row in enumerate(csv.DictReader(file)):
            if "image" in row and Path(row["image"]).stem not in images:
                continue
            codec = NAMES.get(row["codec"], row["codec"].upper())
            setting = row.get("setting", row_number)  # Without that column, each row is a point.
            results[codec, setting].append((float(row["bpp"]), float(row["psnr"])))
    curves = defaultdict(list)
    for (codec, _), image_results in results.items():
        curves[codec].append(tuple(np.mean(image_results, axis=0)))
    return dict(curves)


def main(
    points: Path,
    anchors: Path,
    plot: Annotated[Path | None, typer.Option(help="Also draw the curves here.")] = None,
    show: Annotated[list[str] | None, typer.Option(help="The anchors to draw.")] = None,
) -> None:
    """Print the BD-rates of our priors and of the published codecs."""
    # Only our codecs' names have brackets, which hold the prior's id.
    our_points = [point for point in load_points(points).values() if "(" in point.codec]
    our_codecs = dict.fromkeys(point.codec for point in our_points)
    our_curves = {codec: psnr_curve(our_points, codec) for codec in our_codecs}
    images = {Path(point.image).stem for point in our_points}
    published = published_curves(anchors, images)
    print("\n".join(psnr_table(our_curves | published, SPAN)))
    if plot:
        shown = {codec: sorted(published[codec]) for codec in show or published}
        plot.write_bytes(rate_distortion_plot(our_curves | shown, SPAN, f"{len(images)} photos"))


if __name__ == "__main__":
    typer.run(main)
