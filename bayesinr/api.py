"""The public functions. They never print: what an image loses is a `LossWarning`."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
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
from bayesinr.encoder import Encoded, Extras, encode
from bayesinr.errors import (
    BayesinrError,
    ConfigError,
    LossWarning,
    PriorError,
    attempt,
    or_raise,
)
from bayesinr.files import refuse_existing
from bayesinr.format.container import read_path
from bayesinr.images.focus import regions_of
from bayesinr.images.picture import Picture
from bayesinr.images.reading import any_picture, area_of
from bayesinr.images.writing import array_of, as_pillow_holds, image_of
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, write_prior
from bayesinr.settings import (
    DEFAULT_PRIOR,
    MAX_PIXELS,
    Effort,
    Progress,
    Size,
    Target,
    no_progress,
    within,
)

if TYPE_CHECKING:
    from bayesinr.variational.siren import SirenPrior

PathLike = str | os.PathLike[str]
DeviceName = Literal["auto", "cpu", "cuda"]
EffortName = Literal["fast", "default", "max"]
Layout = Literal["bands", "pages"]
AnyImage = Image.Image | np.ndarray | PathLike
TuneName = Literal["psnr", "eye"]
Focus = tuple[int, int, int, int] | AnyImage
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
    write_prior(path, data)
    return prior


def _warn(loss: str) -> None:
    warnings.warn(loss, LossWarning, stacklevel=3)


def _effort(name: str) -> Effort:
    if name not in list(Effort):
        raise ConfigError(f"effort must be fast, default or max, not {name!r}")
    return Effort(name)


def compress(
    image: AnyImage,
    *,
    quality: float | None = None,
    bytes: int | None = None,
    bpp: float | None = None,
    psnr: float | None = None,
    lossless: bool = False,
    max_error: int | None = None,
    tune: TuneName = "psnr",
    focus: Focus | Sequence[Focus] | None = None,
    layout: Layout | None = None,
    keep_metadata: bool = False,
    effort: EffortName = "default",
    prior: Prior | PathLike = DEFAULT_PRIOR,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
) -> bytes:
    """The compressed file. Give at most one target, from `quality` to `max_error`.

    `bytes` and `bpp` are ceilings on the whole file, and `psnr` is a floor. A `TargetError` says
    what can be reached. `max_error` bounds every sample's error in counts, and `lossless` is a
    bound of 0. An array is uint8 or uint16: (height, width) or (height, width, 1 to 4), or by its
    `layout` (height, width, bands) or (pages, ...).
    `tune="eye"` spends the bytes on looks and not on PSNR. `focus` is what matters most: a
    rectangle (x, y, width, height), a grey mask of the picture's size, or a list of those.
    `progress` is called with the share that is done, from 0 to 1.
    """
    target = Target.of(
        quality=quality,
        bytes=bytes,
        bpp=bpp,
        psnr=psnr,
        lossless=lossless,
        max_error=max_error,
        tune=tune,
        focus=regions_of(focus, max_pixels),
    )
    level, picture, machine = (
        _effort(effort),
        any_picture(image, max_pixels, layout),
        Machine(device),
    )
    encoded = encode(
        picture,
        _loaded(prior),
        target,
        level,
        machine,
        progress or no_progress,
        Extras(metadata=keep_metadata, exact=True),
    )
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
    lossless: bool = False,
    max_error: int | None = None,
    tune: TuneName = "psnr",
    focus: Focus | Sequence[Focus] | None = None,
    layout: Layout | None = None,
    keep_metadata: bool = False,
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
            return Source(lambda: any_picture(image, max_pixels, layout), area_of(Path(image)))
        # The caller may close or reuse it as soon as the next is asked for.
        picture = attempt(lambda: any_picture(image, max_pixels, layout))
        area = sum(x.area for x in picture.parts()) if isinstance(picture, Picture) else 0
        return Source(lambda: or_raise(picture), area)

    def results(outcomes: Iterator[Timed[Encoded] | BayesinrError]) -> Iterator[Any]:
        for outcome in outcomes:
            for loss in outcome.result.losses if isinstance(outcome, Timed) else ():
                _warn(loss)
            yield outcome.result.data if isinstance(outcome, Timed) else outcome

    _refuse_one(images, "compress", layout)
    target, level = (
        Target.of(
            quality=quality,
            bytes=bytes,
            bpp=bpp,
            psnr=psnr,
            lossless=lossless,
            max_error=max_error,
            tune=tune,
            focus=regions_of(focus, max_pixels),
        ),
        _effort(effort),
    )
    watch = within(progress or no_progress, 0, 1 / max(length_hint(images), 1))
    sources = map(source_of, images)
    return results(
        encode_all(
            sources,
            _loaded(prior),
            target,
            level,
            Machine(device),
            watch,
            keep_metadata=keep_metadata,
        )
    )


def _refuse_one(items: object, function: str, layout: Layout | None = None) -> None:
    """Each of these could be taken for many: its letters, its bytes or its rows."""
    is_image = isinstance(items, np.ndarray) and items.ndim < 4 + (layout == "pages")
    if is_image or isinstance(items, str | os.PathLike | Image.Image | AnyBytes):
        raise ConfigError(f"{function}_many takes several; put one in a list, or call {function}")


def decompress(
    data: AnyBytes,
    *,
    prior: Prior | PathLike | None = None,
    size: Size | None = None,
    partial: bool = False,
    texture: bool = True,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
) -> Image.Image:
    """The picture in a compressed file, in mode L, LA, RGB, RGBA or I;16.

    With no `prior`, it is found by its id among the shipped ones and in the user's data folder.
    `size` is a width, which keeps the shape, or (width, height): a `photo` file is resampled, and
    others are redrawn on that grid. `partial` draws what a cut `photo` file holds so far.
    `texture=False` gives the mean of a file tuned for the eye, which is what its PSNR is of.
    """
    return _as_image(_decoded(data, prior, size, partial, texture, device, max_pixels))


def decompress_array(
    data: AnyBytes,
    *,
    prior: Prior | PathLike | None = None,
    size: Size | None = None,
    partial: bool = False,
    texture: bool = True,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
) -> np.ndarray | list[np.ndarray]:
    """`decompress`, with all that Pillow cannot hold, in uint8 or uint16.

    It is (height, width), or with a last axis of colours, alpha and bands. Several pages add a
    first axis, or give a list if they differ in shape or depth.
    """
    picture = _decoded(data, prior, size, partial, texture, device, max_pixels)
    for loss in picture.losses:
        _warn(loss)
    return array_of(picture)


def _decoded(
    data: AnyBytes,
    prior: Prior | PathLike | None,
    size: Size | None,
    partial: bool,
    texture: bool,
    device: str,
    max_pixels: int,
) -> Picture:
    named, threads = None if prior is None else _loaded(prior), Machine(device).threads
    whole = memoryview(data).tobytes()
    return decode(
        whole,
        named,
        size=size,
        max_pixels=max_pixels,
        threads=threads,
        partial=partial,
        texture=texture,
    )


def _as_image(picture: Picture) -> Image.Image:
    held, losses = as_pillow_holds(picture)
    for loss in (*picture.losses, *losses):
        warnings.warn(loss, LossWarning, stacklevel=3)
    return image_of(held)


def decompress_many(
    files: Iterable[AnyBytes | PathLike],
    *,
    prior: Prior | PathLike | None = None,
    size: Size | None = None,
    partial: bool = False,
    texture: bool = True,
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
            yield _as_image(outcome.result) if isinstance(outcome, Timed) else outcome

    _refuse_one(files, "decompress")
    named, machine = None if prior is None else _loaded(prior), Machine(device)
    return results(
        decode_all(
            map(packed, files),
            named,
            size,
            max_pixels,
            machine,
            no_progress,
            partial=partial,
            texture=texture,
        )
    )


def fit_prior(
    images: AnyImage | Iterable[AnyImage],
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

    is_one = isinstance(images, str | os.PathLike | Image.Image)
    if isinstance(images, np.ndarray):  # With more than four channels it is a stack of greys.
        is_one = images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
    sources: Any = [images] if is_one else images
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
        Path(x) if isinstance(x, str | os.PathLike) else any_picture(x, max_pixels) for x in sources
    ]
    watch = progress or no_progress
    return fit(found, path, plan, chosen, max_pixels=max_pixels, progress=watch, note=_warn).prior
