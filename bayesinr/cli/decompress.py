"""`bayesinr decompress`."""

import re
import time
from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import DeviceOption, Force, Json, MaxPixels, Quiet
from bayesinr.cli.plan import STREAM, Task, plan_tasks
from bayesinr.cli.sources import claimed_area, is_compressed, prior_for, read_compressed
from bayesinr.prior.store import read_prior
from bayesinr.settings import MAX_PIXELS, Device, Progress, check_size


def decompress(
    files: Annotated[
        list[Path], typer.Argument(readable=False, help="Files, folders, or - for standard input.")
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            help="A file, whose extension picks the format, a folder, or -. "
            "[default: FILE.decoded.png]",
        ),
    ] = None,
    prior: Annotated[
        str | None, typer.Option(help="The prior's file, if it is not found by its id.")
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="WxH", help="Another size. A siren file is redrawn, a photo file resampled."
        ),
    ] = None,
    device: DeviceOption = Device.AUTO,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Restore images from compressed files."""
    drawn = None
    if size is not None:
        if not (match := re.fullmatch(r"0*([1-9]\d{0,17})[xX×]0*([1-9]\d{0,17})", size)):
            raise typer.BadParameter(f"--size must be like 640x480, not {size!r}")
        drawn = int(match[1]), int(match[2])
        check_size(*drawn, max_pixels)
    plan = plan_tasks(
        files,
        output,
        wanted=is_compressed,
        noun="compressed file",
        suffix_beside=".decoded.png",
        suffix_inside=".png",
        force=force,
    )
    named = None if prior is None else read_prior(prior)

    from bayesinr.cli.batch import Group, Outcome, Result, Style, run_plan
    from bayesinr.decoder import decode
    from bayesinr.devices import choose_device
    from bayesinr.images.writing import format_for, image_file
    from bayesinr.prior.file import open_prior

    chosen = choose_device(device)

    def work(tasks: list[Task], progress: Progress) -> list[Outcome]:
        began, ((source, path),) = time.perf_counter(), tasks
        kind, data = "PNG" if path == STREAM else format_for(path), read_compressed(source)
        loaded = open_prior(prior_for(data, source, named))
        picture = decode(data, loaded, chosen, size=drawn, max_pixels=max_pixels)
        image, losses = image_file(picture, kind)
        (height, width), seconds = picture.pixels.shape[:2], round(time.perf_counter() - began, 2)
        fields = {"width": width, "height": height, "seconds": seconds}
        summary = f"{width}x{height}, {seconds:.1f} s"
        return [Result(image, summary, fields, (*picture.losses, *losses))]

    def area(task: Task) -> int:
        own = claimed_area(task.source, max_pixels) if plan.is_batch else 0
        return max(own, drawn[0] * drawn[1] if drawn else 0)

    groups = [Group([task], area(task)) for task in plan.tasks]
    run_plan(plan, groups, work, Style(verb="decompress", json=json, quiet=quiet))
