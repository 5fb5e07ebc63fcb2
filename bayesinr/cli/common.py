"""What the commands share: options, messages and the progress bar."""

import json
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, TextIO

import typer

from bayesinr.errors import OutputError
from bayesinr.settings import Device, Progress

_BAR = "{desc} {percentage:3.0f}% |{bar:24}| {elapsed} gone, {remaining} left"
_LOG_SECONDS = 10

DeviceOption = Annotated[Device, typer.Option(help="auto takes a GPU where there is one.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite what exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print one line of JSON for each file.")]
Recursive = Annotated[bool, typer.Option("--recursive", "-r", help="Take subfolders too.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only errors and losses.")]
MaxPixels = Annotated[int, typer.Option(min=1, help="Refuse a picture with more pixels.")]


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey, whatever a file is called."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


@contextmanager
def _writing(stream: TextIO) -> Iterator[None]:
    try:
        yield
        stream.flush()
    except OSError as error:
        # What is left in its buffer would fail again at exit, with a traceback.
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is sys.stdout:
            raise OutputError(f"cannot write to standard output: {error.strerror}") from error


def to_standard_output(data: bytes) -> None:
    with _writing(sys.stdout):
        sys.stdout.buffer.write(data)


def say(text: str, *, err: bool = False) -> None:
    from tqdm import tqdm

    stream = sys.stderr if err else sys.stdout
    code = stream.encoding or "utf-8"
    with _writing(stream):
        tqdm.write(printable(text).encode(code, "backslashreplace").decode(code), file=stream)


def warn(text: str) -> None:
    say(text, err=True)


def as_json(fields: dict[str, Any]) -> str:
    """JSON has no infinity, so the PSNR of an exact picture is null."""
    return json.dumps({key: None if x == math.inf else x for key, x in fields.items()})


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(label: str, quiet: bool) -> Iterator[Progress]:
    """On standard error: a bar on a terminal, and a line now and then in a log."""
    from tqdm import tqdm

    if quiet or sys.stderr.isatty():
        options = {"total": 1.0, "leave": False, "mininterval": 0.2, "miniters": 0, "smoothing": 0}
        with tqdm(desc=label, bar_format=_BAR, disable=quiet, **options) as bar:
            yield lambda done: bar.update(max(min(done, 1) - bar.n, 0))
        return
    began = shown = time.monotonic()

    def log(done: float) -> None:
        nonlocal shown
        if (now := time.monotonic()) > shown + _LOG_SECONDS and 0 < done < 1:
            shown = now
            warn(tqdm.format_meter(done, 1, now - began, prefix=label, bar_format=_BAR, ascii=" #"))

    yield log
