"""`bayesinr eval`."""

import re
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import DeviceOption, MaxPixels, Quiet, counted, progress_bar, say, warn
from bayesinr.errors import BayesinrError, ImageError
from bayesinr.limits import MAX_PIXELS
from bayesinr.runtime.attributes import read_attributes
from bayesinr.runtime.files import write_atomically
from bayesinr.settings import AUTO, DEFAULT_PRIOR, Effort, Tune

_QUALITIES = (28, 42, 55, 68, 82)
_CROPPED_IMAGES = 2
_CROP_QUALITY = 25  # AVIF's. It is low, so that the differences show.


def evaluate(
    folder: Annotated[Path, typer.Argument(readable=False, help="Your images.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A folder. Run again to resume or to add to it.")
    ] = Path("bayesinr-eval"),
    prior: Annotated[
        list[str] | None, typer.Option(help="May be repeated. [default: photo]")
    ] = None,
    effort: Annotated[
        list[Effort] | None, typer.Option(help="May be repeated. [default: default]")
    ] = None,
    tune: Annotated[
        list[Tune] | None, typer.Option(help="May be repeated. [default: psnr]")
    ] = None,
    quality: Annotated[
        list[float] | None,
        typer.Option(min=0, max=100, help="May be repeated. [default: five, from 28 to 82]"),
    ] = None,
    psnr_range: Annotated[
        str, typer.Option(metavar="LOW-HIGH", help="The dB that BD-rates are taken over.")
    ] = "28-38",
    device: DeviceOption = AUTO,
    max_pixels: MaxPixels = MAX_PIXELS,
    quiet: Quiet = False,
) -> None:
    """Compare priors and efforts with AVIF, JPEG XL, WebP, JPEG and JPEG 2000."""
    ends = re.fullmatch(r"(\d+\.?\d*)-(\d+\.?\d*)", psnr_range)
    if not ends or float(ends[1]) >= float(ends[2]):
        raise typer.BadParameter(f"--psnr-range must be like 28-38, not {psnr_range!r}")
    if not all(map(find_spec, ("matplotlib", "pytorch_msssim", "scipy", "ssimulacra2"))):
        raise BayesinrError("eval needs the eval extra: pip install '.[eval]' in the checkout")

    from bayesinr.runtime.devices import Machine, need_torch

    need_torch()

    from bayesinr.archive.scan import find_images
    from bayesinr.codecs.loading import as_prior
    from bayesinr.evaluation import report
    from bayesinr.evaluation.others import others
    from bayesinr.evaluation.ours import ours
    from bayesinr.evaluation.sweep import colours_of, curve_of, eye_curves_of, sweep
    from bayesinr.io.reading import use_own_pixel_limit

    use_own_pixel_limit(max_pixels)
    warnings.filterwarnings("ignore", "Glyph .* missing")
    chosen, span = Machine(device, note=warn), (float(ends[1]), float(ends[2]))
    paths = [x for x in find_images([folder], warn) if not report.is_own(x, output)]
    images = {x.name if x == folder else x.relative_to(folder).as_posix(): x for x in paths}
    compared = [
        ours(as_prior(name), level, tuning, quality or _QUALITIES, chosen)
        for name in dict.fromkeys(prior or [DEFAULT_PRIOR])
        for level in dict.fromkeys(effort or [Effort.DEFAULT])
        for tuning in dict.fromkeys(tune or [Tune.PSNR])
    ] + others()
    with progress_bar("eval", quiet) as progress:
        table = output / "points.csv"
        points = sweep(images, compared, table, max_pixels=max_pixels, progress=progress, note=warn)
    measured = {point.image for point in points}
    if not measured:
        raise ImageError(f"{folder}: none of the images could be measured")
    curves = {codec.name: curve_of(points, codec.name) for codec in compared}
    lines, title = report.table(curves, span), counted(len(measured), "image")
    lines += ["", *report.eye_table({x.name: eye_curves_of(points, x.name) for x in compared})]
    write_atomically(output / "bd-rates.md", "\n".join([*lines, ""]).encode(errors="replace"))
    write_atomically(output / report.PLOT, report.plot(curves, span, f"{folder.name}: {title}"))
    shown = [name for name in images if name in measured][:_CROPPED_IMAGES]
    for number, name in enumerate(shown, 1):
        crops = report.crops(name, colours_of(images[name], max_pixels)[0], compared, _CROP_QUALITY)
        like = read_attributes(images[name]).for_derived_file()
        write_atomically(output / report.CROPS.replace("*", str(number)), crops, like=like)
    if not quiet:
        for line in [*lines, f"From {title}. The points, the plot and the crops are in {output}."]:
            say(line)
    if images.keys() - measured:
        raise typer.Exit(1)
