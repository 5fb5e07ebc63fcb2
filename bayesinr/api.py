"""The public functions. They never print: what an image loses is a `LossWarning`."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from PIL import Image

from bayesinr.batch import Packed, Source, Timed, decode_all, encode_all
from bayesinr.codecs import CODECS
from bayesinr.codecs.loading import as_prior
from bayesinr.decoder import decode
from bayesinr.devices import Machine, need_torch
from bayesinr.encoder import Encoded, encode
from bayesinr.errors import (
    BayesinrError,
    ConfigError,
    ImageError,
    LossWarning,
    PriorError,
    attempt,
    naming,
    or_raise,
)
from bayesinr.files import refuse_existing, write_atomically
from bayesinr.format.container import read_path
from bayesinr.images.picture import Picture
from bayesinr.images.reading import area_of, picture_of, picture_of_array, read_picture
from bayesinr.images.writing import image_of
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile
from bayesinr.settings import (
    DEFAULT_PRIOR,
    MAX_PIXELS,
    Effort,
    Progress,
    Target,
    no_progress,
    within,
)

if TYPE_CHECKING:
    from bayesinr.variational.siren import SirenPrior

PathLike = str | os.PathLike[str]
DeviceName = Literal["auto", "cpu", "cuda"]
EffortName = Literal["fast", "default", "max"]
AnyImage = Image.Image | np.ndarray | PathLike
AnyBytes = bytes | bytearray | memoryview


def load_prior(name: PathLike = DEFAULT_PRIOR) -> Prior:
    """A shipped prior, such as `"photo"` or `"bayes"`, or a file that `fit_prior` wrote."""
    return as_prior(os.fspath(name))


def _loaded(prior: Prior | PathLike) -> Prior:
    return prior if isinstance(prior, Prior) else load_prior(prior)


def siren_priors(prior: Prior | PathLike = "siren") -> "list[SirenPrior]":
    """A `siren` prior's means and deviations, one `SirenPrior` for each of its rates."""
    codec = CODECS[(loaded := _loaded(prior)).kind]
    if not codec.weights_alone:
        raise PriorError(
            f"{loaded.name}: a {loaded.kind} prior is more than a SIREN's; give a siren one"
        )
    return codec.exchange.modules_of(loaded)


def save_prior(
    priors: "SirenPrior | Iterable[SirenPrior]",
    output: PathLike,
    *,
    tile: int = 32,
    overlap: int = 0,
    force: bool = False,
) -> Prior:
    """Write a `SirenPrior`, or one for each of several rates, as a prior that `compress` takes.

    Each tile of `tile` pixels a side gets a network from its two coordinates to three outputs: the
    opponent colours of `docs/format.md`, over 256.
    """
    (codec,), path = (x for x in CODECS.values() if x.weights_alone), Path(output)
    refuse_existing(path, force)
    data = codec.exchange.file_of(
        [*priors] if isinstance(priors, Iterable) else [priors], tile, overlap
    )
    prior = as_prior(PriorFile(str(path), data))
    write_atomically(path, data)
    return prior


def _warn(loss: str) -> None:
    warnings.warn(loss, LossWarning, stacklevel=3)


def _effort(name: str) -> Effort:
    if name not in list(Effort):
        raise ConfigError(f"effort must be fast, default or max, not {name!r}")
    return Effort(name)


def _picture(image: AnyImage, max_pixels: int) -> Picture:
    if isinstance(image, np.ndarray):
        return picture_of_array(image, max_pixels)
    if isinstance(image, Image.Image):
        return picture_of(image, max_pixels)
    if not isinstance(image, str | os.PathLike):
        kind = type(image).__name__
        raise ImageError(f"give a Pillow image, a numpy array or a path, not a {kind}")
    with naming(image):
        return read_picture(Path(image), max_pixels)


