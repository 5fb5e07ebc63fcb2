"""The inputs of the timings, made at two scales from a folder of photos."""

import itertools
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import tifffile
from PIL import Image

PATCH_SIDE = 512  # Each photo fills a square of this side in the mosaic.
SMALL_PICTURE_SIDE = 96
JPEG_QUALITY = 92
# The simulated sensor gives gain × photons + offset, with read noise.
GAIN = 2.0
OFFSET = 100.0
READ_NOISE = 3.0
PHOTONS_PER_LEVEL = 4


class Scale(NamedTuple):
    """How large each input is."""

    photo_size: tuple[int, int]  # Width and height.
    stack_shape: tuple[int, int, int]  # Slices, rows and columns.
    folder_count: int


TINY = Scale(photo_size=(64, 64), stack_shape=(2, 64, 64), folder_count=2)
LARGE = Scale(photo_size=(3072, 2048), stack_shape=(48, 512, 512), folder_count=300)


class Inputs(NamedTuple):
    """The files that the cases read."""

    work: Path  # The folder that holds them, where the cases write too.
    png: Path  # A mosaic of the photos.
    jpeg: Path  # The same mosaic.
    tiff: Path  # A stack of uint16 from a simulated sensor.
    nifti: Path  # The same stack.
    folder: Path  # Small PNGs.


def make_inputs(work: Path, photos: list[Path], scale: Scale) -> Inputs:
    """Write the inputs of one scale into a new folder, and return their paths."""
    inputs = Inputs(
        work=work,
        png=work / "photo.png",
        jpeg=work / "camera.jpg",
        tiff=work / "stack.tif",
        nifti=work / "scan.nii",
        folder=work / "folder",
    )
    inputs.folder.mkdir(parents=True)
    images = [Image.open(path).convert("RGB") for path in photos]
    mosaic = mosaic_of(images, scale.photo_size)
    mosaic.save(inputs.png, compress_level=1)
    mosaic.save(inputs.jpeg, quality=JPEG_QUALITY)
    stack = simulated_stack(images[0], scale.stack_shape)
    tifffile.imwrite(inputs.tiff, stack, photometric="minisblack")
    nibabel.save(nibabel.Nifti1Image(stack.T, np.eye(4)), inputs.nifti)
    for number, image in zip(range(scale.folder_count), itertools.cycle(images)):
        box = (number, number, number + SMALL_PICTURE_SIDE, number + SMALL_PICTURE_SIDE)
        image.crop(box).save(inputs.folder / f"{number}.png")
    return inputs


def mosaic_of(images: list[Image.Image], size: tuple[int, int]) -> Image.Image:
    """Return a picture of this size that is filled with squares of the images."""
    mosaic = Image.new("RGB", size)
    lefts = range(0, mosaic.width, PATCH_SIDE)
    tops = range(0, mosaic.height, PATCH_SIDE)
    for corner, image in zip(itertools.product(lefts, tops), itertools.cycle(images)):
        mosaic.paste(image, corner)
    return mosaic


def simulated_stack(image: Image.Image, shape: tuple[int, int, int]) -> np.ndarray:
    """Return what a noisy sensor records while an enlarged image drifts by a pixel a slice."""
    slices, rows, columns = shape
    enlarged = image.convert("F").resize((2 * image.width, 2 * image.height))
    light = PHOTONS_PER_LEVEL * np.asarray(enlarged).clip(min=0)
    scenes = np.stack([light[:rows, drift : drift + columns] for drift in range(slices)])
    generator = np.random.default_rng(0)
    counts = GAIN * generator.poisson(scenes) + generator.normal(OFFSET, READ_NOISE, shape)
    return counts.round().astype(np.uint16)
