"""Where a command's results go, by its inputs and its `-o`, and where they must never go."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bayesinr.errors import OutputError, UsageError

STREAM = Path("-")  # Standard input or standard output.


class Destination(NamedTuple):
    """What `-o` names. With neither a folder nor a file, each result goes beside its input."""

    is_batch: bool  # Whether the inputs are several, or include a folder.
    force: bool  # Whether existing files may be replaced.
    folder: Path | None = None
    file: Path | None = None  # The only input's result, which may be `STREAM`.

    @property
    def is_stream(self) -> bool:
        """Return whether the result goes to a pipe or a device, beside which no file can lie."""
        if self.file is None:
            return False
        return self.file == STREAM or (os.path.exists(self.file) and not os.path.isfile(self.file))


def destination_of(
    inputs: list[Path], output: str | None, *, force: bool, copies_others: bool
) -> Destination:
    """Return what `-o` means for these inputs, or raise an error if they do not go together.

    `output` is text, because a slash at its end says that it is a folder.
    """
    is_batch = len(inputs) > 1 or any(map(os.path.isdir, inputs))
    if output and _is_standard_output(output):
        output = str(STREAM)
    if is_batch and (STREAM in inputs or output == str(STREAM)):
        raise UsageError("- stands for one file, not for several")
    if output and (is_batch or os.path.isdir(output) or output.endswith(("/", os.sep))):
        if STREAM in inputs:
            raise UsageError("with standard input, -o names a file")
        if os.path.isfile(output):
            raise OutputError(f"{output} is a file; for several inputs, -o names a folder")
        return Destination(is_batch, force, folder=Path(output))
    if copies_others:
        raise UsageError("--copy-others needs -o and a folder")
    if output:
        return Destination(is_batch, force, file=Path(output))
    return Destination(is_batch, force, file=STREAM if STREAM in inputs else None)


def _is_standard_output(path: str) -> bool:
    """Return whether a path is a name for standard output, as `/dev/stdout` is.

    A plain file that the shell has also opened as standard output is not.
    """
    with suppress(OSError, ValueError):
        is_plain = os.path.isfile(path) and os.path.realpath(path) == os.path.abspath(path)
        return not is_plain and os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    return False


def refuse_overwriting_inputs(inputs: Iterable[Path], pairs: Iterable[tuple[Path, Path]]) -> None:
    """Raise `OutputError` if the output of any (input, output) pair is one of the inputs."""
    real_inputs = cache(lambda: {os.path.realpath(path) for path in inputs})
    for source, output in pairs:
        if output == STREAM or not os.path.exists(output):
            continue
        real_output = os.path.realpath(output)
        if real_output in real_inputs():
            whose = "its own" if real_output == os.path.realpath(source) else "another's"
            raise OutputError(f"{output} would be overwritten by {whose} result; give another -o")


def refuse_links_below(top: Path, folder: Path) -> None:
    """Raise `OutputError` if the way from `top` down to `folder` passes through a link.

    What was written through such a link would land outside the output folder.
    """
    path = top
    for name in folder.relative_to(top).parts:
        path /= name
        if os.path.islink(path):
            raise OutputError(f"{path} is a link, and nothing is written through one; remove it")