def compress(
    image: AnyImage,
    *,
    quality: float | None = None,
    bytes: int | None = None,
    bpp: float | None = None,
    psnr: float | None = None,
    effort: EffortName = "default",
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
    level, picture, machine = _effort(effort), _picture(image, max_pixels), Machine(device)
    encoded = encode(picture, _loaded(prior), target, level, machine, progress or no_progress)
    for loss in encoded.losses:
        _warn(loss)
    return encoded.data


def compress_many(
    images: Iterable[AnyImage],
    *,
    quality: float | None = None,
    bytes: int | None = None,
    bpp: float | None = None,
    psnr: float | None = None,
    effort: EffortName = "default",
    prior: Prior | PathLike = DEFAULT_PRIOR,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
) -> Iterator[bytes | BayesinrError]:
    """`compress` on every core. Yields each image's file, or its error, in order.

    Only a few images are taken ahead of the last result. `progress` is called with the share that
    is done if `images` has a length, and otherwise with the number.
    """

    def source_of(image: AnyImage) -> Source:
        if isinstance(image, str | os.PathLike):
            return Source(lambda: _picture(image, max_pixels), area_of(Path(image)))
        # The caller may close or reuse it as soon as the next is asked for.
        picture = attempt(lambda: _picture(image, max_pixels))
        if isinstance(picture, Picture):
            picture = replace(picture, pixels=picture.pixels.copy())
        return Source(lambda: or_raise(picture), getattr(picture, "area", 0))

    def results(outcomes: Iterator[Timed[Encoded] | BayesinrError]) -> Iterator[Any]:
        for outcome in outcomes:
            for loss in outcome.result.losses if isinstance(outcome, Timed) else ():
                _warn(loss)
            yield outcome.result.data if isinstance(outcome, Timed) else outcome

    _refuse_one(images, "compress")
    target, level = Target(quality=quality, bytes=bytes, bpp=bpp, psnr=psnr), _effort(effort)
    watch = within(progress or no_progress, 0, 1 / max(length_hint(images), 1))
    sources = map(source_of, images)
    return results(encode_all(sources, _loaded(prior), target, level, Machine(device), watch))


def _refuse_one(items: object, function: str) -> None:
    """Each of these could be taken for many: its letters, its bytes or its rows."""
    is_image = isinstance(items, np.ndarray) and items.ndim < 4
    if is_image or isinstance(items, str | os.PathLike | Image.Image | AnyBytes):
        raise ConfigError(f"{function}_many takes several; put one in a list, or call {function}")


def decompress(
    data: AnyBytes,
    *,
    prior: Prior | PathLike | None = None,
    size: tuple[int, int] | None = None,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
) -> Image.Image:
    """The picture in a compressed file, in mode L, LA, RGB, RGBA or I;16.

    With no `prior`, it is found by its id among the shipped ones and in the user's data folder.
    `size` is (width, height): a `photo` file is resampled, and others are redrawn on that grid.
    """
    named, threads = None if prior is None else _loaded(prior), Machine(device).threads
    data = memoryview(data).tobytes()
    picture = decode(data, named, size=size, max_pixels=max_pixels, threads=threads)
    for loss in picture.losses:
        _warn(loss)
    return image_of(picture)


def decompress_many(
    files: Iterable[AnyBytes | PathLike],
    *,
    prior: Prior | PathLike | None = None,
    size: tuple[int, int] | None = None,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
) -> Iterator[Image.Image | BayesinrError]:
    """`decompress` on every core. Yields each file's picture, or its error, in order.

    For a path, the prior is also looked for beside it.
    """

    def packed(file: AnyBytes | PathLike) -> Packed[Picture]:
        if isinstance(file, str | os.PathLike):
            return Packed(lambda: read_path(Path(file)), Path(file).parent, lambda x: x)
        return Packed(memoryview(file).tobytes, None, lambda x: x)

    def results(outcomes: Iterator[Timed[Picture] | BayesinrError]) -> Iterator[Any]:
        for outcome in outcomes:
            for loss in outcome.result.losses if isinstance(outcome, Timed) else ():
                _warn(loss)
            yield image_of(outcome.result) if isinstance(outcome, Timed) else outcome

    _refuse_one(files, "decompress")
    named, machine = None if prior is None else _loaded(prior), Machine(device)
    return results(decode_all(map(packed, files), named, size, max_pixels, machine, no_progress))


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
    need_torch()
    from bayesinr.fitting.fit import fit, plan_fit

    sources = [images] if isinstance(images, str | os.PathLike) else images
    path, chosen = Path(output), Machine(device)
    plan = plan_fit(
        path,
        config=None if config is None else os.fspath(config),
        start=None if start is None else _loaded(start),
        minutes=minutes,
        resume=resume,
        force=force,
    )
    found = [
        Path(x) if isinstance(x, str | os.PathLike) else _picture(x, max_pixels) for x in sources
    ]
    watch = progress or no_progress
    return fit(found, path, plan, chosen, max_pixels=max_pixels, progress=watch, note=_warn).prior
