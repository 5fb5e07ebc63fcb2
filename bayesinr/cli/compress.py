"""`bayesinr compress`."""

import math
import sys
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesinr.archive.destination import STREAM, destination_of
from bayesinr.cli.common import (
    CopyOthers,
    DeviceOption,
    Force,
    Json,
    Log,
    MaxPixels,
    Quiet,
    Recursive,
    progress_bar,
    warn,
)
from bayesinr.cli.report import Description, Report
from bayesinr.curves import FILE_STAGE, Curves, check_log, write_log
from bayesinr.errors import BayesinrError, ConfigError, OutputError
from bayesinr.limits import MAX_KEY_INTERVAL, MAX_PIXELS
from bayesinr.losses import listing
from bayesinr.priors.store import is_shipped, travelling_name
from bayesinr.progress import Progress
from bayesinr.settings import AUTO, DEFAULT_QUALITY, KEY_INTERVAL, Effort, Keep, Target, Tune

if TYPE_CHECKING:
    from bayesinr.archive.pack_plan import PackPlan
    from bayesinr.pipeline.opened import Opened
    from bayesinr.pipeline.request import Encoded


def compress(
    images: Annotated[
        list[Path], typer.Argument(readable=False, help="Images, folders, or - for standard input.")
    ],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file, a folder, or -. [default: IMAGE.bin]"),
    ] = None,
    quality: Annotated[
        float | None, typer.Option(metavar="0-100", help="Lossy, at this quality.")
    ] = None,
    size: Annotated[
        int | None, typer.Option("--bytes", metavar="N", help="Lossy, in at most N bytes.")
    ] = None,
    bpp: Annotated[
        float | None, typer.Option(metavar="X", help="Lossy, in at most X bits per pixel.")
    ] = None,
    psnr: Annotated[
        float | None, typer.Option(metavar="DB", help="Lossy, with a PSNR of at least DB.")
    ] = None,
    kl_bits: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="Lossy, with N bits of KL. It needs --prior bayes or siren."
        ),
    ] = None,
    lossless: Annotated[
        bool, typer.Option("--lossless", help="Keep the whole file: every sample and every tag.")
    ] = False,
    max_error: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="Keep every sample within N of its original value, and every tag."
        ),
    ] = None,
    tune: Annotated[
        Tune, typer.Option(help="Optimise for PSNR, or for visual quality.")
    ] = Tune.PSNR,
    focus: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X,Y,W,H|MASK",
            help="A region of interest: a rectangle, or the white of a mask. May be repeated.",
        ),
    ] = None,
    keep_metadata: Annotated[
        bool,
        typer.Option(
            "--keep-metadata",
            help="In a lossy file, also keep GPS position, serial numbers, owner and maker notes.",
        ),
    ] = False,
    strip_metadata: Annotated[
        bool,
        typer.Option("--strip-metadata", help="Keep no metadata. Calibration and colour stay."),
    ] = False,
    recursive: Recursive = False,
    copy_others: CopyOthers = False,
    effort: Annotated[Effort, typer.Option(help="More gives smaller files.")] = Effort.DEFAULT,
    prior: Annotated[
        str | None,
        typer.Option(
            help="photo, bayes, siren, exact, or a prior's file. "
            "[default: photo, and exact for lossless and bounded files]"
        ),
    ] = None,
    reference: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.bin",
            readable=False,
            help="Code against this earlier picture of the scene. Decompressing then needs it.",
        ),
    ] = None,
    sequence: Annotated[
        bool,
        typer.Option("--sequence", help="Code each of a folder's pictures against the one before."),
    ] = False,
    key_interval: Annotated[
        int,
        typer.Option(
            min=1, max=MAX_KEY_INTERVAL, metavar="N", help="Code every Nth picture or page alone."
        ),
    ] = KEY_INTERVAL,
    log: Log = None,
    device: DeviceOption = AUTO,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Compress images.

    With no target, measurements (16-bit grey, bands, floats, stacks, and .npy, ImageJ, OME and
    GeoTIFF files) are lossless, and photos get quality 60.
    """
    from bayesinr.io.focus import regions_of
    from bayesinr.io.pillow import use_own_pixel_limit

    use_own_pixel_limit(max_pixels)
    regions = regions_of(focus, max_pixels)
    try:
        keep = Keep.of(keep_metadata=keep_metadata, strip_metadata=strip_metadata)
        target = Target.of(
            quality=quality,
            bytes=size,
            bpp=bpp,
            psnr=psnr,
            kl_bits=kl_bits,
            lossless=lossless,
            max_error=max_error,
            tune=tune,
            focus=regions,
        )
    except ConfigError as error:
        raise typer.BadParameter(str(error)) from error

    destination = destination_of(images, output, force=force, copies_others=copy_others)

    from bayesinr.archive.pack import Packer, PackOptions
    from bayesinr.archive.pack_plan import Task, plan_pack
    from bayesinr.archive.replaced import keeping_references
    from bayesinr.archive.scan import Scan
    from bayesinr.archive.sequence import Sequence, named_reference
    from bayesinr.codecs.loading import as_prior
    from bayesinr.io.opening import is_source, why_skipped
    from bayesinr.io.source import Keeping
    from bayesinr.pipeline.batch import Timed, encode_all
    from bayesinr.pipeline.request import Request
    from bayesinr.runtime.devices import Machine

    named = None if prior is None else as_prior(prior)
    own_prior = named.file if named and not is_shipped(named.file) else None
    keeping = Keeping.of(target, keep)
    # An archive has to take what is there, and cannot ask for an original to be renamed.
    is_archive = copy_others or keeping == Keeping.ALL
    plan = plan_pack(
        images,
        destination,
        Scan(lambda path: is_source(path, keeping), recursive, why_skipped, copy_others),
        takes_shared_stems=is_archive,
        prior_name=travelling_name(own_prior) if own_prior else None,
    )
    if log:
        tasks = plan.tasks + plan.existing
        check_log(log, force, *(path for task in tasks for path in (task.source, task.output)))
    outputs = [task.output for task in plan.tasks if task.output != STREAM]
    machine = Machine(device, note=warn, spool_folder=outputs[0].parent if outputs else None)
    request = Request.of(
        named,
        target,
        effort,
        keep,
        is_logged=bool(log),
        key_interval=key_interval,
        is_sequence=sequence,
        reference=named_reference(reference, plan, named, max_pixels) if reference else None,
    )
    if reference and request.reference:
        _note_distant_results(reference, request.reference, plan)
    frames = Sequence(plan, request, max_pixels) if sequence else None
    curves: Curves = []

    def encode(
        tasks: list[Task], progress: Progress
    ) -> "Generator[Timed[Encoded] | BayesinrError, None, None]":
        """Compress the tasks' sources, and gather the curves of their fits."""
        results = encode_all(
            (sys.stdin.buffer.read() if task.source == STREAM else task.source for task in tasks),
            request,
            max_pixels,
            machine,
            progress,
            is_batch=destination.is_batch,
            before=lambda number: frames.reference_for(tasks[number]) if frames else None,
        )
        for task, result in zip(tasks, results, strict=True):
            if isinstance(result, Timed):
                curves.extend((str(task.source), point) for point in result.result.log)
            yield result

    def describe(encoded: "Encoded") -> Description:
        """Return what is printed of a compressed file."""
        summary = _summary(encoded, target, request.is_exact)
        return Description(encoded.data, summary, _fields(encoded), encoded.notes)

    options = PackOptions(
        fingerprint=request.fingerprint(),
        own_prior=own_prior,
        strips_metadata=keep == Keep.NONE,
        keeps_extended_attributes=keep == Keep.ALL or (is_archive and keep != Keep.NONE),
    )
    report = Report(
        verb="compress", describe=describe, json=json, quiet=quiet, is_batch=destination.is_batch
    )
    for note in plan.scan.notes:
        warn(note)
    try:
        with (
            keeping_references(outputs, warn),
            progress_bar("compress", quiet) as progress,
            closing(Packer(plan, options, warn).run(encode, progress)) as outcomes,
        ):
            report.tell_all(outcomes)
            if frames:
                report.tell_all(frames.broken_results())
    finally:
        if log and curves:
            write_log(log, curves, force)
    report.end(plan.scan.skipped)
    if log and all(point.stage == FILE_STAGE for _, point in curves):
        warn(f"{log}: {'it has no steps' if curves else 'it is not written'}: nothing was fitted")


