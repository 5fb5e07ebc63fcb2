"""Printing what became of each file of a run: a line for each as it comes, and then the totals."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import typer

from bayesinr.archive.destination import STREAM
from bayesinr.archive.outcomes import Outcome, Status
from bayesinr.cli.common import as_json, counted, say, to_standard_output, warn
from bayesinr.errors import BayesinrError
from bayesinr.losses import listing
from bayesinr.runtime.blobs import Blob

R = TypeVar("R")


# No option changes a copy, so a run that strips metadata must not seem to have cleaned these.
_COPIED = "copied unchanged (copies keep all that they hold, metadata too)"


class Description(NamedTuple):
    """What a command has to say of a file that it made."""

    data: Blob  # The file's bytes, for when it goes to standard output.
    summary: str
    fields: dict[str, Any]  # These go into its line of JSON.
    notes: tuple[str, ...] = ()


@dataclass(kw_only=True)
class Report(Generic[R]):
    """The output of `compress` or `decompress`."""

    verb: str
    describe: Callable[[R], Description]
    json: bool
    quiet: bool
    is_batch: bool
    _counts: Counter[Status] = field(default_factory=Counter)
    _done_before: set[Path] = field(default_factory=set)
    _failed: set[Path] = field(default_factory=set)
    _has_unprinted_line: bool = False
    _files_by_routine_text: dict[str, list[Path]] = field(default_factory=dict)

    def tell_all(self, outcomes: Iterable[Outcome[R]]) -> None:
        """Print and count each outcome as it comes."""
        for outcome in outcomes:
            if outcome.error:
                self._tell_failure(outcome, outcome.error)
            elif outcome.status == Status.DONE_BEFORE:
                self._done_before.add(outcome.source)
            else:
                try:
                    self._tell_success(outcome)
                except BayesinrError as error:  # Standard output did not take the file.
                    self._tell_failure(outcome, error)

    def _tell_failure(self, outcome: Outcome[R], error: BayesinrError) -> None:
        """Print a file's error, unless that file has had one."""
        if outcome.source in self._failed:
            return
        self._failed.add(outcome.source)
        warn(f"error: {_name_of(outcome.source)}: {error}")
        if self.json and outcome.output != STREAM:
            self._print(as_json({"input": str(outcome.source), "error": str(error)}))

    def _tell_success(self, outcome: Outcome[R]) -> None:
        """Print an entry's losses, and for a compressed or a decoded file also its line."""
        description = None if outcome.result is None else self.describe(outcome.result)
        is_piped = outcome.output == STREAM
        if description and is_piped:
            to_standard_output(description.data)
        self._counts[outcome.status] += 1
        for loss in outcome.losses:
            self._tell_remark(outcome.source, loss.text, loss.is_routine)
        if description is None:
            return
        for note in description.notes:
            self._tell_remark(outcome.source, note, is_routine=True)
        if self.json:
            fields = {
                "input": str(outcome.source),
                "output": str(outcome.output),
                **description.fields,
                "seconds": round(outcome.seconds, 2),
                "losses": [loss.text for loss in outcome.losses],
                "loss_kinds": sorted({loss.kind for loss in outcome.losses}),
            }
            self._print(as_json(fields), err=is_piped)
        elif not self.quiet:
            line = f"{outcome.output}: {description.summary}, {outcome.seconds:.1f} s"
            self._print(line, err=is_piped)

    def _tell_remark(self, source: Path, text: str, is_routine: bool) -> None:
        """Print a remark on a file. A batch keeps a routine one, to print it once at its end."""
        if self.is_batch and is_routine:
            self._files_by_routine_text.setdefault(text, []).append(source)
        else:
            warn(f"{_name_of(source)}: {text}")

    def _print(self, text: str, *, err: bool = False) -> None:
        """Print a line. One that cannot be printed stops no work, but the exit status tells."""
        try:
            say(text, err=err)
        except BayesinrError as error:
            warn(f"error: {error}")
            self._has_unprinted_line = True

    def end(self, skipped: int) -> None:
        """Print the routine remarks and a batch's totals, and exit with 1 if anything failed."""
        for text, files in self._files_by_routine_text.items():
            warn(f"in {counted(len(files), 'file')} ({listing(files, 3)}), {text}")
        if self.is_batch and not self.quiet:
            counts = {
                _COPIED: self._counts[Status.COPIED],
                "failed": len(self._failed),
                "done before (--force redoes them)": len(self._done_before - self._failed),
                f"skipped as not files to {self.verb}": skipped,
            }
            totals = [f"{counted(self._counts[Status.WRITTEN], 'file')} written"]
            totals += [f"{count} {words}" for words, count in counts.items() if count]
            warn(", ".join(totals))
        if self._failed or self._has_unprinted_line:
            raise typer.Exit(1)


def _name_of(source: Path) -> str:
    """Return how a message names an input."""
    return "standard input" if source == STREAM else str(source)
