"""Which compressed file each of a plan's pictures is coded against: its reference."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bayesinr.archive.destination import STREAM
from bayesinr.archive.names import COMPRESSED_SUFFIX
from bayesinr.archive.outcomes import Outcome, failure
from bayesinr.archive.pack_plan import PackPlan, Task
from bayesinr.archive.replaced import COPY_PREFIX
from bayesinr.bitstream.envelope import read_path
from bayesinr.decode.file import CompressedFile, reference_to_code_against
from bayesinr.decode.references import ReferenceFile, References
from bayesinr.encode.request import Request
from bayesinr.errors import BayesinrError, OutputError, attempt
from bayesinr.priors.prior import Prior

_BROKEN = "rests on a file that is missing, damaged or made differently"


def named_reference(
    path: Path, plan: PackPlan, prior: Prior | None, max_pixels: int
) -> CompressedFile:
    """Open the reference that the user named, and refuse a plan that would overwrite its chain."""
    references = References([path])
    last = references.last_named()
    assert last
    opened = reference_to_code_against(last, references, prior, max_pixels)
    needed = {os.path.realpath(file.path) for file in opened.chain() if file.path}
    for task in plan.tasks:
        if task.output != STREAM and os.path.realpath(task.output) in needed:
            raise OutputError(
                f"{task.output} is a reference that its result needs; give another -o"
            )
    return opened


def folders_lacking(reference: CompressedFile, plan: PackPlan) -> list[Path]:
    """Return the folders of results from which a decoder would not find this reference."""
    folders = {task.output.parent for task in plan.tasks if task.output != STREAM}
    references = References()
    return [
        folder
        for folder in sorted(folders)
        if isinstance(attempt(partial(references.find, reference.id, folder)), BayesinrError)
    ]


def _in_name_order(result: Path) -> tuple[Path, list[tuple[int, str]], str]:
    """Return a key that sorts numbers by their value, so that frame 9 comes before frame 10."""
    words = re.split(r"([0-9]+)", result.name)  # Text and numbers take turns.
    keys = [(int(word), "") if place % 2 else (0, word) for place, word in enumerate(words)]
    return result.parent, keys, result.name


def _is_replaced(path: Path | None) -> bool:
    """Return whether a file is the copy that `--force` kept of a reference which it replaced."""
    return path is not None and path.name.startswith(COPY_PREFIX)


class Sequence:
    """The frames of `compress --sequence`. Each folder of results is a sequence of its own."""

    def __init__(self, plan: PackPlan, request: Request, max_pixels: int) -> None:
        """Put the plan's tasks in the order of their frames."""
        self._plan = plan
        self._request = request
        self._max_pixels = max_pixels
        self._references = request.reference.references if request.reference else References()
        for tasks in (plan.tasks, plan.existing):
            tasks.sort(key=lambda task: _in_name_order(task.output))
        results = {task.output for task in (*plan.tasks, *plan.existing)}
        if not request.reference:  # A camera's frames may be deleted once they are coded.
            for folder in {result.parent for result in results - {STREAM}}:
                earlier = folder.glob(f"*{COMPRESSED_SUFFIX}")
                results.update(path for path in earlier if not _is_replaced(path))
        self._results = sorted(results, key=_in_name_order)
        self._numbers = {result: number for number, result in enumerate(self._results)}

    def _open(self, result: Path) -> CompressedFile:
        """Open a compressed file as a reference."""
        file = ReferenceFile(read_path(result), result)
        prior = self._request.prior
        return reference_to_code_against(file, self._references, prior, self._max_pixels)

    def reference_for(self, task: Task) -> CompressedFile | None:
        """Return the last result before a task's, for its frame to be coded against.

        Results that are left from a sequence which has been replaced are passed over. After a
        damaged one, the sequence starts again with no reference.
        """
        for number in reversed(range(self._numbers[task.output])):
            earlier = self._results[number]
            if earlier.parent != task.output.parent:
                break
            if not os.path.isfile(earlier):
                continue
            try:
                chain = self._open(earlier).chain()
            except BayesinrError:
                return None
            if not any(_is_replaced(file.path) for file in chain):
                return chain[0]
        return self._request.reference

    def broken_results(self) -> Iterator[Outcome]:
        """Yield a failure for each earlier result whose reference is gone or was made anew.

        A result whose frame is not among the inputs counts only if it follows one of this run.
        """
        for task in self._plan.existing:
            if self._is_broken(task.output):
                text = (
                    f"{task.output} {_BROKEN}; delete it and any damaged file, and run this again"
                )
                yield failure(task.source, task.output, OutputError(text))
        planned = {task.output for task in (*self._plan.tasks, *self._plan.existing)}
        first_in_folder: dict[Path, int] = {}
        for task in self._plan.tasks:
            first_in_folder.setdefault(task.output.parent, self._numbers[task.output])
        for result, number in self._numbers.items():
            is_later = number > first_in_folder.get(result.parent, number)
            if is_later and result not in planned and self._is_broken(result):
                text = f"it {_BROKEN}, and its source is not here; restore that file from a copy"
                yield failure(result, result, OutputError(text))

    def _is_broken(self, result: Path) -> bool:
        """Return whether an intact file lacks one of the references that it rests on."""
        opened = attempt(partial(self._open, result))
        if isinstance(opened, BayesinrError):
            return False
        return isinstance(attempt(opened.chain), BayesinrError)
