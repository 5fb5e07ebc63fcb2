"""Running a plan: one line for each result as it comes, and going on past a bad file."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import typer

from bayesinr.archive.plan import STREAM, Plan, Task
from bayesinr.archive.results import Results, stamp_of
from bayesinr.cli.common import as_json, counted, progress_bar, say, to_standard_output, warn
from bayesinr.errors import BayesinrError, ImageError, LimitError, attempt, or_raise
from bayesinr.losses import Loss, listing
from bayesinr.pipeline.batch import Timed
from bayesinr.priors.store import PriorFile
from bayesinr.runtime.blobs import Blob
from bayesinr.settings import Progress, within

R = TypeVar("R")


class Result(NamedTuple):
    data: Blob
    summary: str
    fields: dict[str, Any]
    losses: tuple[Loss, ...]
    uses_prior: bool = False
    notes: tuple[str, ...] = ()


@dataclass(kw_only=True)
class Report:
    verb: str
    json: bool
    quiet: bool
    is_batch: bool
    written: int = 0
    copied: int = 0
    done: set[Task] = field(default_factory=set)  # By an earlier run.
    failed: set[Task] = field(default_factory=set)
    is_unsaid: bool = False
    routine: dict[str, list[Path]] = field(default_factory=dict)  # The files with each such loss.

    def line(self, text: str, *, err: bool = False) -> None:
        """A line that cannot be printed stops no work, but the exit status tells of it."""
        if isinstance(error := attempt(lambda: say(text, err=err)), BayesinrError):
            warn(f"error: {error}")
            self.is_unsaid = True

    def fail(self, task: Task, error: BayesinrError) -> None:
        """It is told once, and then no longer counts as done."""
        if task in self.failed:
            return
        self.failed.add(task)
        warn(f"error: {_name(task.source)}: {error}")
        if self.json and task.output != STREAM:
            self.line(as_json({"input": str(task.source), "error": str(error)}))

    @contextmanager
    def trying(self, task: Task) -> Iterator[None]:
        try:
            yield
        except BayesinrError as error:
            self.fail(task, error)

    def tell(self, task: Task, result: Result, seconds: float) -> None:
        self.written += 1
        texts = [(x.text, x.is_routine) for x in result.losses] + [(x, True) for x in result.notes]
        for text, is_routine in texts:
            if self.is_batch and is_routine:
                self.routine.setdefault(text, []).append(task.source)
            else:
                warn(f"{_name(task.source)}: {text}")
        if self.json:
            fields = {"input": str(task.source), "output": str(task.output)} | result.fields
            fields |= {"seconds": round(seconds, 2), "losses": [x.text for x in result.losses]}
            fields["loss_kinds"] = sorted({loss.kind for loss in result.losses})
            self.line(as_json(fields), err=task.output == STREAM)
        elif not self.quiet:
            self.line(
                f"{task.output}: {result.summary}, {seconds:.1f} s", err=task.output == STREAM
            )

    def end(self, skipped: int) -> None:
        for text, files in self.routine.items():
            warn(f"in {counted(len(files), 'file')} ({listing(files, 3)}), {text}")
        if self.is_batch and not self.quiet:
            counts = {
                "copied unchanged": self.copied,
                "failed": len(self.failed),
                "done before (--force redoes them)": len(self.done - self.failed),
                f"skipped as not files to {self.verb}": skipped,
            }
            parts = [f"{count} {words}" for words, count in counts.items() if count]
            warn(", ".join([f"{counted(self.written, 'file')} written", *parts]))
        if self.failed or self.is_unsaid:
            raise typer.Exit(1)


def _name(source: Path) -> str:
    return "standard input" if source == STREAM else str(source)


def _undecided(plan: Plan, results: Results, report: Report) -> list[Task]:
    """Of the results that exist, those that have to be made again to tell whether they are done."""
    tasks = []
    with progress_bar("check", report.quiet or not plan.existing) as progress:
        for number, task in enumerate(plan.existing):
            with report.trying(task):
                if results.is_done(task):
                    report.done.add(task)
                else:
                    tasks.append(task)
            progress(number / len(plan.existing))
    return tasks


def run_plan(
    plan: Plan,
    request: bytes,
    start: Callable[[list[Task], Progress], Iterator[Timed[R] | BayesinrError]],
    describe: Callable[[R], Result],
    report: Report,
    own_prior: PriorFile | None = None,
) -> None:
    """`request` is the same for two runs only if they make the same results.

    `own_prior` is one that is not shipped, and so has to travel with them.
    """

    def bring_prior(task: Task) -> None:
        if own_prior and task.output != STREAM and (copy := results.bring_prior(task, own_prior)):
            warn(f"{copy}: a copy of the prior, which these files need; keep it with them")

    for note in plan.search.notes:
        warn(note)
    for entry in plan.search.unreadable:
        report.fail(Task(entry.path, entry.path), ImageError(entry.cause))
    (results := Results(plan, request)).prepare()
    tasks = [*plan.tasks, *_undecided(plan, results, report)]
    for task in plan.existing if report.done else ():
        bring_prior(task)
    stamps = [stamp_of(task.source) for task in tasks]
    with progress_bar(report.verb, report.quiet) as progress:
        outcomes = start(tasks, within(progress, 0, 1 / max(len(tasks), 1)))
        with closing(cast(Generator, outcomes)):  # So that Ctrl-C stops the workers too.
            for number, (task, stamp, outcome) in enumerate(
                zip(tasks, stamps, outcomes, strict=True)
            ):
                if plan.search.takes_others and isinstance(outcome, ImageError | LimitError):
                    outcome = type(outcome)(f"{outcome}; it is to be copied unchanged")
                    plan.copies.append(
                        task._replace(output=task.output.with_name(task.source.name))
                    )
                with report.trying(task):
                    made, seconds = or_raise(outcome)
                    result = describe(made)
                    if result.uses_prior:
                        bring_prior(task)
                    if number >= len(plan.tasks):
                        results.confirm(task, result.data, stamp)
                        report.done.add(task)
                        continue
                    if task.output == STREAM:
                        to_standard_output(result.data)
                    else:
                        results.write(task, result.data, stamp)
                    report.tell(task, result, seconds)
    for task in plan.copies:
        with report.trying(task):
            if results.copy(task):
                report.copied += 1
            else:
                report.done.add(task)
    report.end(plan.search.skipped)
