"""`bayesinr decompress`."""

import functools
import io
import re
from pathlib import Path
from typing import Annotated

import typer

from bayesinr.cli.common import DeviceOption, Force, Json, MaxPixels, Quiet, Recursive
from bayesinr.cli.finding import Search
from bayesinr.cli.plan import STREAM, Task, plan_tasks
from bayesinr.cli.sources import is_compressed, read_compressed
from bayesinr.errors import OutputError
from bayesinr.priors.store import read_prior
from bayesinr.settings import MAX_PIXELS, Device, Size, check_size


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
            metavar="W|WxH", help="Another size. A photo file is resampled, and others redrawn."
        ),
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="png|tif|...", help="For a folder or a pipe. [default: png]"
        ),
    ] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Draw what a cut photo file holds so far.")
    ] = False,
    no_texture: Annotated[
        bool, typer.Option("--no-texture", help="Draw the mean of a file tuned for the eye.")
    ] = False,
    recursive: Recursive = False,
    device: DeviceOption = Device.AUTO,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Restore images from compressed files."""
    drawn, suffix = _size(size, max_pixels), f".{(kind or 'png').lower().lstrip('.')}"

    from bayesinr.images.writing import format_for, image_file, is_lossy, lossy_note

    try:
        usual = format_for(Path(f"x{suffix}"))
    except (OutputError, ValueError) as error:
        raise typer.BadParameter(
            f"--format must be png, tif, webp, jp2, ppm, pgm, bmp, jpg or avif, not {kind!r}"
        ) from error
    search = Search(is_compressed, "compressed file", recursive)
    plan = plan_tasks(
        files, output, search, suffix_beside=f".decoded{suffix}", suffix_inside=suffix, force=force
    )
    plan.variant = str(drawn or "") + "mean" * no_texture
    named = None if prior is None else read_prior(prior)

    from bayesinr.archive import is_same_output
    from bayesinr.batch import Packed, decode_all
    from bayesinr.cli.batch import Report, Result, run_plan
    from bayesinr.decoder import RESAMPLED, decode
    from bayesinr.devices import Machine
    from bayesinr.images.picture import Picture
    from bayesinr.images.reading import read_picture, use_own_pixel_limit

    use_own_pixel_limit(max_pixels)

    def format_of(task: Task) -> str:
        own = usual if task.output == STREAM else format_for(task.output)
        if kind and own != usual:
            raise OutputError(f"{task.output} does not end as --format {kind} says; give only one")
        return own

    def packed(task: Task) -> Packed[Result]:
        def read() -> bytes:
            format_of(task)  # An unknown extension is found out before the work.
            return read_compressed(task.source)

        def finish(picture: Picture) -> Result:
            (image, losses), (height, width) = (
                image_file(picture, format_of(task)),
                picture.pixels.shape[:2],
            )
            fields = {"width": width, "height": height}
            return Result(image, f"{width}x{height}", fields, (*picture.losses, *losses))

        return Packed(read, task.source.parent, finish)

    def is_result(task: Task) -> bool:
        found, data = read_picture(task.output, max_pixels), read_compressed(task.source)
        picture = decode(
            data,
            named,
            beside=task.source.parent,
            size=drawn,
            max_pixels=max_pixels,
            partial=partial,
            texture=not no_texture,
        )
        made = read_picture(io.BytesIO(image_file(picture, format_of(task))[0]), max_pixels)
        return is_same_output(found, made, is_lossy(format_of(task)))

    given = map(packed, plan.tasks), named, drawn, max_pixels, Machine(device)
    start = functools.partial(decode_all, *given, partial=partial, texture=not no_texture)
    common = dict.fromkeys((RESAMPLED, lossy_note(usual)), 0)
    report = Report(verb="decompress", json=json, quiet=quiet, common=common)
    run_plan(plan, start, lambda x: x, is_result, report)


def _size(text: str | None, max_pixels: int) -> Size | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"0*([1-9]\d{0,17})(?:[xX×]0*([1-9]\d{0,17}))?", text)):
        raise typer.BadParameter(f"--size must be like 640 or 640x480, not {text!r}")
    check_size(int(match[1]), int(match[2] or 1), max_pixels)
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])
