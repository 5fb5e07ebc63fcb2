"""Times the C decoder and the viewer on a folder of photos: python scripts/decoders.py FOLDER.

It needs make, a C compiler and Chromium. Units are those of scripts/speed.py.
"""

import shutil
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import typer
from playwright.sync_api import Browser, sync_playwright
from speed import FAST, PROGRAM, QUALITY, Bench, run

from bayesinr.archive.scan import find_images

DECODER = Path(__file__).parent.parent / "decoder"
# A child's peak memory starts from its parent's, so a small process starts it.
PEAK = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2][2])"
# From the choice of a file to the frame that shows it, and the longest wait for a frame meanwhile.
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


def in_viewer(browser: Browser, viewer: Path, file: Path) -> tuple[float, float, float]:
    """Seconds to open the page, to show the file, and of the longest wait, in a new context."""
    with browser.new_context() as context:
        page, began = context.new_page(), time.perf_counter()
        page.goto(viewer.as_uri())
        opening = time.perf_counter() - began
        page.evaluate(WATCH)
        page.locator("#files").set_input_files(file)
        showing, longest = page.evaluate("watched")
    return opening, showing / 1000, longest / 1000


def main(folder: Path, photos: int = 6, prior: str = "photo") -> None:
    run("make", "-sC", DECODER)
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        (source := Path(temporary, "in")).mkdir()
        paths = [Path(shutil.copy(x, source)) for x in find_images([folder])[:photos]]
        (bench := Bench(source.parent, paths, prior, "cpu")).ours(
            "compress", source, *FAST, *QUALITY
        )
        files, viewer = [*map(bench.packed, paths)], bench.work / "viewer.html"
        run(*PROGRAM, "viewer", "-o", viewer)
        print("| case | seconds a photo | units | |\n" + "|---" * 4 + "|")

        def report(name: str, seconds: float, note: str = "") -> None:
            print(f"| {name} | {seconds:.2f} | {seconds / bench.unit():.2f} | {note} |", flush=True)

        program, output = DECODER / "build/bayesinr-decode", bench.work / "out.png"
        for name, options in (("C", ()), ("C, one thread", ("--threads", 1))):
            commands = [(program, x, output, "--force", *options) for x in files]
            peak = max(int(run(PROGRAM[0], "-Sc", PEAK, *x).lines[-1]) for x in commands)
            seconds = mean(median(run(*x).seconds for _ in range(3)) for x in commands)
            report(name, seconds, f"{peak * 1024 / 1e6:.0f} MB")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        opening, showing, longest = zip(
            *(in_viewer(browser, viewer, x) for x in files), strict=True
        )
        report("Opening the viewer", mean(opening))
        report("A photo in it", mean(showing), f"frames at most {max(longest):.2f} s apart")


if __name__ == "__main__":
    typer.run(main)
