"""The public functions. They never print: what an image loses is a `LossWarning`."""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from functools import partial as bind
from numbers import Integral
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from PIL import Image

from bayesinr.bitstream.envelope import read_path
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.trainers import siren_file_of, siren_modules_of
from bayesinr.curves import check_log, write_log
from bayesinr.errors import (
    BayesinrError,
    ConfigError,
    FormatError,
    LossWarning,
    attempt,
    naming,
)
from bayesinr.image.picture import Picture
from bayesinr.io.focus import regions_of
from bayesinr.io.inputs import Array, any_picture, input_of
from bayesinr.io.writing import as_pillow_holds, image_of
from bayesinr.lazy import LazyArray
from bayesinr.limits import MAX_PIXELS
from bayesinr.losses import Loss
from bayesinr.pipeline.batch import Input, Packed, Timed, decode_all, encode_all, read_source
from bayesinr.pipeline.decode import draw, draw_array, restore
from bayesinr.pipeline.encode import encode
from bayesinr.pipeline.opened import Drawing, Opened, open_file, reference_to_code_against
from bayesinr.pipeline.references import Found, References
from bayesinr.pipeline.request import Encoded, Request
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, write_prior
from bayesinr.progress import Progress, no_progress, within
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.devices import Machine, need_torch
from bayesinr.runtime.files import refuse_existing
from bayesinr.runtime.isolation import Runner
from bayesinr.settings import DEFAULT_PRIOR, KEY_INTERVAL, Effort, Keep, Size, Target, region_of

if TYPE_CHECKING:
    from bayesinr.inr.model import SirenPrior

PathLike = str | os.PathLike[str]
DeviceName = str  # "auto", "cpu", "cuda", "cuda:N" or "mps".
EffortName = Literal["fast", "default", "max"]
Layout = Literal["bands", "pages"]
AnyImage = Image.Image | np.ndarray | PathLike
TuneName = Literal["psnr", "eye"]
Focus = tuple[int, int, int, int] | AnyImage
Region = tuple[int, int, int, int]
AnyBytes = bytes | bytearray | memoryview
Reference = AnyBytes | PathLike | Sequence[AnyBytes | PathLike]


def load_prior(name: PathLike = DEFAULT_PRIOR) -> Prior:
    """A shipped prior, such as `"photo"` or `"bayes"`, or a file that `fit_prior` wrote."""
    return as_prior(os.fspath(name))


def _loaded(prior: Prior | PathLike) -> Prior:
    return prior if isinstance(prior, Prior) else load_prior(prior)


def siren_priors(prior: Prior | PathLike = "siren") -> "list[SirenPrior]":
    """A `siren` prior's means and deviations, one `SirenPrior` for each of its rates."""
    return siren_modules_of(_loaded(prior))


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
    path = Path(output)
    refuse_existing(path, force)
    data = siren_file_of([*priors] if isinstance(priors, Iterable) else [priors], tile, overlap)
    prior = as_prior(PriorFile(str(path), data))
    write_prior(path, data)
    return prior


def _warn(losses: Iterable[Loss], stacklevel: int = 3) -> None:
    for loss in losses:
        warnings.warn(loss.text, LossWarning, stacklevel=stacklevel)


def _named(prior: Prior | PathLike | None) -> Prior | None:
    return None if prior is None else _loaded(prior)


def _tell(encoded: Encoded) -> bytes:
    _warn(encoded.losses, stacklevel=4)
    for note in encoded.notes:
        warnings.warn(note, RuntimeWarning, stacklevel=3)
    return bytes(encoded.data)


def _drawing(
    size: Size | None,
    partial: bool,
    texture: bool,
    region: Region | None,
    page: int | None,
    max_pixels: int,
    reference: Reference | None,
) -> Drawing:
    if page is not None and not (isinstance(page, Integral) and page >= 1):
        raise ConfigError(f"page must be a whole number from 1, not {page!r}")
    found = _references(reference)
    return Drawing(size, partial, texture, region_of(region), page, max_pixels, references=found)


def _path_or_bytes(file: AnyBytes | PathLike) -> Path | bytes:
    return Path(file) if isinstance(file, str | os.PathLike) else memoryview(file).tobytes()


def _references(given: Reference | None) -> References:
    every = [given] if isinstance(given, str | os.PathLike | AnyBytes) else given
    if not isinstance(every, Sequence | None) or not all(
        isinstance(x, str | os.PathLike | AnyBytes) for x in every or ()
    ):
        raise ConfigError("reference must be a compressed file's bytes or path, or a list of those")
    return References(map(_path_or_bytes, every or ()))


