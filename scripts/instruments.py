"""Print the size of each instrument's file in a folder, beside gzip, JPEG-LS and its parts alone.

    python scripts/instruments.py ../shared/inputs/instruments
    python scripts/instruments.py --large 2 FOLDER

JPEG-LS codes only the integer samples, a slice at a time. The column "array + rest" is the samples
compressed as a plain array, plus all the other bytes deflated. Each file is restored and compared.

With `--large`, it instead writes a stack of so many gigabytes into the folder in each format, takes
it in and out at `--effort fast`, and prints the peak memory of each command. It needs the `lab`
extra, and three times that room in the folder.
"""

import argparse
import gzip
import hashlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np

import bayesinr
from bayesinr.bitstream.deflate import deflate
from bayesinr.bitstream.source import suffix_of
from bayesinr.io.gzip_files import MAGIC
from bayesinr.io.opening import split_of
from bayesinr.io.raster.gzipped import GzipLayout
from bayesinr.limits import MAX_PIXELS

SIDE = 1024  # Of a large stack's slices.
COLUMNS = ("file", "bytes", "gzip", "JPEG-LS", "array + rest", "bayesinr", "over array + rest")


def content_of(data: bytes) -> bytes:
    """Return what a gzip file inflates to, or any other file as it is."""
    return gzip.decompress(data) if data.startswith(MAGIC) else data


def jpeg_ls_bytes(volume: np.ndarray) -> int | None:
    """Return the bytes of a volume's slices in JPEG-LS, or `None` if that cannot hold them."""
    if volume.dtype.kind == "f" or volume.itemsize > 2:
        return None
    shifted = (volume.astype(np.int32) - volume.min()).astype(f"u{volume.itemsize}")
    return sum(len(imagecodecs.jpegls_encode(plane)) for plane in shifted)


def sizes_of(path: Path) -> list[int | None]:
    """Return a file's figures in the order of `COLUMNS`. One that does not apply is `None`."""
    data = path.read_bytes()
    compressed = bayesinr.compress(path)
    if content_of(bayesinr.decompress_file(compressed)) != content_of(data):
        sys.exit(f"{path} did not come back")
    gzip_bytes = len(data if data.startswith(MAGIC) else gzip.compress(data))
    layout, samples, form = split_of(data, MAX_PIXELS)
    if not form or len(samples) != 1:
        return [len(data), gzip_bytes, None, None, len(compressed), None]
    volume = samples[0].values[:, :]
    rasters = layout.content if isinstance(layout, GzipLayout) else layout
    as_array = bayesinr.compress(form.array_of(volume), axes=form.axes or None, lossless=True)
    apart = len(as_array) + len(deflate(rasters.remainder))
    excess = len(compressed) - apart
    return [len(data), gzip_bytes, jpeg_ls_bytes(volume), apart, len(compressed), excess]


def print_sizes(folder: Path) -> None:
    """Print a table with a row for each file of the folder that is no text."""
    print("|", " | ".join(COLUMNS), "|")
    print("|---" * len(COLUMNS) + "|")
    for path in sorted(folder.iterdir()):
        if path.suffix != ".md":
            cells = ["" if size is None else f"{size:,}" for size in sizes_of(path)]
            print(f"| `{path.name}` |", " | ".join(cells), "|", flush=True)


def slices_of(count: int) -> Iterator[np.ndarray]:
    """Yield so many slices of int16, each of a drifting wave with noise."""
    rng = np.random.default_rng(0)
    wave = 1000 + 500 * np.sin(np.add.outer(np.arange(SIDE) / 40, np.arange(SIDE) / 70))
    for number in range(count):
        noise = rng.integers(0, 16, (SIDE, SIDE), np.int16)
        yield np.roll(wave.astype("<i2"), number, axis=1) + noise


def write_dicom(path: Path, count: int) -> None:
    """Write a DICOM of so many frames. Its pixel data is its last element, and is appended."""
    import pydicom

    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = pydicom.uid.EnhancedCTImageStorage
    dataset.SOPInstanceUID = "2.25.1"
    dataset.update({"NumberOfFrames": count, "Rows": SIDE, "Columns": SIDE, "BitsAllocated": 16})
    dataset.PixelRepresentation = 1
    dataset.save_as(path, enforce_file_format=True)
    with path.open("ab") as file:
        file.write(b"\xe0\x7f\x10\0OW\0\0" + (2 * count * SIDE**2).to_bytes(4, "little"))
        file.writelines(samples.tobytes() for samples in slices_of(count))


