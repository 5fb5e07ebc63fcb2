"""`bayesinr decompress`."""

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bayesinr.archive.destination import destination_of
from bayesinr.archive.outcomes import failure
from bayesinr.cli.common import (
    CopyOthers,
    Force,
    Json,
    MaxPixels,
    Quiet,
    Recursive,
    References,
    parse_size,
    progress_bar,
    warn,
)
from bayesinr.cli.report import Description, Report
from bayesinr.errors import ConfigError, OutputError
from bayesinr.limits import MAX_PIXELS
from bayesinr.priors.store import read_prior
from bayesinr.settings import region_of

if TYPE_CHECKING:
    from bayesinr.archive.restore import Decoded


def decompress(
    files: Annotated[
        list[Path], typer.Argument(readable=False, help="Files, folders, or - for standard input.")
    ],
    *,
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
    new_size = parse_size(size, max_pixels)
    try:
        rectangle = region_of(region)
    except ConfigError as error:
        raise typer.BadParameter(f"--{error}") from error
    format_suffix = _format_suffix(kind)
    destination = destination_of(files, output, force=force, copies_others=copy_others)

    from bayesinr.archive.members import Contents
    from bayesinr.archive.restore import Restore
    from bayesinr.archive.restore_plan import plan_restore
    from bayesinr.archive.unpack import Unpacker
    from bayesinr.decode import references
    from bayesinr.decode.options import DecodeOptions
    from bayesinr.io.pillow import use_own_pixel_limit

    use_own_pixel_limit(max_pixels)
    options = DecodeOptions(
        size=new_size,
        partial=partial,
        texture=texture,
        region=rectangle,
        page=page,
        max_pixels=max_pixels,
        references=references.References(reference or ()),
    )
    contents = Contents(recursive, takes_others=copy_others)
    if destination.folder:
        contents.output_folder = os.path.realpath(destination.folder)
    contents.add(files)
    steps = plan_restore(contents.members, destination, options, format_suffix)
    restore = Restore(
        Unpacker(destination, steps),
        options,
        read_prior(prior) if prior else None,
        is_batch=destination.is_batch,
        tries_other_priors=destination.is_batch,
        is_output_named=bool(destination.file),
        spools_beside_output=True,
    )
    report = Report(
        verb="decompress", describe=_describe, json=json, quiet=quiet, is_batch=destination.is_batch
    )
    for note in contents.notes:
        warn(note)
    report.tell_all(failure(path, path, error) for path, error in contents.faults)
    with (
        progress_bar("decompress", quiet) as progress,
        closing(restore.run(steps, progress)) as outcomes,
    ):
        report.tell_all(outcomes)
    report.end(contents.skipped)


def _describe(decoded: "Decoded") -> Description:
    """Return what is printed of a decoded file."""
    height, width = decoded.restored.size
    source = decoded.opened.container.source
    summary = "the source file" if source and not source.is_drawable else f"{width}x{height}"
    return Description(decoded.restored.data, summary, {"width": width, "height": height})


def _format_suffix(name: str | None) -> str | None:
    """Return the extension of the format that `--format` names, if it was given."""
    from bayesinr.io.writing import format_for

    if not name:
        return None
    suffix = f".{name.lower().lstrip('.')}"
    try:
        format_for(Path(f"x{suffix}"))
    except (OutputError, ValueError) as error:
        raise typer.BadParameter(
            f"--format must be png, tif, webp, jp2, ppm, pgm, bmp, jpg, avif or npy, not {name!r}"
        ) from error
    return suffix