def _note_distant_results(path: Path, reference: "Opened", plan: "PackPlan") -> None:
    """Tell the user, and the reference's folder, of results that lie out of its reach."""
    from bayesinr.archive.replaced import note_dependents
    from bayesinr.archive.sequence import folders_lacking

    folders = folders_lacking(reference, plan)
    if not folders:
        return
    warn(f"{path} is not in or above {listing(folders, 3)}; decompress with --reference")
    # A folder that cannot be written to holds nothing that --force could replace.
    with suppress(OutputError):
        note_dependents(path.parent, folders)


def _summary(made: "Encoded", asked: Target, is_exact: bool) -> str:
    words = [f"{len(made.data)} bytes", f"{8 * len(made.data) / made.pixels:.3f} bpp"]
    if made.is_lossless:
        words.append("exact, lossless")
    else:
        words.append("same pixels" if math.isinf(made.psnr) else f"{made.psnr:.2f} dB")
    if (errors := made.errors) and errors.largest:
        words.append(f"RMS error {errors.rms:.3g} and largest {errors.largest:g}")
    if made.has_labels:
        words[-1] += " (the bound does not move labels)"
    if made.reference:
        words.append("against its reference")
    if asked.kl_bits is not None:
        words.append(f"KL {made.kl_bits:.0f} bits, coded in {made.posterior_bits}")
    if asked.is_default and made.target.max_error is not None:
        words[-1] += f" (the default {'with an exact prior' if is_exact else 'for a measurement'})"
    elif asked.is_default and made.uses_prior:
        words.append(f"quality {DEFAULT_QUALITY} (the default for a photo)")
    return ", ".join(words)


def _fields(made: "Encoded") -> dict[str, Any]:
    (height, width), length = made.size, len(made.data)
    fields: dict[str, Any] = {
        "width": width,
        "height": height,
        "bytes": length,
        "bpp": 8 * length / made.pixels,
    }
    fields |= {"psnr": made.psnr, "lossless": made.is_lossless}
    fields |= {"kl_bits": round(made.kl_bits, 1), "posterior_bits": made.posterior_bits}
    fields |= {"reference_id": made.reference.hex() if made.reference else None}
    errors = made.errors
    return fields | ({"rms_error": errors.rms, "max_error": errors.largest} if errors else {})
