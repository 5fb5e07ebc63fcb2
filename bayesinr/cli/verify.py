"""`bayesinr verify`. It writes nothing."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesinr.archive.finding import Search
from bayesinr.archive.results import Archive, is_separate_copy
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
from bayesinr.losses import LossKind
from bayesinr.priors.store import read_prior
from bayesinr.settings import MAX_PIXELS, within

if TYPE_CHECKING:
    from bayesinr.archive.verify import Verdict


def verify(
    files: Annotated[list[Path], typer.Argument(readable=False, help="Files or folders.")],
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
    """Check that compressed files are intact, and that they hold all that their originals do."""
    kinds = {word.strip() for text in allow or () for word in text.split(",")}
    if wrong := kinds - {*LossKind}:
        raise typer.BadParameter(f"--allow takes {', '.join(LossKind)}, not {min(wrong)!r}")
    if kinds and against is None:
        raise typer.BadParameter("--allow needs --against")

    from bayesinr.archive.verify import Originals, Verdict, Verifier
    from bayesinr.image.reading import use_own_pixel_limit

    use_own_pixel_limit(max_pixels)
    archive, tops = Archive(), [path for path in files if os.path.isdir(path)]
    # With originals, a folder of nothing but copies is an archive too.
    search = Search(archive.is_compressed, "compressed file", recursive, takes_others=bool(against))
    entries = search.files(files)
    if against:  # Another program's file may be called .bin.
        entries = [x for x in entries if not is_separate_copy(against / x.relative, x.path)]
    originals = None if against is None else Originals(against, entries, tops)
    verifier = Verifier(read_prior(prior) if prior else None, max_pixels, archive, reference or [])
    report, matched = _Report({*map(LossKind, kinds)}, bool(against), json, quiet), set[Path]()
    for note in search.notes:
        warn(note)
    for entry in search.unreadable:
        report.tell(Verdict(entry.path, entry.cause))
    paired = [
        (x.path, originals.candidates(x, x.path in files) if originals else []) for x in entries
    ]
    with progress_bar("verify", quiet) as progress:
        for verdict in verifier.verdicts(paired, within(progress, 0, 1 / max(len(entries), 1))):
            if originals and originals.is_linked_into(verdict.path):
                verdict = verdict._replace(
                    error="it is a link into the originals, and would go with them"
                )
            if (
                originals
                and verdict.reference
                and originals.would_take(verdict.reference, verdict.path)
            ):
                verdict = verdict._replace(
                    error=f"its reference {verdict.reference} would go with the originals"
                )
            report.tell(verdict, is_file=True)
            matched |= {verdict.original} if verdict.original else set()
    for verdict in originals.left_over(matched, "; add -r" * (not recursive)) if originals else ():
        report.tell(verdict)
    if originals and any(originals.holds(entry.path) for entry in entries):
        warn(f"warning: {against} holds compressed files too, so do not delete the whole folder")
    if not quiet:
        warn(f"{counted(len(entries), 'file')} checked, {counted(report.faults, 'fault')}")
    if report.faults:
        raise typer.Exit(1)


@dataclass
class _Report:
    allowed: set[LossKind]
    has_originals: bool
    json: bool
    quiet: bool
    faults: int = 0

    def tell(self, verdict: "Verdict", *, is_file: bool = False) -> None:
        """`is_file` says that it is about a compressed file, and not about an original."""
        refused = [x for x in verdict.losses if not x.kind.is_within(self.allowed)]
        error = verdict.error or "; ".join(f"{x.text} (--allow {x.kind})" for x in refused)
        self.faults += bool(error)
        if error:
            against = f"against {verdict.original}: " * bool(refused and verdict.original)
            warn(f"error: {verdict.path}: {against}{error}")
        for loss in (x for x in verdict.losses if x not in refused and not self.quiet):
            warn(f"{verdict.original or verdict.path}: allowed: {loss.text}")
        if self.json:
            fields = {"input": str(verdict.path), "ok": not error} | self._fields(verdict, is_file)
            say(as_json(fields | ({"error": error} if error else {})))
        elif is_file and not error and not self.quiet:
            prior = f"prior {verdict.prior}" if verdict.prior else "no prior of yours needed"
            prior += f", reference {verdict.reference}" if verdict.reference else ""
            say(f"{verdict.path}: ok, " + f"{_nearness(verdict)}, " * self.has_originals + prior)

    def _fields(self, verdict: "Verdict", is_file: bool) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if is_file and not verdict.error:
            fields |= {
                "prior": verdict.prior,
                "reference": verdict.reference and str(verdict.reference),
            }
        if self.has_originals and is_file:
            fields["original"] = verdict.original and str(verdict.original)
        if match := verdict.match:
            fields |= {
                "psnr": match.psnr,
                "max_error": match.max_error,
                "lossless": match.is_lossless,
            }
        if self.has_originals:
            fields["losses"] = [loss.text for loss in verdict.losses]
            fields["loss_kinds"] = sorted({loss.kind for loss in verdict.losses})
        return fields


def _nearness(verdict: "Verdict") -> str:
    if not (match := verdict.match):
        return "no original"
    if match.is_lossless:
        return "exact"
    if math.isinf(match.psnr):
        return f"largest error {match.max_error}" if match.max_error else "same pixels"
    return f"{match.psnr:.2f} dB"
