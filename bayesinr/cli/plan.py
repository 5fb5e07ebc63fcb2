"""Which file goes where, settled before any work starts."""

import os
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import typer

from bayesinr.errors import ImageError, OutputError
from bayesinr.files import refuse_existing

STREAM = Path("-")


class Task(NamedTuple):
    source: Path
    output: Path


@dataclass
class Plan:
    is_batch: bool
    tasks: list[Task] = field(default_factory=list)
    finished: int = 0  # Their outputs exist already.
    skipped: int = 0  # Entries of a folder that are not of the kind wanted.


def plan_tasks(
    sources: list[Path],
    output: str | None,
    *,
    wanted: Callable[[Path], bool],
    noun: str,
    suffix_beside: str,
    suffix_inside: str,
    force: bool,
) -> Plan:
    """`output` is text, because a slash at its end says that it is a folder."""
    plan = Plan(len(sources) > 1 or any(map(os.path.isdir, sources)))
    if plan.is_batch and (STREAM in sources or output == "-"):
        raise typer.BadParameter("- stands for one file, not for several")
    into_folder = output and (
        plan.is_batch or os.path.isdir(output) or output.endswith(("/", os.sep))
    )
    if output and into_folder and os.path.isfile(output):
        raise OutputError(f"{output} is a file; for several inputs, -o names a folder")
    claimed: dict[str, Path] = {}
    for source in _files(sources, wanted, noun, plan):
        if source == STREAM and into_folder:
            raise typer.BadParameter("with standard input, -o names a file")
        if output:
            path = Path(output, source.stem + suffix_inside) if into_folder else Path(output)
        else:
            path = STREAM if source == STREAM else source.with_name(source.stem + suffix_beside)
        # Many file systems tell neither case nor the forms of an accent apart.
        key = unicodedata.normalize("NFC", os.path.realpath(path)).casefold()
        if claimed.setdefault(key, source) != source:
            raise OutputError(f"{claimed[key]} and {source} would both be {path}; rename one")
        if path != STREAM and os.path.realpath(path) == os.path.realpath(source):
            raise OutputError(f"{source} would be overwritten by its own result; give another -o")
        if plan.is_batch and not force and os.path.isfile(path):
            plan.finished += 1
            continue
        if path != STREAM:
            refuse_existing(path, force)
        plan.tasks.append(Task(source, path))
    return plan


def _files(
    sources: list[Path], wanted: Callable[[Path], bool], noun: str, plan: Plan
) -> list[Path]:
    files: dict[str, Path] = {}
    for source in sources:
        found = [source]
        if os.path.isdir(source):
            try:
                entries = sorted(source.iterdir())
            except OSError as error:
                raise ImageError(f"{source}: {error.strerror}") from error
            found = [
                x for x in entries if not x.name.startswith(".") and os.path.isfile(x) and wanted(x)
            ]
            plan.skipped += len(entries) - len(found)
            if not found:
                raise ImageError(f"{source}: no {noun}s directly in this folder")
        for path in found:
            files.setdefault(os.path.abspath(path), path)
    return list(files.values())
