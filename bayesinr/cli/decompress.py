"""`bayesinr decompress`."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import DeviceOption, Force, Json, MaxPixels, Quiet
from bayesinr.cli.plan import STREAM, Task, plan_tasks
from bayesinr.cli.sources import is_compressed, read_compressed
from bayesinr.priors.store import read_prior
from bayesinr.settings import MAX_PIXELS, Device, check_size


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
            metavar="WxH", help="Another size. A photo file is resampled, and others redrawn."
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

    from bayesinr.batch import Packed, decode_all
    from bayesinr.cli.batch import Result, Style, run_plan
    from bayesinr.devices import Machine
    from bayesinr.images.picture import Picture
    from bayesinr.images.writing import format_for, image_file

    def packed(task: Task) -> Packed[Result]:
        def kind() -> str:
            return "PNG" if task.output == STREAM else format_for(task.output)

        def read() -> bytes:
            kind()  # An unknown extension is found out before the work.
            return read_compressed(task.source)

        def finish(picture: Picture) -> Result:
            (image, losses), (height, width) = image_file(picture, kind()), picture.pixels.shape[:2]
            fields = {"width": width, "height": height}
            return Result(image, f"{width}x{height}", fields, (*picture.losses, *losses))

        return Packed(read, task.source.parent, finish)

    start = partial(decode_all, map(packed, plan.tasks), named, drawn, max_pixels, Machine(device))
    run_plan(plan, start, lambda x: x, Style(verb="decompress", json=json, quiet=quiet))
