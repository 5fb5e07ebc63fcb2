"""`bayesinr decompress`."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesinr.archive.finding import Search
from bayesinr.archive.plan import STREAM, Naming, Task, plan_tasks
from bayesinr.archive.results import Archive
from bayesinr.bitstream import container
from bayesinr.cli.common import CopyOthers, Force, Json, MaxPixels, Quiet, Recursive, References
from bayesinr.cli.sources import read_compressed
from bayesinr.errors import BayesinrError, ConfigError, OutputError
from bayesinr.priors.store import is_travelling, read_prior
from bayesinr.runtime.blobs import Blob
from bayesinr.settings import MAX_PIXELS, Progress, Size, check_size, region_of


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
            "[default: FILE.decoded.EXT]",
        ),
    ] = None,
    prior: Annotated[
        str | None, typer.Option(help="The prior's file, if it is not found by its id.")
    ] = None,
    reference: References = None,
    size: Annotated[
        str | None, typer.Option(metavar="W|WxH", help="Resize to this width, or width and height.")
    ] = None,
    region: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Only this rectangle, of every page.")
    ] = None,
    page: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only this page. The first is 1.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option("--format", metavar="png|tif|...", help="Convert a folder or a pipe to this."),
    ] = None,
    partial: Annotated[
        bool,
        typer.Option(
            "--partial", help="Decode a damaged file's intact tiles, or a cut photo's start."
        ),
    ] = False,
    texture: Annotated[
        bool,
        typer.Option(help="Add synthetic grain to a --tune eye file. It is not the original's."),
    ] = False,
    recursive: Recursive = False,
    copy_others: CopyOthers = False,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Restore images from compressed files.

    A lossless or bounded file comes back in its source's format. A lossy one becomes a PNG, or a
    TIFF if it has bands, pages or calibration, and an array becomes a .npy.
    """
    drawn, asked = _size(size, max_pixels), kind and f".{kind.lower().lstrip('.')}"
    try:
        rectangle = region_of(region)
    except ConfigError as error:
        raise typer.BadParameter(f"--{error}") from error

    from bayesinr.image.reading import use_own_pixel_limit
    from bayesinr.image.writing import format_for, format_of

    try:
        format_for(Path(f"x{asked or '.png'}"))
    except (OutputError, ValueError) as error:
        raise typer.BadParameter(
            f"--format must be png, tif, webp, jp2, ppm, pgm, bmp, jpg, avif or npy, not {kind!r}"
        ) from error

    from bayesinr.cli.batch import Report, Result, run_plan
    from bayesinr.pipeline import references
    from bayesinr.pipeline.batch import Packed, decode_all
    from bayesinr.pipeline.decode import restore, usual_suffix
    from bayesinr.pipeline.opened import Drawing, open_file
    from bayesinr.runtime.isolation import Runner

    found = references.References(reference or ())
    how = Drawing(drawn, partial, texture, rectangle, page, max_pixels, references=found)

    def suffix_of(path: Path) -> str:
        """A file that will not open gets its error when its turn comes."""
        try:
            is_known = asked or not path.is_file()
            return (
                asked or ".png"
                if is_known
                else usual_suffix(container.unpack(read_compressed(path), max_pixels), how)
            )
        except (BayesinrError, OSError):
            return ".png"

    search = Search(Archive().is_compressed, "compressed file", recursive, takes_others=copy_others)
    plan = plan_tasks(files, output, search, Naming(suffix_of, ".decoded"), force=force)
    plan.copies = [task for task in plan.copies if not is_travelling(task.source)]
    named = None if prior is None else read_prior(prior)
    use_own_pixel_limit(max_pixels)

    def finish(task: Task, data: Blob, threads: int, run: Runner, progress: Progress) -> Result:
        folder = None if task.output == STREAM else task.output.parent
        own = how._replace(spool_folder=folder, progress=progress)
        opened = open_file(data, named, task.source.parent, own)
        source, suffix = opened.container.source, task.output.suffix
        if asked and task.output != STREAM and format_of(suffix) != format_of(asked):
            raise OutputError(f"{task.output} does not end as --format {kind} says; give only one")
        is_free = task.output == STREAM or (source and not source.suffix and not format_of(suffix))
        if not is_free and not (source and source.suffix.lower() == suffix.lower()):
            format_for(task.output)  # For an error with its name.
        restored = restore(opened, asked or None if is_free else suffix, threads, run)
        height, width = restored.size
        summary = f"{width}x{height}" if not source or source.is_drawable else "the source file"
        return Result(restored.data, summary, {"width": width, "height": height}, restored.losses)

    def start(tasks: list[Task], progress: Progress) -> Iterator[Any]:
        bind = functools.partial
        packed = (Packed(bind(read_compressed, x.source), bind(finish, x)) for x in tasks)
        return decode_all(packed, drawn, progress, is_batch=plan.is_batch)

    report = Report(verb="decompress", json=json, quiet=quiet, is_batch=plan.is_batch)
    run_plan(plan, how.fingerprint(), start, lambda result: result, report)


def _size(text: str | None, max_pixels: int) -> Size | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"0*([1-9]\d{0,17})(?:[xX×]0*([1-9]\d{0,17}))?", text)):
        raise typer.BadParameter(f"--size must be like 640 or 640x480, not {text!r}")
    check_size(int(match[1]), int(match[2] or 1), max_pixels)
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])
