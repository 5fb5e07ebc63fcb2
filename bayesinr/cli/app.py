"""The `bayesinr` program. Commands import torch only once they need it."""

import gc
import glob
import os
import signal
import sys
from functools import cache
from typing import Annotated

import typer

from bayesinr import __version__
from bayesinr.cli.common import warn
from bayesinr.cli.compress import compress
from bayesinr.cli.decompress import decompress
from bayesinr.cli.evaluate import evaluate
from bayesinr.cli.fit_prior import fit_prior
from bayesinr.cli.forget import forget
from bayesinr.cli.info import info
from bayesinr.cli.verify import verify
from bayesinr.cli.viewer import viewer
from bayesinr.errors import BayesinrError, UsageError
from bayesinr.kernels.notices import before_compiling

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (compress, decompress, verify, forget, fit_prior, info, viewer):
    app.command()(command)
app.command("eval")(evaluate)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bayesinr {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Compress images with Bayesian implicit neural representations."""


def _expanded(arguments: list[str]) -> list[str]:
    """As Windows has it, only `*` and `?` are wild. typer would take `[1]` for a set too."""
    patterns = (x.replace("[", "[[]") if {"*", "?"} & {*x} else "" for x in arguments)
    found = (sorted(glob.glob(pattern, recursive=True)) for pattern in patterns)
    return [
        name for given, names in zip(arguments, found, strict=True) for name in names or [given]
    ]


def run(arguments: list[str] | None) -> None:
    """Always ends in `SystemExit`. `None` stands for the program's own arguments."""
    if arguments is None:  # A Windows shell leaves wildcards to the program.
        arguments = _expanded(sys.argv[1:]) if os.name == "nt" else sys.argv[1:]
    try:
        app(arguments, prog_name="bayesinr")
    except UsageError as error:
        warn(f"error: {error}")
        sys.exit(2)
    except BayesinrError as error:
        warn(f"error: {error}")
        sys.exit(1)


@cache
def _note_compiling() -> None:
    warn("Compiling for this machine. This takes a few seconds, and is done once.")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Tidy up as for Ctrl-C.
    # Importing torch makes a million objects, which the collector would go over again and again.
    gc.set_threshold(200_000, 50, 100)
    # OpenBLAS's idle threads would otherwise spin for a tenth of a second, on cores that we need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if sys.stderr.isatty():
        before_compiling.append(_note_compiling)
    try:
        run(None)
    finally:
        gc.freeze()