def _to_code_against(
    references: References, prior: Prior | None, max_pixels: int, found: Found | None = None
) -> Opened | None:
    """`found`, or else the last that was named."""
    if not (found := found or references.last()):
        return None
    opened = reference_to_code_against(found, references, prior, max_pixels)
    opened.chain()  # A missing link is found out before the work.
    return opened


def compress(
    image: AnyImage,
    *,
    quality: float | None = None,
    bytes: int | None = None,
    bpp: float | None = None,
    psnr: float | None = None,
    kl_bits: float | None = None,
    lossless: bool = False,
    max_error: float | None = None,
    tune: TuneName = "psnr",
    focus: Focus | Sequence[Focus] | None = None,
    axes: str | None = None,
    layout: Layout | None = None,
    keep_metadata: bool = False,
    strip_metadata: bool = False,
    effort: EffortName = "default",
    prior: Prior | PathLike | None = None,
    reference: Reference | None = None,
    key_interval: int = KEY_INTERVAL,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
    log: PathLike | None = None,
) -> bytes:
    """The compressed file. Give at most one target, from `quality` to `max_error`.

    With none, a measurement is lossless and a photo gets quality 60. `bytes` and `bpp` are ceilings
    on the whole file, and `psnr` is a floor. A `TargetError` says what can be reached. `kl_bits`
    is the KL of a `bayes` or a `siren` prior's posteriors, and about the file's size. `max_error`
    bounds every sample's error, and `lossless` is a bound of 0. Under a bound, the file at a path
    is kept with all its tags, and `decompress_file` gives it back.
    An array of uint8 or uint16 that is (height, width) or (height, width, 1 to 4) is a picture, as
    it is by its `layout`: (height, width, bands) or (pages, ...). Any other array of integers or
    floats is a measurement, and comes back with its shape and type, and with any `axes`, such as
    "TZCYX". `prior` is `photo` for a lossy file and `exact` for any other, unless it is given.
    A lossy file leaves out private metadata, unless `keep_metadata`. `strip_metadata` keeps none.
    `tune="eye"` spends the bytes on looks and not on PSNR. `focus` is what matters most: a
    rectangle (x, y, width, height), a grey mask of the picture's size, or a list of those.
    `reference` is an earlier lossy file of the same scene, to code against. If it has a reference
    itself, give its path, or a list of the files since the last key picture that ends with it.
    Every `key_interval` pictures or pages, one is coded alone.
    `progress` is called with the share that is done, from 0 to 1. `log` names a new file for
    the fit's loss, KL, beta and PSNR by step: CSV, or curves if it ends in .png.
    """
    if log:
        check_log(Path(log), False)
    target = Target.of(
        quality=quality,
        bytes=bytes,
        bpp=bpp,
        psnr=psnr,
        kl_bits=kl_bits,
        lossless=lossless,
        max_error=max_error,
        tune=tune,
        focus=regions_of(focus, max_pixels),
    )
    keep = Keep.of(keep_metadata=keep_metadata, strip_metadata=strip_metadata)
    named, machine = _named(prior), Machine(device)
    request = Request.of(
        named,
        target,
        Effort.of(effort),
        keep,
        is_logged=bool(log),
        key_interval=key_interval,
        reference=_to_code_against(_references(reference), named, max_pixels),
    )
    given = input_of(image, max_pixels, layout, axes)
    with naming(given) if isinstance(given, Path) else nullcontext():
        source = read_source(given, request, max_pixels)
    encoded = encode(source, request, machine, progress or no_progress)
    if log:
        write_log(Path(log), [("", point) for point in encoded.log], False)
    return _tell(encoded)


