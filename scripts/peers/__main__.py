"""Time each feature through each interface, beside its peer: python scripts/peers KODAK.

A *peer* is the program or library that a user would otherwise pick for the same job. Each row gives
our seconds on a tiny input and on a large one, and each as a multiple of the peer's in the same
run. Both sides may use every core. The inputs are made from the photos in the folder.

It needs the `dev` extra, make, a C compiler, Chromium, gzip, and the programs of libavif and
libjxl. On Debian: apt install chromium libavif-bin libjxl-tools
"""

import compileall
import tempfile
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import command_line
import library
import readers
import typer
from inputs import LARGE, TINY, Inputs, make_inputs
from timing import Case, Clock, Times, time_case

import bayesinr
from bayesinr.archive.scan import find_images


class Interface(StrEnum):
    """The ways in which users call the product."""

    COMMAND = "command"
    PYTHON = "python"
    PILLOW = "pillow"
    ZARR = "zarr"
    C = "c"
    VIEWER = "viewer"


CASES: dict[Interface, Callable[[Inputs], Iterator[Case]]] = {
    Interface.COMMAND: command_line.cases,
    Interface.PYTHON: library.python_cases,
    Interface.PILLOW: library.pillow_cases,
    Interface.ZARR: library.zarr_cases,
    Interface.C: readers.c_decoder_cases,
    Interface.VIEWER: readers.viewer_cases,
}


def time_interface(interface: Interface, inputs: Inputs, clock: Clock) -> dict[Case, Times]:
    """Time an interface's cases in order, since a case may read what an earlier one wrote."""
    return {case: time_case(case, clock) for case in CASES[interface](inputs)}


def cells_of(times: Times) -> str:
    """Return the table's two cells for one input: our seconds, and their ratio to the peer's."""
    ratio = times.ours / times.peer
    decimals = 1 if ratio < 10 else 0
    return f"{times.ours:.3g} | {ratio:.{decimals}f}"


def main(
    folder: Path,
    only: Annotated[list[Interface] | None, typer.Option(help="Some of the interfaces.")] = None,
    clock: Annotated[Clock, typer.Option(help="Processor time suits a busy machine.")] = Clock.WALL,
) -> None:
    """Print the table of times."""
    compileall.compile_dir(Path(bayesinr.__file__).parent, quiet=1)  # An install has bytecode too.
    photos = find_images([folder])
    with tempfile.TemporaryDirectory() as temporary:
        tiny_inputs = make_inputs(Path(temporary, "tiny"), photos, TINY)
        large_inputs = make_inputs(Path(temporary, "large"), photos, LARGE)
        print("| interface | job | peer | tiny, s | × the peer | large, s | × the peer |")
        print("|---|---|---|---|---|---|---|")
        for interface in only or Interface:
            tiny_times = time_interface(interface, tiny_inputs, clock)
            large_times = time_interface(interface, large_inputs, clock)
            for (case, tiny), large in zip(tiny_times.items(), large_times.values(), strict=True):
                names = f"{interface} | {case.job} | {case.peer_name}"
                print(f"| {names} | {cells_of(tiny)} | {cells_of(large)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
