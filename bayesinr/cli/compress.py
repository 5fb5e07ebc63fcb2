"""The command `bayesinr compress`: its options, and the line that it prints for each file.

`archive/` plans which file goes where and writes the results, and `encode/` compresses each. Both
are imported only when the command runs, so that `--help` and the other commands start quickly.
"""

import math
import sys
from collections.abc import Generator
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesinr.archive.destination import STREAM, Destination, destination_of
from bayesinr.cli.common import (
    CopyOthers,
    DeviceOption,
    Force,
    Json,
    Log,
    MaxPixels,
    Quiet,
    Recursive,
    parse_size,
    progress_bar,
    warn,
)
from bayesinr.cli.report import Description, Report
from bayesinr.curves import FILE_STAGE, Curves, check_log, write_log
from bayesinr.errors import BayesinrError, OutputError
from bayesinr.limits import MAX_KEY_INTERVAL, MAX_PIXELS
from bayesinr.losses import LossKind, listing
from bayesinr.priors.store import PriorFile, is_shipped, travelling_name
from bayesinr.progress import Progress, within
from bayesinr.sensor import describe_deviations
from bayesinr.settings import AUTO, DEFAULT_QUALITY, KEY_INTERVAL, Effort, Keep, Tune

if TYPE_CHECKING:
    from bayesinr.archive.pack import PackOptions
    from bayesinr.archive.pack_plan import PackPlan
    from bayesinr.decode.file import CompressedFile
    from bayesinr.encode.request import Request
    from bayesinr.encode.result import Encoded
    from bayesinr.priors.prior import Prior


