"""What the commands share: options, messages and the progress bar."""

import json
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from bayesinr.errors import ConfigError, OutputError
from bayesinr.kernels.notices import compiled
from bayesinr.progress import Progress
from bayesinr.runtime.blobs import Blob, chunks_of
from bayesinr.settings import check_device

_BAR = "{desc} {percentage:3.0f}% |{bar:24}| {elapsed} gone"
_BAR_SECONDS, _LEAST_SHARE = 0.2, 0.02
_LOG_SECONDS = 10


def _device(name: str) -> str:
    try:
        return check_device(name)
    except ConfigError as error:
        raise typer.BadParameter(str(error)) from error


CopyOthers = Annotated[
    bool, typer.Option("--copy-others", help="Copy all other files to the output folder unchanged.")
]
DeviceOption = Annotated[
    str,
    typer.Option(
        metavar="auto|cpu|cuda[:N]|mps", callback=_device, help="auto takes a GPU if there is one."
    ),
]
Log = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Write loss, KL, beta and PSNR by step: as CSV, or to a .png."
    ),
]
References = Annotated[
    list[Path] | None,
    typer.Option(
        "--reference",
        metavar="FILE|FOLDER",
        readable=False,
        help="Where a file's reference is, if it is not beside it. May be repeated.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing files.")]
Json = Annotated[bool, typer.Option("--json", help="Print one line of JSON for each file.")]
Recursive = Annotated[bool, typer.Option("--recursive", "-r", help="Include subfolders.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only errors and losses.")]
MaxPixels = Annotated[
    int, typer.Option(min=1, metavar="N", help="Refuse an image of more than N pixels in all.")
]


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


def to_standard_output(data: Blob) -> None:
    with _writing(sys.stdout):
        sys.stdout.buffer.writelines(chunks_of(data))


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


class _Meter:
    """The time that is left, by the pace since the last kernel was compiled.

    Compiling is done once, so it says nothing of the pace. Nor does a first sliver of the work.
    """

    def __init__(self, label: str) -> None:
        self.label, self.began = label, time.monotonic()
        self._start, self._compiled = (self.began, 0.0), len(compiled)

    def line(self, done: float, **style: Any) -> str:
        from tqdm import tqdm

        now = time.monotonic()
        if self._compiled != len(compiled):
            self._start, self._compiled = (now, done), len(compiled)
        seconds, gained = now - self._start[0], done - self._start[1]
        is_known = gained > _LEAST_SHARE or (gained > 0 and seconds > _LOG_SECONDS)
        left = f", {tqdm.format_interval((1 - done) * seconds / gained)} left" if is_known else ""
        return str(
            tqdm.format_meter(
                done, 1, now - self.began, prefix=self.label, bar_format=_BAR + left, **style
            )
        )


@contextmanager
def progress_bar(label: str, quiet: bool) -> Iterator[Progress]:
    """On standard error: a bar on a terminal, and a line now and then in a log."""
    from tqdm import tqdm

    meter, is_terminal = _Meter(label), sys.stderr.isatty()
    shown = meter.began
    with tqdm(bar_format="{desc}", leave=False, disable=quiet or not is_terminal) as bar:

        def show(done: float) -> None:
            nonlocal shown
            if quiet or time.monotonic() < shown + (_BAR_SECONDS if is_terminal else _LOG_SECONDS):
                return
            shown = time.monotonic()
            if is_terminal:
                bar.set_description_str(meter.line(min(done, 1), ascii=bar.ascii))
            elif 0 < done < 1:
                warn(meter.line(done, ascii=" #"))

        yield show
