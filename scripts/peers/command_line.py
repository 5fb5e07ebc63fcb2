"""The cases of the command line. Each side is a whole process, with its start-up."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from inputs import Inputs
from timing import Action, Case, process

FAST = ("--effort", "fast")
# These are the settings of the AVIF that the benchmarks compare sizes with.
AVIFENC = ("avifenc", "--speed", 6, "--yuv", 444, "--min", 35, "--max", 35, "--jobs", "all")
# Neither Lepton's wheel nor imagecodecs has a program, so their users write a script.
LEPTON = """
import pathlib, sys
import lepton_jpeg_python as lepton
function, source, output = sys.argv[1:]
data = getattr(lepton, function)(pathlib.Path(source).read_bytes())
pathlib.Path(output).write_bytes(data)
"""
COPY_TIFF = """
import sys
import tifffile
source, output, compression = sys.argv[1:]
stack = tifffile.imread(source)
tifffile.imwrite(output, stack, photometric="minisblack", compression=compression, maxworkers=None)
"""
EXTRACT_PAGE = """
import sys
import tifffile
tifffile.imwrite(sys.argv[2], tifffile.imread(sys.argv[1], key=1))
"""
RESIZE_TO_AVIF = """
import sys
from PIL import Image
image = Image.open(sys.argv[1])
image.thumbnail((int(sys.argv[3]), image.height))
image.save(sys.argv[2], speed=6, subsampling="4:4:4", quality=44)
"""
SMALL_WIDTH = 800


def cases(inputs: Inputs) -> Iterator[Case]:
    """Yield every case of the command line."""
    yield from photo_cases(inputs)
    yield from lossless_photo_cases(inputs)
    yield from stack_cases(inputs)
    yield from instrument_cases(inputs)
    yield from archive_cases(inputs)


def bayesinr(*arguments: object) -> Action:
    """Return the action of running our program."""
    return process(sys.executable, "-m", "bayesinr", *arguments)


def compress(source: Path, output: Path, *options: object) -> Action:
    """Return the action of running `compress` on the CPU."""
    return bayesinr("compress", source, "-o", output, "--force", "--device", "cpu", *options)


def decompress(source: Path, output: Path, *options: object) -> Action:
    """Return the action of running `decompress`."""
    return bayesinr("decompress", source, "-o", output, "--force", *options)


def script(text: str, *arguments: object) -> Action:
    """Return the action of running a Python script."""
    return process(sys.executable, "-c", text, *arguments)


def afresh(folder: Path, action: Action) -> Action:
    """Return the action of emptying a folder, and then running another action that fills it."""

    def run() -> None:
        """Remove the last run's output, which this run would otherwise skip or replace."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        action()

    return run


def photo_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of a lossy photo."""
    ours = inputs.work / "lossy.bin"
    avif = inputs.work / "lossy.avif"
    png = inputs.work / "decoded.png"
    avifenc = process(*AVIFENC, inputs.png, avif)
    avifdec = process("avifdec", "--jobs", "all", avif, png)
    resize = script(RESIZE_TO_AVIF, inputs.jpeg, avif, SMALL_WIDTH)
    shrink = compress(inputs.jpeg, ours, "--size", SMALL_WIDTH, *FAST)
    yield Case(f"A JPEG at `--size {SMALL_WIDTH}`, `fast`", shrink, "Pillow's AVIF", resize)
    yield Case("A photo, `fast`", compress(inputs.png, ours, *FAST), "`avifenc`", avifenc)
    yield Case("A photo", compress(inputs.png, ours), "`avifenc`", avifenc)
    yield Case("Back to PNG", decompress(ours, png), "`avifdec`", avifdec)
    yield Case("`info`", bayesinr("info", ours), "`avifdec -i`", process("avifdec", "-i", avif))


def lossless_photo_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of a PNG and of a JPEG that are kept without loss."""
    ours = inputs.work / "lossless.bin"
    jxl = inputs.work / "lossless.jxl"
    png = inputs.work / "decoded.png"
    cjxl = process("cjxl", inputs.png, jxl, "--distance", 0)
    quick = compress(inputs.png, ours, "--lossless", *FAST)
    yield Case("A lossless photo, `fast`", quick, "`cjxl`", cjxl)
    yield Case("A lossless photo", compress(inputs.png, ours, "--lossless"), "`cjxl`", cjxl)
    yield Case("Back to PNG", decompress(ours, png), "`djxl`", process("djxl", jxl, png))

    lepton = inputs.work / "camera.lep"
    jpeg = inputs.work / "restored.jpg"
    to_lepton = script(LEPTON, "compress_bytes", inputs.jpeg, lepton)
    from_lepton = script(LEPTON, "decompress_bytes", lepton, jpeg)
    yield Case("A lossless JPEG", compress(inputs.jpeg, ours, "--lossless"), "Lepton", to_lepton)
    yield Case("Back to JPEG", decompress(ours, jpeg), "Lepton", from_lepton)


