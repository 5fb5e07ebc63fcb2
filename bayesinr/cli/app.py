"""The `bayesinr` program: its list of commands, its exit statuses and its process-wide settings.

Each command is a module beside this one, and imports numpy or torch only once it needs them.
"""

import atexit
import gc
import glob
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Annotated

import typer

from bayesinr import __version__
from bayesinr.cli.common import warn
from bayesinr.errors import BayesinrError, UsageError
from bayesinr.kernels.notices import before_compiling

_KEPT_BLOCK_BYTES = 16 * 2**20
# Each command's module, which has a function of its own name.
_COMMANDS = {
    "compress": "compress",
    "decompress": "decompress",
    "verify": "verify",
    "forget": "forget",
    "fit-prior": "fit_prior",
    "info": "info",
    "viewer": "viewer",
    "eval": "evaluate",
}


def _app_for(arguments: list[str]) -> typer.Typer:
    """Return the program with the command that the arguments start with, or else with them all.

    Importing and declaring the other commands would only slow its start.
    """
    app = typer.Typer(
        callback=_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    names = arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS
    for name in names:
        module = import_module(f"bayesinr.cli.{_COMMANDS[name]}")
        app.command(name)(getattr(module, _COMMANDS[name]))
    return app


def _show_version(asked: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if asked:
        print(f"bayesinr {__version__}")
        raise typer.Exit


# This declares the options that come before a command. Its docstring heads the program's help.
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Compress images with Bayesian implicit neural representations."""


def _own_arguments() -> list[str]:
    """Return the program's arguments. A Windows shell leaves wildcards to us, so expand them."""
    if os.name != "nt":
        return sys.argv[1:]
    return [name for argument in sys.argv[1:] for name in _expand_wildcards(argument)]


def _expand_wildcards(argument: str) -> list[str]:
    """Return the paths that an argument matches, or the argument itself if it matches none.

    Only `*` and `?` are wild, as on Windows. typer's own expansion would take `[1]` for a set.
    """
    if "*" not in argument and "?" not in argument:
        return [argument]
    pattern = argument.replace("[", "[[]")
    return sorted(glob.glob(pattern, recursive=True)) or [argument]


def run(arguments: list[str] | None) -> None:
    """Run the command that the arguments name, or for `None` that of the program's own arguments.

    It always ends in `SystemExit`. An error is printed as one line, with status 2 for arguments
    that do not go together and status 1 for anything else.
    """
    if arguments is None:
        arguments = _own_arguments()
    try:
        _app_for(arguments)(arguments, prog_name="bayesinr")
    except UsageError as error:
        warn(f"error: {error}")
        sys.exit(2)
    except BayesinrError as error:
        warn(f"error: {error}")
        sys.exit(1)


@cache
def _note_compiling() -> None:
    """Say that kernels are being compiled. The cache makes this happen only once a run."""
    warn("Compiling for this machine. This takes a few seconds, and is done once.")


def _exit_at_once(statuses: list[int]) -> None:
    """End the process with the command's status, if it gave one, without freeing every object."""
    if statuses:
        with suppress(OSError, ValueError, AttributeError):  # Python's own exit then deals with it.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(statuses[0])


def main() -> None:
    """Be the program: make the process-wide settings that a library must not, and run."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Tidy up as for Ctrl-C.
    # Importing torch makes a million objects, which the collector would go over again and again.
    gc.set_threshold(200_000, 50, 100)
    # OpenBLAS's idle threads would otherwise spin for a tenth of a second, on cores that we need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # pydantic would otherwise read every installed package's metadata, in search of its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Once it has freed a large block, glibc keeps smaller ones for the next picture. It would
    # otherwise hand them back, and fault their pages in again. This block's pages are not touched.
    bytes(_KEPT_BLOCK_BYTES)
    if sys.stderr.isatty():
        before_compiling.append(_note_compiling)
    statuses: list[int] = []
    atexit.register(_exit_at_once, statuses)  # The first to be registered is the last to run.
    try:
        run(None)
    except SystemExit as ending:
        if isinstance(ending.code, int):
            statuses.append(ending.code)
        raise
    finally:
        gc.freeze()  # So that Python does not go over all those objects again as it exits.
