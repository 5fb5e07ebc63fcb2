"""`bayesinr compress`."""

import io
import math
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import DeviceOption, Force, Json, MaxPixels, Quiet, Recursive
from bayesinr.cli.finding import Search
from bayesinr.cli.plan import STREAM, Task, plan_tasks
from bayesinr.errors import ConfigError, OutputError
from bayesinr.settings import (
    DEFAULT_PRIOR,
    DEFAULT_QUALITY,
    MAX_PIXELS,
    Device,
    Effort,
    Target,
    Tune,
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
    lossless: Annotated[
        bool, typer.Option("--lossless", help="Keep every sample exactly.")
    ] = False,
    max_error: Annotated[int | None, typer.Option(help="No sample is off by more counts.")] = None,
    tune: Annotated[Tune, typer.Option(help="Spend the bytes on PSNR, or on looks.")] = Tune.PSNR,
    focus: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X,Y,W,H|MASK",
            help="What matters most: a rectangle, or the white of a grey image. May be repeated.",
        ),
    ] = None,
    keep_metadata: Annotated[
        bool, typer.Option("--keep-metadata", help="Keep EXIF, XMP, text and resolution.")
    ] = False,
    recursive: Recursive = False,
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
    """Compress images, to a quality, a size, a PSNR or a largest error."""
    from bayesinr.images.focus import regions_of
    from bayesinr.images.reading import (
        area_of,
        is_image,
        read_picture,
        unread_note,
        use_own_pixel_limit,
    )

    use_own_pixel_limit(max_pixels)
    regions = regions_of(focus, max_pixels)
    try:
        target = Target.of(
            quality=quality,
            bytes=size,
            bpp=bpp,
            psnr=psnr,
            lossless=lossless,
            max_error=max_error,
            tune=tune,
            focus=regions,
        )
    except ConfigError as error:
        raise typer.BadParameter(str(error)) from error
    plan = plan_tasks(
        images,
        output,
        Search(is_image, "image", recursive, unread_note),
        suffix_beside=".bin",
        suffix_inside=".bin",
        force=force,
    )

    from bayesinr.archive import Opened, lack_of
    from bayesinr.batch import Source, encode_all
    from bayesinr.cli.batch import Report, Result, run_plan
    from bayesinr.codecs.loading import as_prior
    from bayesinr.devices import Machine
    from bayesinr.encoder import Encoded, check_target
    from bayesinr.format.container import read_path, unpack

    machine, loaded = Machine(device), as_prior(prior)
    check_target(loaded, target)

    def source_of(task: Task) -> Source:
        file = io.BytesIO(sys.stdin.buffer.read()) if task.source == STREAM else task.source
        pixels = area_of(task.source) if os.path.isfile(task.source) else 0
        return Source(lambda: read_picture(file, max_pixels), pixels)

    def describe(made: Encoded) -> Result:
        (height, width), length, bound = made.size, len(made.data), target.max_error or 0
        rate = 8 * length / made.pixels
        words = [
            f"{length} bytes",
            f"{rate:.3f} bpp",
            "exact" if math.isinf(made.psnr) else f"{made.psnr:.2f} dB",
        ]
        fields = {"width": width, "height": height, "bytes": length, "bpp": rate, "psnr": made.psnr}
        fields |= {"kl_bits": round(made.kl_bits, 1), "posterior_bits": made.posterior_bits}
        fields |= {"lossless": made.is_copy and not bound}
        if errors := made.errors:
            fields |= {"rms_error": errors.rms, "max_error": errors.largest}
            words += [f"RMS error {errors.rms:.2f} and largest {errors.largest} counts"] * bool(
                errors.largest
            )
        words += ["stored as a lossless copy"] * (made.is_copy and not bound)
        return Result(made.data, ", ".join(words), fields, made.losses, tuple(made.dropped))

    def opened(task: Task) -> Opened:
        data = read_path(task.output)
        return Opened.of(data, loaded, task.output.parent, max_pixels, machine.threads)

    def is_result(task: Task) -> bool:
        return bool(opened(task).if_of(read_picture(task.source, max_pixels)))

    def check_enough(task: Task) -> None:
        if target.max_error is None and not keep_metadata:
            return
        found = unpack(read_path(task.output), max_pixels)
        original = partial(read_picture, task.source, max_pixels)
        if lack := lack_of(found, target.max_error, keep_metadata, original, partial(opened, task)):
            raise OutputError(f"{task.output} exists, but {lack}; --force redoes it")

    sources = map(source_of, plan.tasks)
    start = partial(
        encode_all, sources, loaded, target, effort, machine, keep_metadata=keep_metadata
    )
    report = Report(verb="compress", json=json, quiet=quiet)
    run_plan(plan, start, describe, is_result, report, check_enough)
