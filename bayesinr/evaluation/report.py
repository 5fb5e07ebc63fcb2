"""The files in the folder that `eval` writes: its points, its tables, its plot and its crops.

A *point* is the result of one codec at one setting on one image.
"""

from pathlib import Path

from bayesinr.evaluation.bd_rates import Span
from bayesinr.evaluation.compared_codec import ComparedCodec
from bayesinr.evaluation.figures import crop_sheet, rate_distortion_plot
from bayesinr.evaluation.points import Point, psnr_curve, ssimulacra2_curves
from bayesinr.evaluation.sweep import bare_pictures
from bayesinr.evaluation.tables import psnr_table, ssimulacra2_table
from bayesinr.runtime.attributes import read_attributes
from bayesinr.runtime.files import write_atomically

POINTS_NAME = "points.csv"
_TABLES_NAME = "bd-rates.md"
_PLOT_NAME = "rate-distortion.png"
_CROPS_PATTERN = "crops-*.png"  # A number takes the star's place.
_CROPPED_IMAGES = 2


def is_figure_in(output: Path, image: Path) -> bool:
    """Return whether an earlier run drew this image, as the output may lie among the images."""
    is_in_output = image.parent.resolve() == output.resolve()
    return is_in_output and (image.name == _PLOT_NAME or image.match(_CROPS_PATTERN))


def write_summary(
    output: Path, points: list[Point], codecs: list[ComparedCodec], span: Span, title: str
) -> list[str]:
    """Write the tables of BD-rates and the plot, over a span of PSNRs. Return the tables' lines."""
    by_psnr = {codec.name: psnr_curve(points, codec.name) for codec in codecs}
    by_eye = {codec.name: ssimulacra2_curves(points, codec.name) for codec in codecs}
    lines = [*psnr_table(by_psnr, span), "", *ssimulacra2_table(by_eye)]
    text = "\n".join(lines) + "\n"
    write_atomically(output / _TABLES_NAME, text.encode(errors="replace"))
    write_atomically(output / _PLOT_NAME, rate_distortion_plot(by_psnr, span, title))
    return lines


def write_crops(
    output: Path, images: dict[str, Path], codecs: list[ComparedCodec], max_pixels: int
) -> None:
    """Write a sheet of crops for each of the first few images, as private as that image's file."""
    first_images = list(images.items())[:_CROPPED_IMAGES]
    for number, (name, path) in enumerate(first_images, start=1):
        sheet = crop_sheet(name, bare_pictures(path, max_pixels)[0], codecs)
        attributes = read_attributes(path).for_derived_file()
        write_atomically(output / _CROPS_PATTERN.replace("*", str(number)), sheet, like=attributes)