def write_nifti(path: Path, count: int) -> None:
    """Write a NIfTI of so many slices, in gzip if its name says so."""
    import nibabel

    header = nibabel.Nifti1Header(endianness="<")
    header.set_data_dtype("<i2")
    header.set_data_shape((SIDE, SIDE, count))
    with nibabel.openers.Opener(str(path), "wb") as file:
        header.write_to(file)
        for samples in slices_of(count):
            file.write(samples.tobytes())


def write_fits(path: Path, count: int) -> None:
    """Write a FITS cube of so many slices."""
    from astropy.io import fits

    header = fits.PrimaryHDU(np.zeros((1, SIDE, SIDE), ">i2")).header
    header["NAXIS3"] = count
    with fits.StreamingHDU(str(path), header) as unit:
        for samples in slices_of(count):
            unit.write(samples)


def write_mrc(path: Path, count: int) -> None:
    """Write an MRC of so many slices."""
    import mrcfile

    with mrcfile.new_mmap(path, (count, SIDE, SIDE), mrc_mode=1) as file:
        for number, samples in enumerate(slices_of(count)):
            file.data[number] = samples


def write_hdf5(path: Path, count: int, **options: object) -> None:
    """Write an HDF5 with a dataset of so many slices, which has these options of h5py's."""
    import h5py

    with h5py.File(path, "w", rdcc_nbytes=2**26) as file:
        counts = file.create_dataset("counts", (count, SIDE, SIDE), "<i2", **options)
        for number, samples in enumerate(slices_of(count)):
            counts[number] = samples


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "large.dcm": write_dicom,
    "large.nii": write_nifti,
    "large.nii.gz": write_nifti,
    "large.fits": write_fits,
    "large.mrc": write_mrc,
    "large.h5": write_hdf5,
    "chunks.h5": partial(write_hdf5, chunks=(8, 200, 200)),
    "packed.h5": partial(write_hdf5, chunks=(1, SIDE, SIDE), compression="lzf"),
}
# A child starts with its parent's peak of memory, so a small process starts the command.
MEASURE = """
import os, subprocess, sys
child = subprocess.Popen([sys.executable, "-m", "bayesinr", *sys.argv[1:]], stdout=sys.stderr)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


def measured(*arguments: object) -> str:
    """Run a command of the program, and return its peak memory and its time in words."""
    start = time.perf_counter()
    command = [sys.executable, "-c", MEASURE, *map(str, arguments), "--quiet"]
    peak_bytes = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return f"{arguments[0]} {peak_bytes / 1e6:,.0f} MB, {time.perf_counter() - start:.0f} s"


def digest_of(path: Path) -> bytes:
    """Return the hash of a file's content."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def print_memory(folder: Path, gigabytes: float, names: list[str]) -> None:
    """Take a large file of each of these names in and out, and print what that took."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        source = folder / name
        compressed = folder / f"{name}.bin"
        restored = folder / f"restored{suffix_of(name)}"
        WRITERS[name](source, round(gigabytes * 1e9 / (2 * SIDE**2)))
        figures = [
            measured("compress", source, "-o", compressed, "--effort", "fast"),
            measured("decompress", compressed, "-o", restored),
        ]
        if digest_of(restored) != digest_of(source):
            sys.exit(f"{source} did not come back")
        restored.unlink()
        figures.append(measured("verify", compressed, "--against", source))
        sizes = f"{os.path.getsize(source):,} to {os.path.getsize(compressed):,} bytes"
        print(f"{name}: {sizes};", "; ".join(figures), flush=True)
        source.unlink()
        compressed.unlink()


def main() -> None:
    """Do what the command line asks."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--large", type=float, metavar="GIGABYTES")
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    if arguments.large:
        print_memory(arguments.folder, arguments.large, arguments.only)
    else:
        print_sizes(arguments.folder)


if __name__ == "__main__":
    main()
