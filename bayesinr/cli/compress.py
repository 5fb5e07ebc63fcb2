"""`bayesinr compress`."""

import io
import math
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import DeviceOption, Force, Json, MaxPixels, Quiet
from bayesinr.cli.plan import STREAM, Task, plan_tasks
from bayesinr.errors import ConfigError
from bayesinr.settings import (
    DEFAULT_PRIOR,
    DEFAULT_QUALITY,
    MAX_PIXELS,
    Device,
    Effort,
    Target,
)


def compress(
    images: Annotated[
        list[Path], typer.Argument(readable=False, help="Images, folders, or - for standard input.")
    ],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file, a folder, or -. [default: IMAGE.bin]"),
    ] = None,
    quality: Annotated[
        float | None, typer.Option(help=f"From 0 to 100. [default: {DEFAULT_QUALITY}]")
    ] = None,
    size: Annotated[int | None, typer.Option("--bytes", help="At most this many bytes.")] = None,
    bpp: Annotated[float | None, typer.Option(help="At most this many bits a pixel.")] = None,
    psnr: Annotated[float | None, typer.Option(help="At least this many dB.")] = None,
    effort: Annotated[Effort, typer.Option(help="More gives smaller files.")] = Effort.DEFAULT,
    prior: Annotated[
        str, typer.Option(help="photo, bayes, siren, or a prior's file.")
    ] = DEFAULT_PRIOR,
    device: DeviceOption = Device.AUTO,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Compress images, to a quality, a size or a PSNR."""
    try:
        target = Target(quality=quality, bytes=size, bpp=bpp, psnr=psnr)
    except ConfigError as error:
        raise typer.BadParameter(str(error)) from error

    from bayesinr.images.reading import area_of, is_image, read_picture, use_own_pixel_limit

    use_own_pixel_limit(max_pixels)
    plan = plan_tasks(
        images,
        output,
        wanted=is_image,
        noun="image",
        suffix_beside=".bin",
        suffix_inside=".bin",
        force=force,
    )

    from bayesinr.batch import Source, encode_all
    from bayesinr.cli.batch import Result, Style, run_plan
    from bayesinr.codecs.loading import as_prior
    from bayesinr.devices import Machine
    from bayesinr.encoder import Encoded

    machine, loaded = Machine(device), as_prior(prior)

    def source_of(task: Task) -> Source:
        file = io.BytesIO(sys.stdin.buffer.read()) if task.source == STREAM else task.source
        pixels = area_of(task.source) if os.path.isfile(task.source) else 0
        return Source(lambda: read_picture(file, max_pixels), pixels)

    def describe(made: Encoded) -> Result:
        (height, width), length = made.size, len(made.data)
        rate = 8 * length / (height * width)
        shown = "exact" if math.isinf(made.psnr) else f"{made.psnr:.2f} dB"
        fields = {"width": width, "height": height, "bytes": length, "bpp": rate, "psnr": made.psnr}
        fields |= {"kl_bits": round(made.kl_bits, 1), "posterior_bits": made.posterior_bits}
        return Result(made.data, f"{length} bytes, {rate:.3f} bpp, {shown}", fields, made.losses)

    start = partial(encode_all, map(source_of, plan.tasks), loaded, target, effort, machine)
    run_plan(plan, start, describe, Style(verb="compress", json=json, quiet=quiet))
