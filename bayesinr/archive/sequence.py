"""Which compressed file each of a plan's pictures is coded against."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from bayesinr.archive.plan import STREAM, Plan, Task
from bayesinr.errors import BayesinrError, OutputError, attempt
from bayesinr.format.container import read_path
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


def _in_name_order(task: Task) -> tuple[Path, list[tuple[int, str]], str]:
    """With numbers by their value, so that frame 9 comes before frame 10."""
    words = re.split(r"([0-9]+)", task.source.name)
    own = [(int(word), "") if n % 2 else (0, word) for n, word in enumerate(words)]
    return task.output.parent, own, task.source.name


class Sequence:
    """Each folder of results is one. This puts the plan's tasks in their order."""

    def __init__(self, plan: Plan, request: Request, max_pixels: int) -> None:
        self.plan, self.request, self.max_pixels = plan, request, max_pixels
        self.references = request.reference.references if request.reference else References()
        for tasks in (plan.tasks, plan.existing):
            tasks.sort(key=_in_name_order)
        self._every = sorted([*plan.tasks, *plan.existing], key=_in_name_order)
        self._numbers = {task: number for number, task in enumerate(self._every)}

    def _opened(self, task: Task) -> Opened:
        found = Found(read_path(task.output), task.output)
        return reference_to_code_against(
            found, self.references, self.request.prior, self.max_pixels
        )

    def before(self, task: Task) -> Opened | None:
        """The last result before it. After a damaged one, the sequence starts again."""
        for number in reversed(range(self._numbers[task])):
            if (earlier := self._every[number]).output.parent != task.output.parent:
                break
            if os.path.isfile(earlier.output):
                with suppress(BayesinrError):
                    return self._opened(earlier)
                return None
        return self.request.reference

    def broken(self) -> Iterator[tuple[Task, OutputError]]:
        """Results of an earlier run whose references are gone, or were made again differently."""
        for task in self.plan.existing:
            if isinstance(error := attempt(partial(self._opened, task)), BayesinrError):
                yield task, OutputError(f"{error}; or --force makes the sequence again")
