"""Which file goes where, settled before any work starts."""

import os
import sys
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import typer

from bayesinr.cli.finding import Search
from bayesinr.errors import OutputError
from bayesinr.files import refuse_existing

STREAM = Path("-")


class Task(NamedTuple):
    source: Path
    output: Path


@dataclass
class Plan:
    is_batch: bool
    search: Search
    tasks: list[Task] = field(default_factory=list)
    existing: list[Task] = field(default_factory=list)  # A batch may have done these before.
    variant: str = ""  # What else a result must match, besides its source.


def _is_standard_output(path: str) -> bool:
    """As `/dev/stdout` is. A plain file that the shell has also opened is not."""
    with suppress(OSError, ValueError):
        is_plain = os.path.isfile(path) and os.path.realpath(path) == os.path.abspath(path)
        return not is_plain and os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    return False


def plan_tasks(
    sources: list[Path],
    output: str | None,
    search: Search,
    *,
    suffix_beside: str,
    suffix_inside: str,
    force: bool,
) -> Plan:
    """`output` is text, because a slash at its end says that it is a folder."""
    plan = Plan(len(sources) > 1 or any(map(os.path.isdir, sources)), search)
    output = "-" if output and _is_standard_output(output) else output
    if plan.is_batch and (STREAM in sources or output == "-"):
        raise typer.BadParameter("- stands for one file, not for several")
    into_folder = output and (
        plan.is_batch or os.path.isdir(output) or output.endswith(("/", os.sep))
    )
    if output and into_folder and os.path.isfile(output):
        raise OutputError(f"{output} is a file; for several inputs, -o names a folder")
    search.avoided = output and os.path.realpath(output)
    claimed: dict[str, Path] = {}
    for source, inside in search.files(sources):
        if source == STREAM and into_folder:
            raise typer.BadParameter("with standard input, -o names a file")
        if output:
            path = (
                Path(output, inside, source.stem + suffix_inside) if into_folder else Path(output)
            )
        else:
            path = STREAM if source == STREAM else source.with_name(source.stem + suffix_beside)
        # Many file systems tell neither case nor the forms of an accent apart.
        key = unicodedata.normalize("NFC", os.path.realpath(path)).casefold()
        if claimed.setdefault(key, source) != source:
            raise OutputError(f"{claimed[key]} and {source} would both be {path}; rename one")
        if path != STREAM and os.path.realpath(path) == os.path.realpath(source):
            raise OutputError(f"{source} would be overwritten by its own result; give another -o")
        if plan.is_batch and not force and os.path.isfile(path):
            plan.existing.append(Task(source, path))
            continue
        if path != STREAM:
            refuse_existing(path, force)
        plan.tasks.append(Task(source, path))
    return plan