def stack_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of a TIFF stack, beside tifffile with JPEG XL and with Deflate."""
    ours = inputs.work / "stack.bin"
    theirs = inputs.work / "compressed.tif"
    tiff = inputs.work / "restored.tif"
    restore = script(COPY_TIFF, theirs, tiff, "none")

    peer = "tifffile, Deflate"
    to_deflate = script(COPY_TIFF, inputs.tiff, theirs, "zlib")
    yield Case("A stack, `fast`", compress(inputs.tiff, ours, *FAST), peer, to_deflate)
    yield Case("Back to TIFF", decompress(ours, tiff), peer, restore)

    peer = "tifffile, JPEG XL"
    to_jxl = script(COPY_TIFF, inputs.tiff, theirs, "jpegxl")
    for bound in (("--max-error", 4), ("--max-noise", 0.5)):
        yield Case(f"A stack, `{bound[0]}`", compress(inputs.tiff, ours, *bound), peer, to_jxl)
    yield Case("A stack", compress(inputs.tiff, ours), peer, to_jxl)
    yield Case("Back to TIFF", decompress(ours, tiff), peer, restore)
    one_page = decompress(ours, tiff, "--page", 2)
    yield Case("One `--page`", one_page, peer, script(EXTRACT_PAGE, theirs, tiff))


def instrument_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of a NIfTI file, which labs keep in gzip."""
    ours = inputs.work / "scan.bin"
    gzip = process("gzip", "--keep", "--force", inputs.nifti)
    gunzip = process("gzip", "--decompress", "--stdout", f"{inputs.nifti}.gz")
    yield Case("A NIfTI file, `fast`", compress(inputs.nifti, ours, *FAST), "`gzip`", gzip)
    yield Case("Back to NIfTI", decompress(ours, inputs.work / "restored.nii"), "`gzip`", gunzip)


def archive_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of a folder of small PNGs, beside cjxl on each of them."""
    ours = inputs.work / "archive"
    theirs = inputs.work / "jxl"
    restored = inputs.work / "restored"
    pack = bayesinr("compress", inputs.folder, "-r", "-o", ours, "--lossless")
    unpack = bayesinr("decompress", ours, "-r", "-o", restored)
    verify = bayesinr("verify", ours, "-r", "--against", inputs.folder)
    encode_each = 'for f in "$0"/*; do cjxl "$f" "$1/${f##*/}.jxl" --distance 0; done'
    decode_each = 'for f in "$0"/*; do djxl "$f" "$1/${f##*/}.png"; done'
    cjxl = afresh(theirs, process("sh", "-ec", encode_each, inputs.folder, theirs))
    djxl = afresh(restored, process("sh", "-ec", decode_each, theirs, restored))
    yield Case("A lossless folder", afresh(ours, pack), "`cjxl` on each", cjxl)
    yield Case("Back to a folder", afresh(restored, unpack), "`djxl` on each", djxl)
    yield Case("`verify --against`", verify, "`djxl` on each", djxl)
