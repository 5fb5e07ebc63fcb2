"""Writing a plan's results as they come, with one line for each, and going on past a bad file."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import typer

from bayesinr.archive import MANIFEST, Manifest, digest_of, record
from bayesinr.batch import Timed
from bayesinr.cli.common import as_json, counted, progress_bar, say, to_standard_output, warn
from bayesinr.cli.plan import STREAM, Plan, Task
from bayesinr.errors import BayesinrError, OutputError, attempt, explaining_memory
from bayesinr.files import remove_leftovers, write_atomically
from bayesinr.settings import Progress, within

R = TypeVar("R")


class Result(NamedTuple):
    data: bytes
    summary: str
    fields: dict[str, Any]
    losses: tuple[str, ...]
    dropped: tuple[str, ...] = ()  # Kinds of metadata. A batch names them once.


@dataclass(kw_only=True)
class Report:
    verb: str
    json: bool
    quiet: bool
    failed: int = 0
    # Losses that come of the run's options. A batch counts their files, and tells each once.
    common: dict[str, int] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)

    def line(self, text: str, *, err: bool = False) -> None:
        """A line that cannot be printed stops no work, but the exit status tells of it."""
        if isinstance(error := attempt(lambda: say(text, err=err)), BayesinrError):
            warn(f"error: {error}")
            self.failed += 1

    def fail(self, task: Task, error: BayesinrError) -> None:
        self.failed += 1
        warn(f"error: {'standard input' if task.source == STREAM else task.source}: {error}")
        if self.json and task.output != STREAM:
            self.line(as_json({"input": str(task.source), "error": str(error)}))

    def tell(self, task: Task, result: Result, is_batch: bool) -> None:
        losses, piped = result.losses, task.output == STREAM
        unkept = (_not_kept(result.dropped),) * bool(result.dropped)
        for loss in losses if is_batch else losses + unkept:
            if is_batch and loss in self.common:
                self.common[loss] += 1
            else:
                warn(f"{'standard input' if task.source == STREAM else task.source}: {loss}")
        for kind in ("", *result.dropped) if is_batch and unkept else ():
            self.dropped[kind] = self.dropped.get(kind, 0) + 1
        if self.json:
            names = {"input": str(task.source), "output": str(task.output)}
            self.line(as_json(names | result.fields | {"losses": losses + unkept}), err=piped)
        elif not self.quiet:
            self.line(f"{task.output}: {result.summary}", err=piped)


def _not_kept(kinds: tuple[str, ...]) -> str:
    return f"metadata is not kept ({', '.join(kinds)}); --keep-metadata keeps it"


def _check_done(
    task: Task, variant: str, manifest: Manifest, is_result: Callable[[Task], bool]
) -> None:
    try:
        digests = digest_of(task.output), digest_of(task.source, variant)
    except OSError as error:
        raise OutputError(f"cannot read {error.filename}: {error.strerror}") from error
    if (is_vouched := manifest.vouches(*digests)) is None:
        if isinstance(found := attempt(lambda: is_result(task)), BayesinrError):
            raise OutputError(
                f"{task.output} exists, and fails its check ({found}); --force overwrites it"
            )
        is_vouched = found
    if not is_vouched:
        raise OutputError(
            f"{task.output} is of another picture, or another size or form of it; "
            "rename one, or --force overwrites it"
        )


def _stamp(source: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        if source != STREAM and source.is_file():
            return (status := source.stat()).st_size, status.st_mtime_ns
    return None


def _write(task: Task, data: bytes, plan: Plan, stamp: tuple[int, int] | None) -> None:
    """`stamp` is the source's, from before it was read."""
    if task.output == STREAM:
        to_standard_output(data)
        return
    times = None
    if stamp:
        folder = task.output.parent
        is_recorded = plan.is_batch or os.path.isfile(folder / MANIFEST)
        try:
            times = (status := task.source.stat()).st_atime_ns, status.st_mtime_ns
            source = is_recorded and digest_of(task.source, plan.variant)
        except OSError as error:
            raise OutputError(f"it can no longer be read: {error.strerror}") from error
        if _stamp(task.source) != stamp:
            raise OutputError("it changed during this run; run again")
        if source:
            record(folder, digest_of(data), source)
    write_atomically(task.output, data, times)


def run_plan(
    plan: Plan,
    start: Callable[[Progress], Iterator[Timed[R] | BayesinrError]],
    describe: Callable[[R], Result],
    is_result: Callable[[Task], bool],
    report: Report,
    check_enough: Callable[[Task], None] = lambda task: None,
) -> None:
    """`is_result` says whether an output that exists, and that no manifest knows, is its task's.

    `check_enough` then raises if it lacks something that this run promises.
    """
    for note in plan.search.notes:
        warn(note)
    manifest_of, done, written = lru_cache(maxsize=2)(Manifest), 0, 0
    remove_leftovers(task.output for task in plan.tasks if plan.is_batch)
    if plan.existing:
        with progress_bar("check", report.quiet) as progress:
            for number, task in enumerate(plan.existing):
                try:
                    with explaining_memory():
                        _check_done(task, plan.variant, manifest_of(task.output.parent), is_result)
                        check_enough(task)
                    done += 1
                except BayesinrError as error:
                    report.fail(task, error)
                progress(number / len(plan.existing))
    stamps = [_stamp(task.source) for task in plan.tasks]
    with progress_bar(report.verb, report.quiet) as progress:
        outcomes = start(within(progress, 0, 1 / max(len(plan.tasks), 1)))
        with closing(cast(Generator, outcomes)):  # So that Ctrl-C stops the workers too.
            for task, stamp, outcome in zip(plan.tasks, stamps, outcomes, strict=True):
                try:
                    if isinstance(outcome, BayesinrError):
                        raise outcome
                    result, seconds = describe(outcome.result), outcome.seconds
                    _write(task, result.data, plan, stamp)
                except BayesinrError as error:
                    report.fail(task, error)
                    continue
                timed = {
                    "summary": f"{result.summary}, {seconds:.1f} s",
                    "fields": result.fields | {"seconds": round(seconds, 2)},
                }
                report.tell(task, result._replace(**timed), plan.is_batch)  # type: ignore[arg-type]
                written += 1
    for loss in filter(report.common.get, report.common):
        warn(f"in {counted(report.common[loss], 'file')}, {loss}")
    if files := report.dropped.pop("", 0):
        warn(f"in {counted(files, 'file')}, {_not_kept(tuple(report.dropped))}")
    if plan.is_batch and not report.quiet:
        failed, skipped = len(plan.tasks) + len(plan.existing) - written - done, plan.search.skipped
        parts = [f"{counted(written, 'file')} written"]
        parts += [f"{failed} failed"] * bool(failed)
        parts += [f"{done} done before (--force redoes them)"] * bool(done)
        parts += [f"{skipped} skipped as not files to {report.verb}"] * bool(skipped)
        warn(", ".join(parts))
    if report.failed:
        raise typer.Exit(1)
