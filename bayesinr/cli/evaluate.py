"""The `bayesinr eval` command, which compares priors with the standard codecs on a folder.

A *BD-rate* is one codec's mean change in size from another's, at equal quality. Whatever needs
numpy or torch is imported inside the functions, so that `--help` starts quickly.
"""

import re
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import DeviceOption, MaxPixels, Quiet, counted, progress_bar, say, warn
from bayesinr.errors import BayesinrError, ImageError
from bayesinr.limits import MAX_PIXELS
from bayesinr.settings import AUTO, DEFAULT_PRIOR, Effort, Tune

_QUALITIES = (28, 42, 55, 68, 82)
_EXTRA_PACKAGES = ("matplotlib", "pytorch_msssim", "scipy", "ssimulacra2")


def evaluate(
    folder: Annotated[Path, typer.Argument(readable=False, help="Your images.")],
    *,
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
    span = _parse_span(psnr_range)
    if not all(map(find_spec, _EXTRA_PACKAGES)):
        raise BayesinrError("eval needs the eval extra: pip install '.[eval]' in the checkout")

    from bayesinr.runtime.devices import Machine, need_torch

    need_torch()

    from bayesinr.codecs.loading import as_prior
    from bayesinr.evaluation.prior_codec import prior_codec
    from bayesinr.evaluation.report import POINTS_NAME, write_crops, write_summary
    from bayesinr.evaluation.standard_codecs import standard_codecs
    from bayesinr.evaluation.sweep import sweep
    from bayesinr.io.pillow import use_own_pixel_limit

    use_own_pixel_limit(max_pixels)
    warnings.filterwarnings("ignore", "Glyph .* missing")  # The plot's font may lack a name's.
    machine = Machine(device, note=warn)
    images = _images_by_name(folder, output)
    codecs = [
        prior_codec(as_prior(prior_name), one_effort, one_tune, quality or _QUALITIES, machine)
        for prior_name in dict.fromkeys(prior or [DEFAULT_PRIOR])
        for one_effort in dict.fromkeys(effort or [Effort.DEFAULT])
        for one_tune in dict.fromkeys(tune or [Tune.PSNR])
    ]
    codecs += standard_codecs()

    with progress_bar("eval", quiet) as progress:
        table = output / POINTS_NAME
        points = sweep(images, codecs, table, max_pixels=max_pixels, progress=progress, note=warn)
    measured_names = {point.image for point in points}  # Each later band or page has a name too.
    if not measured_names:
        raise ImageError(f"{folder}: none of the images could be measured")

    count = counted(len(measured_names), "image")
    measured_images = {name: path for name, path in images.items() if name in measured_names}
    table_lines = write_summary(output, points, codecs, span, title=f"{folder.name}: {count}")
    write_crops(output, measured_images, codecs, max_pixels)
    if not quiet:
        for line in table_lines:
            say(line)
        say(f"From {count}. The points, the plot and the crops are in {output}.")
    if len(measured_images) < len(images):
        raise typer.Exit(1)


def _parse_span(psnr_range: str) -> tuple[float, float]:
    """Return the lowest and the highest PSNR that text such as `28-38` gives."""
    ends = re.fullmatch(r"(\d+\.?\d*)-(\d+\.?\d*)", psnr_range)
    if not ends or float(ends[1]) >= float(ends[2]):
        raise typer.BadParameter(f"--psnr-range must be like 28-38, not {psnr_range!r}")
    return float(ends[1]), float(ends[2])


def _images_by_name(folder: Path, output: Path) -> dict[str, Path]:
    """Return the images to measure, by their paths within the folder, which may be one image."""
    from bayesinr.archive.scan import find_images
    from bayesinr.evaluation.report import is_figure_in

    images = {}
    for path in find_images([folder], warn):
        if not is_figure_in(output, path):
            name = path.name if path == folder else path.relative_to(folder).as_posix()
            images[name] = path
    return images
