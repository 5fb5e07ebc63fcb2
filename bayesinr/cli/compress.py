"""`bayesinr compress`."""

import io
import math
import os
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import DeviceOption, Force, Json, MaxPixels, Quiet
from bayesinr.cli.plan import STREAM, Task, plan_tasks
from bayesinr.errors import BayesinrError, ConfigError
from bayesinr.settings import (
    DEFAULT_PRIOR,
    DEFAULT_QUALITY,
    MAX_PIXELS,
    Device,
    Effort,
    Progress,
    Target,
)

# Small pictures are fitted as one batch, up to this many pixels in all.
_TOGETHER_PIXELS = {"cpu": 64 * 32**2, "cuda": 2**21}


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
    prior: Annotated[str, typer.Option(help="photo, siren, or a prior's file.")] = DEFAULT_PRIOR,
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

    from bayesinr.cli.batch import Group, Outcome, Result, Style, run_plan
    from bayesinr.devices import choose_device
    from bayesinr.encoder import encode_together, job_for
    from bayesinr.prior.file import open_prior
    from bayesinr.prior.store import read_prior

    chosen, loaded = choose_device(device), open_prior(read_prior(prior))

    def work(tasks: list[Task], progress: Progress) -> list[Outcome]:
        began, jobs = time.perf_counter(), {}
        outcomes: dict[Task, Outcome] = {}
        for task in tasks:
            source = io.BytesIO(sys.stdin.buffer.read()) if task.source == STREAM else task.source
            try:
                jobs[task] = job_for(read_picture(source, max_pixels), loaded, target)
            except BayesinrError as error:
                outcomes[task] = error
        results = encode_together(list(jobs.values()), loaded, effort, chosen, progress)
        seconds = round((time.perf_counter() - began) / len(tasks), 2)
        for (task, job), result in zip(jobs.items(), results, strict=True):
            if isinstance(result, BayesinrError):
                outcomes[task] = result
                continue
            length, rate = len(result.data), 8 * len(result.data) / job.picture.area
            shown = "exact" if math.isinf(result.psnr) else f"{result.psnr:.2f} dB"
            fields = {"width": job.container.width, "height": job.container.height}
            figures = {"bytes": length, "bpp": rate, "psnr": result.psnr, "seconds": seconds}
            summary = f"{length} bytes, {rate:.3f} bpp, {shown}, {seconds:.1f} s"
            outcomes[task] = Result(result.data, summary, fields | figures, result.losses)
        return [outcomes[task] for task in tasks]

    groups: list[Group] = []
    for task in plan.tasks:
        group = Group([task], area_of(task.source) if os.path.isfile(task.source) else 0)
        if groups and groups[-1].pixels + max(group.pixels, 32**2) <= _TOGETHER_PIXELS[chosen.type]:
            last = groups.pop()
            group = Group([*last.tasks, task], last.pixels + max(group.pixels, 32**2))
        groups.append(group)
    at_once = 8 if effort == Effort.FAST else 2  # Refining a picture takes up to 2.5 GB.
    run_plan(plan, groups, work, Style(verb="compress", json=json, quiet=quiet), at_once)
