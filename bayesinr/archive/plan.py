"""Which file goes where, settled before any work starts."""

import os
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bayesinr.archive.finding import Entry, Search
from bayesinr.errors import OutputError, UsageError
from bayesinr.runtime.files import refuse_existing

STREAM = Path("-")


class Task(NamedTuple):
    source: Path
    output: Path
    root: Path = Path()  # The top of the tree of results that it belongs to.


class Naming(NamedTuple):
    """How a result's name comes from its source's."""

    suffix_of: Callable[[Path], str]
    infix: str = ""  # Before the suffix, for a result that lies beside its source.
    # Whether a source keeps its own suffix in the name, where the stem alone would be shared.
    gives_way: Callable[[Path], bool] = lambda path: False


@dataclass
class Plan:
    is_batch: bool
    force: bool
    search: Search
    tasks: list[Task] = field(default_factory=list)
    existing: list[Task] = field(default_factory=list)  # A batch may have done these before.
    copies: list[Task] = field(default_factory=list)
    folders: list[Task] = field(default_factory=list)  # Each after the one that it is in.
    _claimed: dict[str, Path] = field(default_factory=dict)

    def claim(self, task: Task) -> Task:
        # Many file systems tell neither case nor the forms of an accent apart.
        place = os.path.join(os.path.realpath(task.output.parent), task.output.name)
        other = self._claimed.setdefault(
            unicodedata.normalize("NFC", place).casefold(), task.source
        )
        if other != task.source:
            raise OutputError(f"{other} and {task.source} would both be {task.output}; rename one")
        return task


def _is_standard_output(path: str) -> bool:
    """As `/dev/stdout` is. A plain file that the shell has also opened is not."""
    with suppress(OSError, ValueError):
        is_plain = os.path.isfile(path) and os.path.realpath(path) == os.path.abspath(path)
        return not is_plain and os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    return False


def _names(entries: list[Entry], others: list[Entry], naming: Naming, infix: str) -> list[str]:
    """So `a.jpg` and `a.png` may become `a.jpg.bin` and `a.png.bin`, and those turn back."""

    def key(entry: Entry, name: str) -> Path:
        return entry.inside / name.casefold()

    suffixes = [infix + naming.suffix_of(entry.path) for entry in entries]
    usual = Counter(
        key(x, x.path.stem + suffix) for x, suffix in zip(entries, suffixes, strict=True)
    )
    usual.update(key(x, x.path.name) for x in others)
    stems = Counter(key(x, Path(x.path.stem).stem) for x in (*entries, *others))
    names = []
    for entry, suffix in zip(entries, suffixes, strict=True):
        path, stem = entry.path, Path(entry.path.stem)
        if usual[key(entry, path.stem + suffix)] > 1 and naming.gives_way(path):
            names.append(path.name + suffix)
        else:
            has_suffix = suffix and stem.suffix == suffix and stems[key(entry, stem.stem)] > 1
            names.append(path.stem if has_suffix and path.suffix == ".bin" else path.stem + suffix)
    return names


def plan_tasks(
    sources: list[Path], output: str | None, search: Search, naming: Naming, *, force: bool
) -> Plan:
    """`output` is text, because a slash at its end says that it is a folder."""
    plan = Plan(len(sources) > 1 or any(map(os.path.isdir, sources)), force, search)
    output = "-" if output and _is_standard_output(output) else output
    is_folder = bool(
        output and (plan.is_batch or os.path.isdir(output) or output.endswith(("/", os.sep)))
    )
    if plan.is_batch and (STREAM in sources or output == "-"):
        raise UsageError("- stands for one file, not for several")
    if is_folder and STREAM in sources:
        raise UsageError("with standard input, -o names a file")
    if search.takes_others and not is_folder:
        raise UsageError("--copy-others needs -o and a folder")
    if output and is_folder and os.path.isfile(output):
        raise OutputError(f"{output} is a file; for several inputs, -o names a folder")
    search.avoided = output and os.path.realpath(output)
    entries = search.files(sources)
    if output and not is_folder:
        tasks = [Task(sources[0], Path(output), Path(output).parent)]
    elif output:
        named = zip(entries, _names(entries, search.others, naming, ""), strict=True)
        tasks = [Task(x.path, Path(output, x.inside, name), Path(output)) for x, name in named]
        plan.folders = [Task(x, Path(output)) for x in sources if os.path.isdir(x)]
        plan.folders += [Task(x.path, Path(output, x.relative)) for x in search.folders]
        plan.copies = [plan.claim(Task(x.path, Path(output, x.relative))) for x in search.others]
    elif STREAM in sources:
        tasks = [Task(STREAM, STREAM)]
    else:
        named = zip(entries, _names(entries, search.others, naming, naming.infix), strict=True)
        tasks = [
            Task(x.path, x.path.with_name(name), x.path.parents[len(x.inside.parts)])
            for x, name in named
        ]
    originals = {os.path.realpath(entry.path) for entry in (*entries, *search.others)}
    for task in map(plan.claim, tasks):
        if task.output != STREAM and os.path.realpath(task.output) in originals:
            whose = "its own" if task.output.resolve() == task.source.resolve() else "another's"
            raise OutputError(
                f"{task.output} would be overwritten by {whose} result; give another -o"
            )
        if plan.is_batch and not force and os.path.isfile(task.output):
            plan.existing.append(task)
            continue
        if task.output != STREAM:
            refuse_existing(task.output, force)
        plan.tasks.append(task)
    return plan
