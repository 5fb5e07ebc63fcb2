"""`bayesinr verify`. It writes nothing."""

import math
import os
from collections import defaultdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesinr.cli.common import (
    Json,
    MaxPixels,
    Quiet,
    Recursive,
    as_json,
    counted,
    progress_bar,
    say,
    warn,
)
from bayesinr.cli.finding import Entry, Search
from bayesinr.cli.sources import is_compressed, read_compressed
from bayesinr.errors import BayesinrError, ImageError, naming
from bayesinr.priors.store import read_prior
from bayesinr.settings import MAX_PIXELS, Progress, within


def verify(
    files: Annotated[list[Path], typer.Argument(readable=False, help="Files or folders.")],
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="The originals. Each must have a file, whose PSNR is given."
        ),
    ] = None,
    recursive: Recursive = False,
    prior: Annotated[
        str | None, typer.Option(help="The prior's file, if it is not found by its id.")
    ] = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Check that compressed files are whole, have their prior at hand, and decode."""
    from bayesinr.archive import Manifest, Opened, digest_of
    from bayesinr.format.container import claimed_area
    from bayesinr.images.comparing import errors_of, have_one_shape
    from bayesinr.images.reading import is_image, read_picture, unread_note, use_own_pixel_limit
    from bayesinr.kernels.threads import available_cores
    from bayesinr.workers import Work, run_in_order

    use_own_pixel_limit(max_pixels)

    unread: dict[Path, str] = {}  # Pictures that cannot have been compressed.

    def why_not(path: Path) -> str | None:
        if is_compressed(path):
            return None
        if note := unread_note(path):
            unread[path] = note
            return None
        return "it is no image that is read"

    search, named = Search(is_compressed, "compressed file", recursive), prior and read_prior(prior)
    entries, originals = search.files(files), defaultdict[Path, list[Path]](list)
    if against is not None:
        if not os.path.exists(against):
            raise ImageError(f"{against}: no such folder")
        theirs = Search(is_image, "image", recursive, why_not)
        for path, inside in theirs.files([against]):
            originals[inside / path.stem].append(path)
        search.notes += theirs.notes
    for note in dict.fromkeys(search.notes):
        warn(note)
    manifest_of, matched = lru_cache(maxsize=4)(Manifest), set[str | None]()
    named_files = {path for path in files if not os.path.isdir(path)}

    def originals_of(entry: Entry) -> list[Path]:
        """A file that is named itself may lie in any part of the tree: the longest match is it."""
        whole = Path(os.path.abspath(entry.path)).with_name(entry.path.stem).parts
        ends = [Path(*whole[n:]) for n in range(1, len(whole))] if entry.path in named_files else []
        places = *ends, entry.inside / entry.path.stem
        return next((originals[place] for place in places if place in originals), [])

    def check(entry: Entry, threads: int, _: Progress) -> list[dict[str, Any] | BayesinrError]:
        data = read_compressed(entry.path)
        opened = Opened.of(data, named or None, entry.path.parent, max_pixels, threads)
        candidates = originals_of(entry)
        for path in candidates:
            with naming(path):
                whole = read_picture(path, max_pixels)
            is_vouched = manifest_of(entry.path.parent).vouches(digest_of(data), digest_of(path))
            if is_vouched is False or not (original := opened.if_of(whole, bool(is_vouched))):
                continue
            if whole.lacks_frames or not have_one_shape(whole, original):
                raise ImageError(f"it lacks frames, pages, bands or bits that {path} has")
            psnr = errors_of(original, opened.picture).psnr
            return [{"original": str(path), "psnr": psnr, "losses": original.losses}]
        if candidates:
            raise ImageError(f"it was not made from {candidates[0]} as that is now")
        return [{"original": None} if against else {}]

    def work_for(entry: Entry) -> Work[dict[str, Any]]:
        try:
            pixels = claimed_area(read_compressed(entry.path)) if os.path.isfile(entry.path) else 0
        except BayesinrError:
            pixels = 0
        return Work(partial(check, entry), 1, pixels)

    faults = 0

    def tell(path: Path, outcome: dict[str, Any] | BayesinrError) -> None:
        nonlocal faults
        if isinstance(outcome, BayesinrError):
            faults += 1
            warn(f"error: {path}: {outcome}")
            outcome = {"error": str(outcome)}
        for loss in outcome.get("losses", ()):
            warn(f"{outcome['original']}: {loss}")
        if json:
            say(as_json({"input": str(path), "ok": "error" not in outcome} | outcome))
        elif not quiet and "error" not in outcome:
            psnr = outcome.get("psnr")
            shown = (
                "no original" if psnr is None else "exact" if math.isinf(psnr) else f"{psnr:.2f} dB"
            )
            say(f"{path}: ok" + f", {shown}" * bool(against))

    with progress_bar("verify", quiet) as progress:
        watch = within(progress, 0, 1 / len(entries))
        outcomes = run_in_order(map(work_for, entries), available_cores(), watch)
        for entry, outcome in zip(entries, outcomes, strict=True):
            tell(entry.path, outcome)
            own = originals_of(entry)
            matched |= (
                {outcome.get("original")} if isinstance(outcome, dict) else {*map(str, own[:1])}
            )
    for path in (x for paths in originals.values() for x in paths if str(x) not in matched):
        tell(path, ImageError("it has no compressed file"))
    for path, note in unread.items():
        tell(path, ImageError(f"it has no compressed file: {note}"))
    if not quiet:
        warn(f"{counted(len(entries), 'file')} checked, {counted(faults, 'fault')}")
    if faults:
        raise typer.Exit(1)
