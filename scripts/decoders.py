"""Time the C decoder and the viewer on a folder of photos: python scripts/decoders.py FOLDER.

It needs make, a C compiler and Chromium. A *unit* is the time of one AVIF encode of such a photo,
as in scripts/speed.py.
"""

import shutil
import tempfile
import time
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import typer
from playwright.sync_api import Browser, sync_playwright
from speed import FAST, PROGRAM, QUALITY, Bench, run

from bayesinr.archive.scan import find_images

DECODER = Path(__file__).parent.parent / "decoder"
# This program runs a command and prints its peak memory in KiB. A child's peak starts from its
# parent's, so the parent has to be a small process.
PRINT_PEAK = """
import os, sys
child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
_, _, usage = os.wait4(child, 0)
print(usage.ru_maxrss)
"""
# This sets `window.watched` to a promise of two times in milliseconds: from the choice of a file to
# the frame that shows it, and the longest wait for a frame meanwhile.
WATCH = """() => { window.watched = new Promise(done => addEventListener("change", () => {
    const began = performance.now(), picture = document.getElementById("picture");
    let last = began, longest = 0;
    const frame = () => {
        const now = performance.now();
        [last, longest] = [now, Math.max(longest, now - last)];
        if (picture.complete && picture.naturalWidth) done([now - began, longest]);
        else requestAnimationFrame(frame);
    };
    requestAnimationFrame(frame);
}, true)); }"""


class ViewerTimes(NamedTuple):
    """The seconds that the viewer took over one file."""

    opening: float  # To load the page.
    showing: float  # From the choice of the file to its picture.
    longest_wait: float  # Between two frames, while the file was decoded.


def print_row(bench: Bench, name: str, seconds: float, note: str = "") -> None:
    """Print one row of the table, with its time in seconds and in a unit that is measured now."""
    print(f"| {name} | {seconds:.2f} | {seconds / bench.unit():.2f} | {note} |", flush=True)


def time_c_decoder(bench: Bench, files: list[Path]) -> None:
    """Print the C decoder's time a photo and its peak memory, on all threads and then on one."""
    program = DECODER / "build/bayesinr-decode"
    output = bench.work / "out.png"
    for name, options in (("C", ()), ("C, one thread", ("--threads", 1))):
        commands = [(program, file, output, "--force", *options) for file in files]
        peak = max(peak_megabytes(command) for command in commands)
        seconds = mean(median_seconds(command) for command in commands)
        print_row(bench, name, seconds, f"{peak:.0f} MB")


def peak_megabytes(command: tuple[object, ...]) -> float:
    """Run a command, and return its peak memory."""
    kibibytes = int(run(PROGRAM[0], "-Sc", PRINT_PEAK, *command).lines[-1])
    return kibibytes * 1024 / 1e6


def median_seconds(command: tuple[object, ...]) -> float:
    """Run a command three times, and return the median of its times."""
    return median(run(*command).seconds for _ in range(3))


def time_viewer(bench: Bench, files: list[Path]) -> None:
    """Print the time that Chromium takes to open the viewer, and to show a photo in it."""
    viewer = bench.work / "viewer.html"
    run(*PROGRAM, "viewer", "-o", viewer)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        visits = [show_in_viewer(browser, viewer, file) for file in files]
    longest_wait = max(visit.longest_wait for visit in visits)
    print_row(bench, "Opening the viewer", mean(visit.opening for visit in visits))
    note = f"frames at most {longest_wait:.2f} s apart"
    print_row(bench, "A photo in it", mean(visit.showing for visit in visits), note)


def show_in_viewer(browser: Browser, viewer: Path, file: Path) -> ViewerTimes:
    """Open the viewer in a new context of the browser, give it the file, and return the times."""
    with browser.new_context() as context:
        page = context.new_page()
        began = time.perf_counter()
        page.goto(viewer.as_uri())
        opening = time.perf_counter() - began
        page.evaluate(WATCH)
        page.locator("#files").set_input_files(file)
        showing_ms, longest_wait_ms = page.evaluate("watched")
    return ViewerTimes(opening, showing_ms / 1000, longest_wait_ms / 1000)


def main(folder: Path, photos: int = 6, prior: str = "photo") -> None:
    """Build the C decoder, compress the folder's first photos, and print the table of times."""
    run("make", "-sC", DECODER)
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(Path(temporary), find_images([folder])[:photos], prior, "cpu")
        bench.run_command("compress", bench.photo_folder, *FAST, *QUALITY)
        files = [bench.compressed(photo) for photo in bench.photos]
        print("| case | seconds a photo | units | |")
        print("|---|---|---|---|")
        time_c_decoder(bench, files)
        time_viewer(bench, files)


if __name__ == "__main__":
    typer.run(main)
