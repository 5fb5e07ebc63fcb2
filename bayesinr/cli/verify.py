"""`bayesinr verify`. It writes nothing."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesinr.cli.common import (
    Json,
    MaxPixels,
    Quiet,
    Recursive,
    References,
    as_json,
    counted,
    progress_bar,
    say,
    warn,
)
from bayesinr.limits import MAX_PIXELS
from bayesinr.losses import LossKind
from bayesinr.priors.store import read_prior
from bayesinr.sensor import describe_deviations

if TYPE_CHECKING:
    from bayesinr.archive.verify import Verdict


def verify(
    files: Annotated[list[Path], typer.Argument(readable=False, help="Files or folders.")],
    *,
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="The originals. The status is 0 only if they can be deleted."
        ),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help=f"Accept a kind of loss: {', '.join(LossKind)}. May be repeated.",
        ),
    ] = None,
    recursive: Recursive = False,
    prior: Annotated[
        str | None, typer.Option(help="The prior's file, if it is not found by its id.")
    ] = None,
    reference: References = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Restore an archive without writing it, and compare it with its catalogue or originals."""
    kinds = {word.strip() for text in allow or () for word in text.split(",")}
    if wrong := kinds - {*LossKind}:
        raise typer.BadParameter(f"--allow takes {', '.join(LossKind)}, not {min(wrong)!r}")
    if kinds and against is None:
        raise typer.BadParameter("--allow needs --against")

    from bayesinr.archive.members import Contents
    from bayesinr.archive.originals import Originals
    from bayesinr.archive.verify import Verifier
    from bayesinr.io.pillow import use_own_pixel_limit

    use_own_pixel_limit(max_pixels)
    originals = None if against is None else Originals(against)
    contents = Contents(recursive, takes_others=True, takes_copies_alone=originals is not None)
    contents.add(files)
    verifier = Verifier(contents, originals, max_pixels)
    named_prior = read_prior(prior) if prior else None
    report = _Report(set(map(LossKind, kinds)), originals is not None, json, quiet)
    for note in contents.notes:
        warn(note)
    with progress_bar("verify", quiet) as progress:
        for verdict in verifier.run(named_prior, reference or [], progress):
            report.tell(verdict)
    if not quiet:
        for folder in contents.uncatalogued_tops():
            unchecked = "its own attributes and any deleted file go unchecked"
            warn(f"{folder} has no catalogue, so {unchecked}")
        checked = counted(verifier.files_checked, "file")
        warn(f"{checked} checked, {counted(report.faults, 'fault')}")
    if report.faults:
        raise typer.Exit(1)


@dataclass
class _Report:
    """Prints verdicts, and counts those that are faults."""

    allowed: set[LossKind]
    has_originals: bool
    json: bool
    quiet: bool
    faults: int = 0

    def tell(self, verdict: "Verdict") -> None:
        """Print a verdict. Only a compressed file gets a line when there is nothing against it."""
        if not (verdict.is_compressed or verdict.error or verdict.losses):
            return
        refused = [loss for loss in verdict.losses if not loss.kind.is_within(self.allowed)]
        error = verdict.error or "; ".join(f"{loss.text} (--allow {loss.kind})" for loss in refused)
        if error:
            self.faults += 1
            against = f"against {verdict.original}: " if refused and verdict.original else ""
            warn(f"error: {verdict.path}: {against}{error}")
        for loss in verdict.losses:
            # The file's own line gives its PSNR or its largest error.
            is_in_line = loss.kind in (LossKind.LOSSY, LossKind.BOUNDED)
            if loss not in refused and not is_in_line and not self.quiet:
                warn(f"{verdict.original or verdict.path}: allowed: {loss.text}")
        if self.json:
            say(as_json(self._fields(verdict, error)))
        elif verdict.is_compressed and not error and not self.quiet:
            say(f"{verdict.path}: {self._summary(verdict)}")

    def _summary(self, verdict: "Verdict") -> str:
        """Return the line for a compressed file that has no fault."""
        words = ["ok"]
        if self.has_originals:
            words.append(_nearness(verdict))
        words.append(f"prior {verdict.prior}" if verdict.prior else "no prior of yours needed")
        if verdict.reference:
            words.append(f"reference {verdict.reference}")
        return ", ".join(words)

    def _fields(self, verdict: "Verdict", error: str) -> dict[str, Any]:
        """Return the fields of a verdict's line of JSON."""
        fields: dict[str, Any] = {"input": str(verdict.path), "ok": not error}
        if verdict.is_compressed and not verdict.error:
            fields["prior"] = verdict.prior
            fields["reference"] = str(verdict.reference) if verdict.reference else None
        if self.has_originals and verdict.is_compressed:
            fields["original"] = str(verdict.original) if verdict.original else None
        if verdict.match:
            fields["psnr"] = verdict.match.psnr
            fields["max_error"] = verdict.match.max_error
            if verdict.match.deviations:
                fields["max_noise"] = verdict.match.deviations
                fields["noise"] = "estimated" if verdict.match.is_noise_estimated else "given"
            fields["lossless"] = verdict.match.is_lossless
        if self.has_originals:
            fields["losses"] = [loss.text for loss in verdict.losses]
            fields["loss_kinds"] = sorted({loss.kind for loss in verdict.losses})
        if error:
            fields["error"] = error
        return fields


def _nearness(verdict: "Verdict") -> str:
    """Return a few words on how near a compressed file is to its original."""
    match = verdict.match
    if match is None:
        return "no original"
    if match.is_lossless:
        return "exact"
    if match.deviations:
        in_deviations = describe_deviations(match.deviations, is_estimated=match.is_noise_estimated)
        return f"{match.psnr:.2f} dB, largest error {match.max_error:g}, at most {in_deviations}"
    if math.isinf(match.psnr):
        return f"largest error {match.max_error}" if match.max_error else "same pixels"
    if any(loss.kind == LossKind.BOUNDED for loss in match.losses):
        return f"{match.psnr:.2f} dB, largest error {match.max_error:g}"
    return f"{match.psnr:.2f} dB"