def compress_many(
    images: Iterable[AnyImage],
    *,
    quality: float | None = None,
    bytes: int | None = None,
    bpp: float | None = None,
    psnr: float | None = None,
    kl_bits: float | None = None,
    lossless: bool = False,
    max_error: float | None = None,
    tune: TuneName = "psnr",
    focus: Focus | Sequence[Focus] | None = None,
    axes: str | None = None,
    layout: Layout | None = None,
    keep_metadata: bool = False,
    strip_metadata: bool = False,
    effort: EffortName = "default",
    prior: Prior | PathLike | None = None,
    reference: Reference | None = None,
    sequence: bool = False,
    key_interval: int = KEY_INTERVAL,
    device: DeviceName = "auto",
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
) -> Iterator[bytes | BayesinrError]:
    """`compress` on every core. Yields each image's file, or its error, in order.

    Only a few images are taken ahead of the last result. `progress` is called with the share that
    is done if `images` has a length, and otherwise with the number. With `sequence`, each is coded
    against the one before, and none is taken ahead.
    """

    def results(outcomes: Iterator[Timed[Encoded] | BayesinrError]) -> Iterator[Any]:
        for outcome in outcomes:
            path = paths.popleft()
            if isinstance(outcome, Timed):
                last[:] = [Found(outcome.result.data)] * sequence
                yield _tell(outcome.result)
            else:
                yield type(outcome)(f"{path}: {outcome}") if path else outcome

    def before(_: int) -> Opened | None:
        if not last:
            return request.reference
        return _to_code_against(references, named, max_pixels, last[0])

    def taken(image: AnyImage) -> Input:
        """At once, since the caller may close or reuse it as soon as the next is asked for."""
        given = attempt(lambda: input_of(image, max_pixels, layout, axes))
        paths.append(given if isinstance(given, Path) else None)
        return given._replace(values=given.values.copy()) if isinstance(given, Array) else given

    _refuse_one(images, "compress", len(axes) if axes else 3 + (layout == "pages"))
    target = Target.of(
        quality=quality,
        bytes=bytes,
        bpp=bpp,
        psnr=psnr,
        kl_bits=kl_bits,
        lossless=lossless,
        max_error=max_error,
        tune=tune,
        focus=regions_of(focus, max_pixels),
    )
    keep = Keep.of(keep_metadata=keep_metadata, strip_metadata=strip_metadata)
    named, references = _named(prior), _references(reference)
    request = Request.of(
        named,
        target,
        Effort.of(effort),
        keep,
        key_interval=key_interval,
        is_sequence=sequence,
        reference=_to_code_against(references, named, max_pixels),
    )
    paths, last, machine = deque[Path | None](), list[Found](), Machine(device)
    watch = within(progress or no_progress, 0, 1 / max(length_hint(images), 1))
    return results(
        encode_all(map(taken, images), request, max_pixels, machine, watch, before=before)
    )


def _refuse_one(items: object, function: str, most_axes: int = 3) -> None:
    """Each of these could be taken for many: its letters, its bytes or its rows."""
    is_image = isinstance(items, np.ndarray) and items.ndim <= most_axes
    if is_image or isinstance(items, str | os.PathLike | Image.Image | AnyBytes):
        raise ConfigError(f"{function}_many takes several; put one in a list, or call {function}")


def decompress(
    data: AnyBytes | PathLike,
    *,
    prior: Prior | PathLike | None = None,
    reference: Reference | None = None,
    size: Size | None = None,
    region: Region | None = None,
    page: int | None = None,
    partial: bool = False,
    texture: bool = False,
    max_pixels: int = MAX_PIXELS,
) -> Image.Image:
    """The picture in a compressed file, in mode L, LA, RGB, RGBA or I;16.

    `data` is its bytes or its path. With no `prior`, that is found by its id among the shipped
    ones, in the user's data folder, and beside a path.
    `size` is a width, which keeps the shape, or (width, height): a `photo` file is resampled, and
    others are redrawn on that grid. `partial` draws what a cut `photo` file holds so far.
    Of a file of tiles, it gives those that are intact. `region` is (x, y, width, height), and
    `page` counts from 1.
    `texture` adds noise in place of lost detail, to a file that was tuned for the eye.
    `reference` has the files that it was coded against: their bytes, their paths or their folder.
    """
    how = _drawing(size, partial, texture, region, page, max_pixels, reference)
    return _as_image(draw(_opened(data, prior, how)))


def decompress_array(
    data: AnyBytes | PathLike,
    *,
    prior: Prior | PathLike | None = None,
    reference: Reference | None = None,
    size: Size | None = None,
    region: Region | None = None,
    page: int | None = None,
    partial: bool = False,
    texture: bool = False,
    max_pixels: int = MAX_PIXELS,
) -> np.ndarray | list[np.ndarray]:
    """`decompress`, with all that Pillow cannot hold.

    An array, and a TIFF that gives its own shape, come back in their shape and type. Any other
    picture is (height, width), or has a last axis of colours, alpha and bands. Several pages add a
    first axis, or give a list if they differ in shape or depth.
    """
    how = _drawing(size, partial, texture, region, page, max_pixels, reference)
    array, losses = draw_array(_opened(data, prior, how))
    _warn(losses)
    return array


def decompress_file(
    data: AnyBytes | PathLike,
    *,
    format: str | None = None,
    prior: Prior | PathLike | None = None,
    reference: Reference | None = None,
    size: Size | None = None,
    region: Region | None = None,
    page: int | None = None,
    partial: bool = False,
    texture: bool = False,
    max_pixels: int = MAX_PIXELS,
) -> bytes:
    """The bytes of an image file, as the command line writes it.

    That is the source file, if it was kept. Otherwise it is a PNG, or a TIFF if only that holds all
    of the picture. `format` is an extension, such as `"tif"`, to convert to.
    """
    how, suffix = (
        _drawing(size, partial, texture, region, page, max_pixels, reference),
        format and f".{format.lstrip('.')}",
    )
    restored = restore(_opened(data, prior, how), suffix)
    _warn(restored.losses)
    return bytes(restored.data)


