"""Which compressed file each of a plan's pictures is coded against."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bayesinr.archive.plan import STREAM, Plan, Task
from bayesinr.archive.replaced import COPY_PREFIX
from bayesinr.bitstream.container import read_path
from bayesinr.errors import BayesinrError, OutputError, attempt
from bayesinr.pipeline.opened import Opened, reference_to_code_against
from bayesinr.pipeline.references import Found, References
from bayesinr.pipeline.request import Request
from bayesinr.priors.prior import Prior


def named_reference(path: Path, plan: Plan, prior: Prior | None, max_pixels: int) -> Opened:
    found = (references := References([path])).last()
    assert found
    opened = reference_to_code_against(found, references, prior, max_pixels)
    needed = {os.path.realpath(x.path) for x in opened.chain() if x.path}
    for task in plan.tasks:
        if task.output != STREAM and os.path.realpath(task.output) in needed:
            raise OutputError(
                f"{task.output} is a reference that its result needs; give another -o"
            )
    return opened


def lacking(reference: Opened, plan: Plan) -> list[Path]:
    """The folders of results from which a decoder would not find it."""
    folders, references = {x.output.parent for x in plan.tasks if x.output != STREAM}, References()
    found = {x: attempt(partial(references.find, reference.id, x)) for x in sorted(folders)}
    return [folder for folder, own in found.items() if isinstance(own, BayesinrError)]


def _in_name_order(result: Path) -> tuple[Path, list[tuple[int, str]], str]:
    """With numbers by their value, so that frame 9 comes before frame 10."""
    words = re.split(r"([0-9]+)", result.name)
    own = [(int(word), "") if n % 2 else (0, word) for n, word in enumerate(words)]
    return result.parent, own, result.name


def _is_replaced(path: Path | None) -> bool:
    return path is not None and path.name.startswith(COPY_PREFIX)


class Sequence:
    """Each folder of results is one. This puts the plan's tasks in their order."""

    def __init__(self, plan: Plan, request: Request, max_pixels: int) -> None:
        self.plan, self.request, self.max_pixels = plan, request, max_pixels
        self.references = request.reference.references if request.reference else References()
        for tasks in (plan.tasks, plan.existing):
            tasks.sort(key=lambda task: _in_name_order(task.output))
        results = {task.output for task in (*plan.tasks, *plan.existing)}
        if not request.reference:  # A camera's frames may be deleted once they are coded.
            folders = {x.parent for x in results - {STREAM}}
            results |= {x for own in folders for x in own.glob("*.bin") if not _is_replaced(x)}
        self._results = sorted(results, key=_in_name_order)
        self._numbers = {result: number for number, result in enumerate(self._results)}

    def _opened(self, result: Path) -> Opened:
        found = Found(read_path(result), result)
        return reference_to_code_against(
            found, self.references, self.request.prior, self.max_pixels
        )

    def before(self, task: Task) -> Opened | None:
        """The last result before it, unless that is left from a sequence which has been replaced.

        After a damaged one, the sequence starts again.
        """
        for number in reversed(range(self._numbers[task.output])):
            if (earlier := self._results[number]).parent != task.output.parent:
                break
            if os.path.isfile(earlier):
                try:
                    chain = self._opened(earlier).chain()
                except BayesinrError:
                    return None
                if not any(_is_replaced(x.path) for x in chain):
                    return chain[0]
        return self.request.reference

    def broken(self) -> Iterator[tuple[Task, OutputError]]:
        """Results of an earlier run whose references are gone, or were made again differently.

        One with no source counts only if it follows a result of this run.
        """
        cause = "rests on a file that is missing, damaged or made differently"
        for task in self.plan.existing:
            if self._is_broken(task.output):
                way = "delete it and any damaged file, and run this again"
                yield task, OutputError(f"{task.output} {cause}; {way}")
        planned = {x.output for x in (*self.plan.tasks, *self.plan.existing)}
        first = {x.output.parent: self._numbers[x.output] for x in reversed(self.plan.tasks)}
        for result, number in self._numbers.items():
            is_later = number > first.get(result.parent, number) and result not in planned
            if is_later and self._is_broken(result):
                text = f"it {cause}, and its source is not here; restore that file from a copy"
                yield Task(result, result), OutputError(text)

    def _is_broken(self, result: Path) -> bool:
        """A file that is itself damaged, or is not one of ours, is not."""
        if isinstance(own := attempt(partial(self._opened, result)), BayesinrError):
            return False
        return isinstance(attempt(own.chain), BayesinrError)
