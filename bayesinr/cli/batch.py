"""Writing a plan's results as they come, with one line for each, and going on past a bad file."""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import typer

from bayesinr.batch import Timed
from bayesinr.cli.common import as_json, counted, progress_bar, say, warn
from bayesinr.cli.plan import STREAM, Plan, Task
from bayesinr.errors import BayesinrError, OutputError
from bayesinr.files import write_atomically
from bayesinr.settings import Progress, within

R = TypeVar("R")


class Result(NamedTuple):
    data: bytes
    summary: str
    fields: dict[str, Any]
    losses: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Style:
    verb: str
    json: bool
    quiet: bool


def run_plan(
    plan: Plan,
    start: Callable[[Progress], Iterator[Timed[R] | BayesinrError]],
    describe: Callable[[R], Result],
    style: Style,
) -> None:
    def timed(made: R, seconds: float) -> Result:
        data, summary, fields, losses = describe(made)
        fields |= {"seconds": round(seconds, 2)}
        return Result(data, f"{summary}, {seconds:.1f} s", fields, losses)

    failed = 0
    with progress_bar(style.verb, style.quiet) as progress:
        outcomes = start(within(progress, 0, 1 / max(len(plan.tasks), 1)))
        with closing(cast(Generator, outcomes)):  # So that Ctrl-C stops the workers too.
            for task, x in zip(plan.tasks, outcomes, strict=True):
                failed += not _deliver(task, timed(*x) if isinstance(x, Timed) else x, style)
    if plan.is_batch and not style.quiet:
        parts = [f"{counted(len(plan.tasks) - failed, 'file')} written"]
        parts += [f"{failed} failed"] * bool(failed)
        parts += [f"{plan.finished} done before (--force redoes them)"] * bool(plan.finished)
        parts += [f"{plan.skipped} skipped as not files to {style.verb}"] * bool(plan.skipped)
        warn(", ".join(parts))
    if failed:
        raise typer.Exit(1)


def _write(path: Path, data: bytes) -> None:
    if path != STREAM:
        write_atomically(path, data)
        return
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        raise OutputError(f"cannot write to standard output: {error.strerror}") from error


def _deliver(task: Task, outcome: Result | BayesinrError, style: Style) -> bool:
    """Write a result and say so, or say why there is none."""
    source = "standard input" if task.source == STREAM else task.source
    names, piped = {"input": str(task.source), "output": str(task.output)}, task.output == STREAM
    if isinstance(outcome, Result):
        try:
            _write(task.output, outcome.data)
        except OutputError as error:
            outcome = error
    if isinstance(outcome, BayesinrError):
        warn(f"error: {source}: {outcome}")
        if style.json and not piped:
            say(as_json({"input": names["input"], "error": str(outcome)}))
        return False
    for loss in outcome.losses:
        warn(f"{source}: {loss}")
    if style.json:
        say(as_json(names | outcome.fields | {"losses": outcome.losses}), err=piped)
    elif not style.quiet:
        say(f"{task.output}: {outcome.summary}", err=piped)
    return True