def _opened(data: AnyBytes | PathLike, prior: Prior | PathLike | None, how: Drawing) -> Opened:
    if isinstance(given := _path_or_bytes(data), bytes):
        return open_file(given, _named(prior), None, how)
    with naming(given):
        return open_file(read_path(given), _named(prior), given.parent, how)


def open(
    file: PathLike | AnyBytes,
    *,
    prior: Prior | PathLike | None = None,
    reference: Reference | None = None,
    partial: bool = False,
    max_pixels: int = MAX_PIXELS,
) -> LazyArray:
    """A compressed file as an array with `shape`, `dtype` and `axes`, to index or to give to dask.

    Of a file of tiles, only those that are indexed are decoded. A TIFF gives its
    stored values, in the shape that tifffile gives. With `partial`, a damaged tile reads as zeros.
    """
    how = Drawing(partial=partial, max_pixels=max_pixels, references=_references(reference))
    if isinstance(given := _path_or_bytes(file), bytes):
        return LazyArray(given, None, _named(prior), how)
    with naming(given):
        data = read_path(given, is_lazy=True)
    return LazyArray(data, given.absolute(), _named(prior), how)


def _as_image(picture: Picture) -> Image.Image:
    held, losses = as_pillow_holds(picture)
    _warn((*picture.losses, *losses), stacklevel=4)
    return image_of(held)


def decompress_many(
    files: Iterable[AnyBytes | PathLike],
    *,
    prior: Prior | PathLike | None = None,
    reference: Reference | None = None,
    size: Size | None = None,
    region: Region | None = None,
    page: int | None = None,
    partial: bool = False,
    texture: bool = False,
    max_pixels: int = MAX_PIXELS,
) -> Iterator[Image.Image | BayesinrError]:
    """`decompress` on every core. Yields each file's picture, or its error, in order.

    For a path, the prior and any reference are also looked for beside it, and in the folders
    above. A reference may also be one of the files before it.
    """

    def drawn(beside: Path | None, data: Blob, threads: int, run: Runner, _: Progress) -> Picture:
        return draw(open_file(data, named, beside, how), threads, run)

    def packed(file: AnyBytes | PathLike) -> Packed[Picture]:
        if isinstance(given := _path_or_bytes(file), Path):
            return Packed(bind(read_path, given), bind(drawn, given.parent))
        with suppress(FormatError):
            if how.references:
                how.references.add(Found(given))
        return Packed(lambda: given, bind(drawn, None))

    def results(outcomes: Iterator[Timed[Picture] | BayesinrError]) -> Iterator[Any]:
        for outcome in outcomes:
            yield _as_image(outcome.result) if isinstance(outcome, Timed) else outcome

    _refuse_one(files, "decompress")
    named = _named(prior)
    how = _drawing(size, partial, texture, region, page, max_pixels, reference)
    return results(decode_all(map(packed, files), size, no_progress))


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
    log: PathLike | None = None,
) -> Prior:
    """Fit a prior to a folder, or to some folders, files, images or arrays, and write it.

    It fine-tunes `start`, unless a `config` asks for a fit from nothing. With neither, that is
    `exact` for measurements and `photo` for photos.
    Keep the file: what is compressed with a prior cannot be opened without it. `log` is as in
    `compress`, and its last row has the bits and the PSNR of crops that were held aside.
    """
    need_torch()
    from bayesinr.prior_fitting.fit import fit
    from bayesinr.prior_fitting.plan import plan_fit, sources_in, usual_start

    is_one = isinstance(images, str | os.PathLike | Image.Image)
    if isinstance(images, np.ndarray):  # With more than four channels it is a stack of greys.
        is_one = images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
    sources: Any = [images] if is_one else images
    path, chosen = Path(output), Machine(device)
    if log:
        check_log(Path(log), force, path)
    watch = progress or no_progress
    note = bind(warnings.warn, category=LossWarning, stacklevel=2)
    given = (
        Path(x) if isinstance(x, str | os.PathLike) else any_picture(x, max_pixels) for x in sources
    )
    found = cache(lambda: sources_in([*given], note))
    plan = plan_fit(
        path,
        lambda: usual_start(found(), max_pixels),
        config=None if config is None else os.fspath(config),
        start=None if start is None else _loaded(start),
        minutes=minutes,
        resume=resume,
        force=force,
    )
    fitted = fit(
        found(),
        path,
        plan,
        chosen,
        max_pixels=max_pixels,
        progress=watch,
        note=note,
        is_logged=bool(log),
    )
    if log and os.environ.get("RANK", "0") == "0":
        write_log(Path(log), [("", point) for point in fitted.log], force)
    return fitted.prior
