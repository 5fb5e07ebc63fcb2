"""Running a plan: on every core, past a bad file, and with one line for each result."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import typer

from bayesinr.cli.common import as_json, counted, progress_bar, say, warn
from bayesinr.cli.plan import STREAM, Plan, Task
from bayesinr.errors import BayesinrError, OutputError
from bayesinr.files import write_atomically
from bayesinr.settings import Progress

# Pictures up to this size are worked on side by side, a thread each, which beats sharing all
# threads. A larger one has the machine, and its memory, to itself.
_SHARED_PIXELS = 2_500_000


class Result(NamedTuple):
    data: bytes
    summary: str
    fields: dict[str, Any]
    losses: tuple[str, ...]


class Group(NamedTuple):
    """Tasks that are worked on as one."""

    tasks: list[Task]
    pixels: int


Outcome = Result | BayesinrError
Work = Callable[[list[Task], Progress], list[Outcome]]


@dataclass(frozen=True, kw_only=True)
class Style:
    verb: str
    json: bool
    quiet: bool


def run_plan(plan: Plan, groups: list[Group], work: Work, style: Style, at_once: int = 8) -> None:
    failed = 0
    with progress_bar(style.verb, style.quiet) as progress:
        for task, outcome in _outcomes(groups, work, at_once, progress):
            failed += not _deliver(task, outcome, style)
    if plan.is_batch and not style.quiet:
        parts = [f"{counted(len(plan.tasks) - failed, 'file')} written"]
        parts += [f"{failed} failed"] * bool(failed)
        parts += [f"{plan.finished} done before (--force redoes them)"] * bool(plan.finished)
        parts += [f"{plan.skipped} skipped as not files to {style.verb}"] * bool(plan.skipped)
        warn(", ".join(parts))
    if failed:
        raise typer.Exit(1)


def _outcomes(
    groups: list[Group], work: Work, at_once: int, progress: Progress
) -> Iterator[tuple[Task, Outcome]]:
    total, stop, lock = sum(g.pixels + 1 for g in groups), threading.Event(), threading.Lock()
    done = 0.0

    def run(group: Group) -> list[tuple[Task, Outcome]]:
        share = 0.0

        def report(now: float) -> None:
            nonlocal done, share
            if stop.is_set():
                raise KeyboardInterrupt
            with lock:
                done, share = done + (now - share) * (group.pixels + 1) / total, now
                progress(done)

        try:
            outcomes = work(group.tasks, report)
        except BayesinrError as error:
            outcomes = [error] * len(group.tasks)
        report(1)
        return list(zip(group.tasks, outcomes, strict=True))

    threads = torch.get_num_threads()
    shared = [group for group in groups if group.pixels <= _SHARED_PIXELS]
    workers = min(threads, len(shared), at_once)
    if workers > 1:
        torch.set_num_threads(threads // workers)
        pool = ThreadPoolExecutor(workers)
        try:
            for outcomes in pool.map(run, shared):
                yield from outcomes
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
        stop.clear()
    for group in groups:
        if workers <= 1 or group.pixels > _SHARED_PIXELS:
            yield from run(group)


def _write(path: Path, data: bytes) -> None:
    if path != STREAM:
        write_atomically(path, data)
        return
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        raise OutputError(f"cannot write to standard output: {error.strerror}") from error


def _deliver(task: Task, outcome: Outcome, style: Style) -> bool:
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
