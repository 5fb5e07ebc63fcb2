"""The public functions. They never print: what an image loses is a `LossWarning`."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from bayesinr.decoder import decode
from bayesinr.devices import choose_device
from bayesinr.encoder import encode
from bayesinr.errors import ConfigError, ImageError, LossWarning
from bayesinr.images.reading import picture_of, picture_of_array
from bayesinr.images.writing import image_of
from bayesinr.prior.file import Prior, open_prior
from bayesinr.prior.store import find_prior, read_prior
from bayesinr.settings import DEFAULT_PRIOR, MAX_PIXELS, Effort, Progress, Target, no_progress
from bayesinr.training.fit import fit, plan_fit

PathLike = str | os.PathLike[str]
DeviceName = Literal["auto", "cpu", "cuda"]


def load_prior(name: PathLike = DEFAULT_PRIOR) -> Prior:
    """A shipped prior, `"photo"` or `"siren"`, or a file that `fit_prior` wrote."""
    return open_prior(read_prior(os.fspath(name)))


def _loaded(prior: Prior | PathLike) -> Prior:
    return prior if isinstance(prior, Prior) else load_prior(prior)


def _warn(loss: str) -> None:
    warnings.warn(loss, LossWarning, stacklevel=3)


def compress(
    image: Image.Image | np.ndarray,
    *,
    quality: float | None = None,
    bytes: int | None = None,
    bpp: float | None = None,
    psnr: float | None = None,
    effort: Literal["fast", "default", "max"] = "default",
    prior: Prior | PathLike = DEFAULT_PRIOR,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
) -> bytes:
    """The compressed file. Give at most one of `quality`, `bytes`, `bpp` and `psnr`.

    `bytes` and `bpp` are ceilings on the whole file, and `psnr` is a floor. A `TargetError` says
    what can be reached. An array is uint8, (height, width) or (height, width, 1 to 4), or uint16
    grey. `progress` is called with the share that is done, from 0 to 1.
    """
    target = Target(quality=quality, bytes=bytes, bpp=bpp, psnr=psnr)
    if effort not in list(Effort):
        raise ConfigError(f"effort must be fast, default or max, not {effort!r}")
    if isinstance(image, np.ndarray):
        picture = picture_of_array(image, max_pixels)
    elif isinstance(image, Image.Image):
        picture = picture_of(image, max_pixels)
    else:
        raise ImageError(f"give a Pillow image or a numpy array, not a {type(image).__name__}")
    chosen, watch = choose_device(device), progress or no_progress
    encoded = encode(picture, _loaded(prior), target, Effort(effort), chosen, watch)
    for loss in encoded.losses:
        _warn(loss)
    return encoded.data


def decompress(
    data: bytes | bytearray | memoryview,
    *,
    prior: Prior | PathLike | None = None,
    size: tuple[int, int] | None = None,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
) -> Image.Image:
    """The picture in a compressed file, in mode L, LA, RGB, RGBA or I;16.

    With no `prior`, it is found by its id among the shipped ones and in the user's data folder.
    `size` is (width, height): a `siren` file is redrawn on that grid, and a `photo` file resampled.
    """
    data = memoryview(data).tobytes()
    loaded = open_prior(find_prior(data, None)) if prior is None else _loaded(prior)
    picture = decode(data, loaded, choose_device(device), size=size, max_pixels=max_pixels)
    for loss in picture.losses:
        _warn(loss)
    return image_of(picture)


def fit_prior(
    images: PathLike | Iterable[PathLike | Image.Image | np.ndarray],
    output: PathLike = "prior.safetensors",
    *,
    config: PathLike | None = None,
    start: Prior | PathLike | None = None,
    minutes: float | None = None,
    resume: bool = False,
    force: bool = False,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
) -> Prior:
    """Fit a prior to a folder, or to some folders, files, images or arrays, and write it.

    It fine-tunes `start`, which is the default prior unless a `config` asks for a fit from nothing.
    Keep the file: what is compressed with a prior cannot be opened without it.
    """
    sources = [images] if isinstance(images, str | os.PathLike) else images
    path, chosen = Path(output), choose_device(device)
    plan = plan_fit(
        path,
        config=None if config is None else os.fspath(config),
        start=None if start is None else _loaded(start),
        minutes=minutes,
        resume=resume,
        force=force,
    )
    found = [
        picture_of_array(x, max_pixels)
        if isinstance(x, np.ndarray)
        else picture_of(x, max_pixels)
        if isinstance(x, Image.Image)
        else Path(x)
        for x in sources
    ]
    watch = progress or no_progress
    return fit(found, path, plan, chosen, max_pixels=max_pixels, progress=watch, note=_warn).prior