def compress(
    images: Annotated[
        list[Path], typer.Argument(readable=False, help="Images, folders, or - for standard input.")
    ],
    *,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file, a folder, or -. [default: IMAGE.bin]"),
    ] = None,
    quality: Annotated[
        float | None, typer.Option(metavar="0-100", help="Lossy, at this quality.")
    ] = None,
    most_bytes: Annotated[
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
        typer.Option(metavar="N", help="Lossy, with N bits of KL, by a bayes or siren prior."),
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
    max_noise: Annotated[
        float | None,
        typer.Option(
            metavar="K", help="Keep every sample within K deviations of its noise, and every tag."
        ),
    ] = None,
    noise: Annotated[
        str | None,
        typer.Option(
            metavar="GAIN,OFFSET,READ",
            help="The sensor's noise, for --max-noise. [default: estimated for each channel]",
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="W|WxH",
            help="First shrink a larger picture to this width, or width and height.",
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
            "[default: ./prior.safetensors where it suits, or else the one for the target]"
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
    from bayesinr.archive.pack import Packer
    from bayesinr.archive.pack_plan import Task
    from bayesinr.archive.replaced import keeping_references
    from bayesinr.archive.sequence import Sequence, named_reference
    from bayesinr.cli.folder_prior import offer_folder_prior, read_folder_prior, request_to_compare
    from bayesinr.encode.batch import Result, encode_all
    from bayesinr.encode.options import OptionError, make_request
    from bayesinr.io.pillow import use_own_pixel_limit
    from bayesinr.runtime.devices import Machine

    use_own_pixel_limit(max_pixels)
    try:
        request = make_request(
            quality=quality,
            bytes=most_bytes,
            bpp=bpp,
            psnr=psnr,
            kl_bits=kl_bits,
            lossless=lossless,
            max_error=max_error,
            max_noise=max_noise,
            noise=noise,
            size=parse_size(size, max_pixels),
            tune=tune,
            focus=focus,
            keep_metadata=keep_metadata,
            strip_metadata=strip_metadata,
            effort=effort,
            prior=prior,
            sequence=sequence,
            key_interval=key_interval,
            max_pixels=max_pixels,
            is_logged=bool(log),
        )
    except OptionError as error:
        raise typer.BadParameter(error.with_flags()) from error

    destination = destination_of(images, output, force=force, copies_others=copy_others)
    folder_prior = None if request.is_prior_named else read_folder_prior(destination)
    own_prior = _file_if_own(request.named_prior or folder_prior)
    plan = _plan_files(
        images, destination, request, own_prior, recursive=recursive, copy_others=copy_others
    )
    if log:
        tasks = plan.tasks + plan.existing
        check_log(log, force, *(path for task in tasks for path in (task.source, task.output)))
    outputs = [task.output for task in plan.tasks if task.output != STREAM]
    machine = Machine(device, note=warn, spool_folder=outputs[0].parent if outputs else None)
    if reference:
        reference_file = named_reference(reference, plan, request.named_prior, max_pixels)
        request = request.with_reference(reference_file)
        _note_distant_results(reference, reference_file, plan)
    if folder_prior:
        request = offer_folder_prior(request, folder_prior)
    frames = Sequence(plan, request, max_pixels) if sequence else None
    curves: Curves = []

    existing = set(plan.existing)

    def request_for(task: Task) -> "Request":
        """Return the request by which a task's source is compressed."""
        return request_to_compare(task, request) if task in existing else request

    def encode(tasks: list[Task], progress: Progress) -> Generator[Result, None, None]:
        """Compress the tasks' sources in order, together wherever they have one request."""
        done = 0
        for shared_request, group in groupby(tasks, request_for):
            alike = list(group)
            yield from encode_alike(alike, shared_request, within(progress, done, done + 1))
            done += len(alike)

    def encode_alike(
        tasks: list[Task], request: "Request", progress: Progress
    ) -> Generator[Result, None, None]:
        """Compress the tasks' sources by one request, and gather the curves of their fits."""
        results = encode_all(
            (sys.stdin.buffer.read() if task.source == STREAM else task.source for task in tasks),
            request,
            machine,
            progress,
            is_batch=destination.is_batch,
            reference_for=lambda number: frames.reference_for(tasks[number]) if frames else None,
        )
        for task, result in zip(tasks, results, strict=True):
            if not isinstance(result, BayesinrError):
                curves.extend((str(task.source), point) for point in result.result.log)
            yield result

    packer = Packer(plan, _pack_options(request, own_prior, copy_others=copy_others), warn)
    report = Report(
        verb="compress",
        describe=partial(_describe, request=request),
        json=json,
        quiet=quiet,
        is_batch=destination.is_batch,
    )
    for note in plan.scan.notes:
        warn(note)
    try:
        with (
            keeping_references(outputs, warn),
            progress_bar("compress", quiet) as progress,
            closing(packer.run(encode, progress)) as outcomes,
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


def _plan_files(
    images: list[Path],
    destination: Destination,
    request: "Request",
    own_prior: PriorFile | None,
    *,
    recursive: bool,
    copy_others: bool,
) -> "PackPlan":
    """Find the files to compress, and return where the result of each is to go."""
    from bayesinr.archive.pack_plan import plan_pack
    from bayesinr.archive.scan import Scan
    from bayesinr.io.opening import is_source, why_skipped
    from bayesinr.io.source import Keeping

    keeping = Keeping.of(request.target, request.keep) if request.size is None else Keeping.NONE
    return plan_pack(
        images,
        destination,
        Scan(lambda path: is_source(path, keeping), recursive, why_skipped, copy_others),
        # An archive has to take what is there, and cannot ask for an original to be renamed.
        takes_shared_stems=_is_archive(request, copy_others=copy_others),
        prior_name=travelling_name(own_prior) if own_prior else None,
    )


def _pack_options(
    request: "Request", own_prior: PriorFile | None, *, copy_others: bool
) -> "PackOptions":
    """Return what the writer of the results and their catalogue has to know of the request."""
    from bayesinr.archive.pack import PackOptions

    is_archive = _is_archive(request, copy_others=copy_others)
    keep = request.keep
    return PackOptions(
        fingerprint=request.fingerprint(),
        own_prior=own_prior,
        named_prior_id=request.named_prior.id if request.named_prior else None,
        strips_metadata=keep == Keep.NONE,
        keeps_extended_attributes=keep == Keep.ALL or (is_archive and keep != Keep.NONE),
    )


def _is_archive(request: "Request", *, copy_others: bool) -> bool:
    """Return whether the options ask for a copy of a tree, from which its files can be restored."""
    from bayesinr.io.source import Keeping

    return copy_others or Keeping.of(request.target, request.keep) == Keeping.ALL


def _file_if_own(prior: "Prior | None") -> PriorFile | None:
    """Return the file of a prior that is not shipped, of which the results may need a copy."""
    return prior.file if prior and not is_shipped(prior.file) else None


def _note_distant_results(path: Path, reference: "CompressedFile", plan: "PackPlan") -> None:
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


def _describe(encoded: "Encoded", request: "Request") -> Description:
    """Return what is printed of a compressed file, as a line and as JSON."""
    return Description(encoded.data, _summary(encoded, request), _fields(encoded), encoded.notes)


def _summary(encoded: "Encoded", request: "Request") -> str:
    """Return a line with a file's size, quality and prior, and any default that it got."""
    words = [f"{len(encoded.data)} bytes"]
    is_shrunk = any(loss.kind == LossKind.SIZE for loss in encoded.losses)
    if is_shrunk:
        height, width = encoded.size
        words.append(f"resized to {width}x{height}")
    if encoded.bpp is not None:
        words.append(f"{encoded.bpp:.3f} bpp")
    if encoded.is_lossless:
        words.append("exact, lossless")
    elif math.isinf(encoded.psnr):
        words.append("no further change" if is_shrunk else "same pixels")
    else:
        words.append(f"{encoded.psnr:.2f} dB")
    errors = encoded.errors
    if errors and errors.largest:
        words.append(f"RMS error {errors.rms:.3g} and largest {errors.largest:g}")
    if errors and errors.deviations:
        is_estimated = encoded.target.noise is None
        words.append(f"at most {describe_deviations(errors.deviations, is_estimated=is_estimated)}")
    if encoded.has_labels:
        words[-1] += " (the bound does not move labels)"
    if encoded.reference_id:
        words.append("against its reference")
    if request.target.kl_bits is not None:
        words.append(f"KL {encoded.kl_bits:.0f} bits, coded in {encoded.posterior_bits}")
    if request.target.is_default and encoded.target.has_bound:
        reason = "for a measurement"
        if request.has_lossless_prior:
            reason = "with an exact prior" if request.has_exact_prior else "with a jpeg prior"
        words[-1] += f" (the default {reason})"
    elif encoded.target.is_default and encoded.uses_prior:
        words.append(f"quality {DEFAULT_QUALITY} (the default for a photo)")
    if encoded.prior_name:
        words.append(f"prior {encoded.prior_name}")
    return ", ".join(words)


def _fields(encoded: "Encoded") -> dict[str, Any]:
    """Return a file's figures by the names that `--json` gives them."""
    height, width = encoded.size
    fields: dict[str, Any] = {
        "width": width,
        "height": height,
        "bytes": len(encoded.data),
        "bpp": encoded.bpp,
        "psnr": encoded.psnr,
        "lossless": encoded.is_lossless,
        "prior": encoded.prior_name,
        "kl_bits": round(encoded.kl_bits, 1),
        "posterior_bits": encoded.posterior_bits,
        "reference_id": encoded.reference_id.hex() if encoded.reference_id else None,
    }
    if encoded.errors:
        fields["rms_error"] = encoded.errors.rms
        fields["max_error"] = encoded.errors.largest
    if encoded.errors and encoded.target.max_noise:
        fields["max_noise"] = encoded.errors.deviations
        fields["noise"] = "estimated" if encoded.target.noise is None else "given"
    return fields
