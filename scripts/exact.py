"""Sizes under an error bound, beside other codecs': python scripts/exact.py FOLDER."""

import io
from collections import Counter
from pathlib import Path

import imagecodecs
import numpy as np
import typer
from PIL import Image

import bayesinr
from bayesinr.archive.finding import find_images


def main(folder: Path) -> None:
    sizes, pixels = Counter[str](), 0
    for path in find_images([folder]):
        samples = np.asarray(Image.open(path).convert("RGB"))
        for bound in (0, 3):
            data = bayesinr.compress(samples, max_error=bound)
            assert np.abs(bayesinr.decompress_array(data).astype(int) - samples).max() <= bound
            sizes[f"bayesinr, N = {bound}"] += len(data)
            sizes[f"JPEG-LS, N = {bound}"] += len(imagecodecs.jpegls_encode(samples, level=bound))
        sizes["JPEG XL"] += len(imagecodecs.jpegxl_encode(samples, lossless=True, effort=7))
        Image.fromarray(samples).save(file := io.BytesIO(), "PNG", optimize=True)
        sizes["PNG"] += len(file.getvalue())
        pixels += samples[..., 0].size
    for name, size in sizes.items():
        print(f"| {name} | {8 * size / pixels:.3f} bpp |")


if __name__ == "__main__":
    typer.run(main)
