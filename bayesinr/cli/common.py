"""What the commands share: the declarations of common options, printing, and the progress bar.

tqdm is imported only where it is used, so that a run with no bar starts quickly.
"""

import json
import math
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from bayesinr.errors import ConfigError, OutputError
from bayesinr.kernels.notices import compiled
from bayesinr.limits import check_size
from bayesinr.progress import Progress
from bayesinr.runtime.blobs import Blob, chunks_of
from bayesinr.settings import Size, check_device

_BAR_FORMAT = "{desc} {percentage:3.0f}% |{bar:24}| {elapsed} gone"
_BAR_SECONDS = 0.2  # The time between two drawings of the bar on a terminal.
_LOG_SECONDS = 10  # The time between two lines of progress in a log.
_LEAST_SHARE = 0.02  # A smaller share of the work, done quickly, says too little of the pace.


def _checked_device(name: str) -> str:
    """Return the value of `--device`, and have typer refuse one that is no device's name."""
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
        metavar="auto|cpu|cuda[:N]|mps",
        callback=_checked_device,
        help="auto takes a CUDA GPU for work that it speeds up.",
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
    """Return the text as one line that a terminal shows and does not obey.

    A file's name may hold control characters, so each of those is written as an escape.
    """
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


@contextmanager
def _writing(stream: TextIO) -> Iterator[None]:
    """Flush a standard stream after the block, and deal with one that is closed or full.

    A failure of standard output raises an `OutputError`. One of standard error is ignored.
    """
    try:
        yield
        stream.flush()
    except OSError as error:
        # What is left in its buffer would fail again at exit, with a traceback.
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is sys.stdout:
            raise OutputError(f"cannot write to standard output: {error.strerror}") from error


def parse_size(text: str | None, max_pixels: int) -> Size | None:
    """Return the width, or the width and the height, that `--size` gives."""
    if text is None:
        return None
    match = re.fullmatch(r"0*([1-9]\d{0,17})(?:[xX×]0*([1-9]\d{0,17}))?", text)
    if not match:
        raise typer.BadParameter(f"--size must be like 640 or 640x480, not {text!r}")
    check_size(int(match[1]), int(match[2] or 1), max_pixels)
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def to_standard_output(data: Blob) -> None:
    """Write a file's bytes to standard output."""
    with _writing(sys.stdout):
        sys.stdout.buffer.writelines(chunks_of(data))


def say(text: str, *, err: bool = False) -> None:
    """Print one line above any progress bar, to standard output or with `err` to stderr."""
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    line = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    with _writing(stream):
        if sys.stderr.isatty():
            from tqdm import tqdm

            tqdm.write(line, file=stream)
        else:  # No bar is drawn.
            stream.write(f"{line}\n")


def warn(text: str) -> None:
    """Print one line to standard error."""
    say(text, err=True)


def as_json(fields: dict[str, Any]) -> str:
    """Return the fields as a line of JSON. That has no infinity, so an exact PSNR becomes null."""
    return json.dumps({key: None if value == math.inf else value for key, value in fields.items()})


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 image" and "1,200 images"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


class _Meter:
    """The text of a progress bar, with the time that is gone and an estimate of the time left.

    The estimate goes by the pace since the last kernel was compiled. Compiling is done only once,
    so it says nothing of the pace.
    """

    def __init__(self, label: str) -> None:
        """Start the clock."""
        self.label = label
        self.began = time.monotonic()
        self._kernels_compiled = len(compiled)
        # The pace is measured from this time, when this share was done.
        self._pace_began = self.began
        self._pace_done = 0.0

    def line(self, done: float, **style: Any) -> str:
        """Return the bar for the share that is done. `style` holds options for tqdm."""
        from tqdm import tqdm

        now = time.monotonic()
        if self._kernels_compiled != len(compiled):
            self._kernels_compiled = len(compiled)
            self._pace_began = now
            self._pace_done = done
        seconds = now - self._pace_began
        gained = done - self._pace_done
        bar_format = _BAR_FORMAT
        if gained > _LEAST_SHARE or (gained > 0 and seconds > _LOG_SECONDS):
            seconds_left = (1 - done) * seconds / gained
            bar_format += f", {tqdm.format_interval(seconds_left)} left"
        elapsed = now - self.began
        bar = tqdm.format_meter(done, 1, elapsed, prefix=self.label, bar_format=bar_format, **style)
        return str(bar)


@contextmanager
def progress_bar(label: str, quiet: bool) -> Iterator[Progress]:
    """Yield a callback that shows progress on standard error, unless it is to be `quiet`.

    A terminal gets a bar that is redrawn, and a log gets a line now and then.
    """
    if quiet:
        yield lambda _done: None
        return
    meter = _Meter(label)
    if not sys.stderr.isatty():

        def log(done: float) -> None:
            """Print a line of progress, unless the work is at its start or its end."""
            if 0 < done < 1:
                warn(meter.line(done, ascii=" #"))

        yield _now_and_then(log, _LOG_SECONDS)
        return

    from tqdm import tqdm

    with tqdm(bar_format="{desc}", leave=False) as bar:

        def draw(done: float) -> None:
            """Draw the bar again."""
            bar.set_description_str(meter.line(min(done, 1), ascii=bar.ascii))

        yield _now_and_then(draw, _BAR_SECONDS)


def _now_and_then(show: Progress, interval: float) -> Progress:
    """Return a callback that passes a share on to `show`, once in every `interval` seconds."""
    shown_at = time.monotonic()

    def show_if_due(done: float) -> None:
        """Show the share that is done, unless one was shown a moment ago."""
        nonlocal shown_at
        if time.monotonic() >= shown_at + interval:
            shown_at = time.monotonic()
            show(done)

    return show_if_due
