"""What the commands share: options, messages and the progress bar."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from bayesinr.settings import Device, Progress

DeviceOption = Annotated[Device, typer.Option(help="auto takes a GPU where there is one.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite what exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print one line of JSON for each file.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only errors and losses.")]
MaxPixels = Annotated[int, typer.Option(min=1, help="Refuse a picture with more pixels.")]


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey, whatever a file is called."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def say(text: str, *, err: bool = False) -> None:
    from tqdm import tqdm

    tqdm.write(printable(text), file=sys.stderr if err else sys.stdout)


def warn(text: str) -> None:
    say(text, err=True)


def as_json(fields: dict[str, Any]) -> str:
    """JSON has no infinity, so the PSNR of an exact picture is null."""
    return json.dumps({key: None if x == math.inf else x for key, x in fields.items()})


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(label: str, quiet: bool) -> Iterator[Progress]:
    """On standard error. In a log file it starts late and moves seldom."""
    from tqdm import tqdm

    live = sys.stderr.isatty()
    with tqdm(
        desc=label,
        total=1.0,
        bar_format="{desc} {percentage:3.0f}% |{bar:24}| {elapsed} gone, {remaining} left",
        disable=quiet,
        leave=False,
        delay=0.5 if live else 5,
        mininterval=0.2 if live else 5,
        miniters=0,
        smoothing=0,
    ) as bar:
        yield lambda done: bar.update(max(min(done, 1) - bar.n, 0))
