"""The public functions: compressing, decompressing, and fitting and loading priors.

They only turn their arguments into a call of `encode/`, `decode/` or `prior_fitting/`. They never
print. What an image loses is a `LossWarning`, and any other note is a `RuntimeWarning`. A
*reference* is an earlier compressed file that a picture was coded against.
"""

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
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from PIL import Image

from bayesinr.bitstream.envelope import read_path
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.trainers import siren_file_of, siren_modules_of
from bayesinr.curves import check_log, write_log
from bayesinr.decode.batch import DecodeTask, decode_all
from bayesinr.decode.file import CompressedFile, open_file, reference_to_code_against
from bayesinr.decode.image_file import restore
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_array, decode_picture
from bayesinr.decode.references import ReferenceFile, References
from bayesinr.decode.source import source_thumbnail
from bayesinr.encode.batch import encode_all
from bayesinr.encode.options import make_request
from bayesinr.encode.pipeline import encode
from bayesinr.encode.request import Request
from bayesinr.encode.result import Encoded
from bayesinr.encode.source import Input, read_source
from bayesinr.errors import (
    BayesinrError,
    ConfigError,
    FormatError,
    LossWarning,
    attempt,
    explaining_shortage,
    naming,
)
from bayesinr.image.picture import Picture
from bayesinr.io.inputs import Array, any_picture, input_of
from bayesinr.io.writing import as_pillow_holds, image_of
from bayesinr.lazy import LazyArray
from bayesinr.limits import MAX_PIXELS
from bayesinr.losses import Loss
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, write_prior
from bayesinr.progress import Progress, no_progress, within
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.devices import Machine, need_torch
from bayesinr.runtime.files import refuse_existing
from bayesinr.runtime.isolation import Runner
from bayesinr.runtime.workers import Timed
from bayesinr.settings import DEFAULT_PRIOR, KEY_INTERVAL, Size, region_of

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
    """Return a shipped prior, such as `"photo"` or `"bayes"`, or one that `fit_prior` wrote."""
    return as_prior(os.fspath(name))


def siren_priors(prior: Prior | PathLike = "siren") -> "list[SirenPrior]":
    """Return a `siren` prior's means and deviations, as one `SirenPrior` for each of its rates."""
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
    modules = list(priors) if isinstance(priors, Iterable) else [priors]
    data = siren_file_of(modules, tile, overlap)
    prior = as_prior(PriorFile(str(path), data))
    write_prior(path, data)
    return prior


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
    max_noise: float | None = None,
    noise: Sequence[float] | None = None,
    size: Size | None = None,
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
    """Return an image's compressed file.

    Give at most one target, from `quality` to `max_noise`. With none, a measurement is lossless and
    a photo gets quality 60. `bytes` and `bpp` are ceilings on the whole file, and `psnr` is a
    floor. A `TargetError` says what can be reached. `kl_bits` is the KL of a `bayes` or a `siren`
    prior's posteriors, and about the file's size. `max_error` bounds every sample's error, and
    `lossless` is a bound of 0. Under a bound, the file at a path is kept with all its tags, and
    `decompress_file` gives it back.

    `max_noise` is a bound in deviations of the sensor's noise at each sample's own brightness. The
    noise is estimated for each channel, unless `noise` gives it as (gain, offset, read). Its
    variance is then `gain * (value - offset) + read**2`.

    An array of uint8 or uint16 that is (height, width) or (height, width, 1 to 4) is a picture. So
    is one with a `layout`: (height, width, bands) or (pages, ...). Any other array of integers or
    floats is a measurement, and comes back with its shape and type, and with any `axes`, such as
    "TZCYX".

    Unless it is given, `prior` is `bayes` under `kl_bits`, `photo` for any other lossy file, and
    `exact` for the rest. The current folder is not searched for one. A lossy file leaves out
    private metadata, unless `keep_metadata`. `strip_metadata` keeps none.

    `size` is a width, which keeps the shape, or (width, height). A larger picture is first resized
    to it. That is a loss, so it cannot go with a bound. A `focus` is in the original's pixels.

    `tune="eye"` spends the bytes on looks and not on PSNR. `focus` is what matters most: a
    rectangle (x, y, width, height), a grey mask of the picture's size, or a list of those.

    `reference` is an earlier lossy file of the same scene, to code against. If it has a reference
    itself, give its path, or a list of the files since the last key picture that ends with it.
    Every `key_interval` pictures or pages, one is coded alone.

    `progress` is called with the share that is done, from 0 to 1. `log` names a new file for the
    fit's loss, KL, beta and PSNR by step: CSV, or curves if it ends in .png.
    """
    if log:
        check_log(Path(log), False)
    request = make_request(
        quality=quality,
        bytes=bytes,
        bpp=bpp,
        psnr=psnr,
        kl_bits=kl_bits,
        lossless=lossless,
        max_error=max_error,
        max_noise=max_noise,
        noise=noise,
        size=size,
        tune=tune,
        focus=focus,
        keep_metadata=keep_metadata,
        strip_metadata=strip_metadata,
        effort=effort,
        prior=prior,
        key_interval=key_interval,
        max_pixels=max_pixels,
        is_logged=bool(log),
    )
    machine = Machine(device)
    request = _with_named_reference(request, _references(reference))
    image_input = input_of(image, max_pixels, layout, axes)
    with naming(image_input) if isinstance(image_input, Path) else nullcontext():
        source = read_source(image_input, request)
    encoded = encode(source, request, machine, progress or no_progress)
    if log:
        write_log(Path(log), [("", point) for point in encoded.log], False)
    return _bytes_with_warnings(encoded)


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
    max_noise: float | None = None,
    noise: Sequence[float] | None = None,
    size: Size | None = None,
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
    """Compress images on every core, and yield each one's file or error, in order.

    The options are those of `compress`. Only a few images are taken ahead of the last result. With
    `sequence`, each is coded against the one before, and none is taken ahead. `progress` is called
    with the share that is done if `images` has a length, and otherwise with the number.
    """
    axes_of_one_image = 4 if layout == "pages" else 3
    _refuse_one(images, "compress", len(axes) if axes else axes_of_one_image)
    request = make_request(
        quality=quality,
        bytes=bytes,
        bpp=bpp,
        psnr=psnr,
        kl_bits=kl_bits,
        lossless=lossless,
        max_error=max_error,
        max_noise=max_noise,
        noise=noise,
        size=size,
        tune=tune,
        focus=focus,
        keep_metadata=keep_metadata,
        strip_metadata=strip_metadata,
        effort=effort,
        prior=prior,
        sequence=sequence,
        key_interval=key_interval,
        max_pixels=max_pixels,
    )
    references = _references(reference)
    request = _with_named_reference(request, references)
    machine = Machine(device)
    progress = within(progress or no_progress, 0, 1 / max(length_hint(images), 1))
    pending_paths = deque[Path | None]()  # Of the images that were taken and have no result yet.
    last_file: ReferenceFile | None = None

    def take(image: AnyImage) -> Input | BayesinrError:
        """Return a copy of an image, since the caller may close or reuse it for the next."""
        image_input = attempt(bind(input_of, image, max_pixels, layout, axes))
        pending_paths.append(image_input if isinstance(image_input, Path) else None)
        if isinstance(image_input, Array):
            return image_input._replace(values=image_input.values.copy())
        return image_input

    def next_reference(number: int) -> CompressedFile | None:
        """Return the reference of a sequence's next frame, which is the last file so far."""
        return _open_reference(last_file, references, request) if last_file else request.reference

    def results(inputs: Iterable[Input | BayesinrError]) -> Iterator[Any]:
        """Yield each file's bytes, or its error with the name of any path."""
        nonlocal last_file
        for result in encode_all(inputs, request, machine, progress, reference_for=next_reference):
            path = pending_paths.popleft()
            if isinstance(result, BayesinrError):
                yield type(result)(f"{path}: {result}") if path else result
                continue
            if sequence:
                last_file = ReferenceFile(result.result.data)
            yield _bytes_with_warnings(result.result)

    return results(map(take, images))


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
    """Return the picture in a compressed file, in mode L, LA, RGB, RGBA or I;16.

    `data` is its bytes or its path. With no `prior`, that is found by its id among the shipped
    ones, in the user's data folder, and beside a path. `reference` has the files that it was coded
    against: their bytes, their paths or their folder.

    `size` is a width, which keeps the shape, or (width, height). A `photo` file is resampled to it,
    and others are evaluated on that grid. `region` is (x, y, width, height), and `page` counts
    from 1.

    `partial` decodes what a cut `photo` file holds so far, or those tiles of a file that are
    intact. `texture` adds noise in place of lost detail, to a file that was tuned for the eye.
    """
    options = _decode_options(
        size=size,
        partial=partial,
        texture=texture,
        region=region,
        page=page,
        max_pixels=max_pixels,
        reference=reference,
    )
    return _image_with_warnings(decode_picture(_open_file(data, prior, options)))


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
    """Return a compressed file's samples, even those that a Pillow image cannot hold.

    The options are those of `decompress`. An array, and a TIFF that gives its own shape, come back
    in their shape and type. Any other picture is (height, width), or has a last axis of colours,
    alpha and bands. Several pages add a first axis, or give a list if their shapes or depths vary.
    """
    options = _decode_options(
        size=size,
        partial=partial,
        texture=texture,
        region=region,
        page=page,
        max_pixels=max_pixels,
        reference=reference,
    )
    array, losses = decode_array(_open_file(data, prior, options))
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
    """Return the bytes of an image file, as the command line writes it.

    That is the source file, if it was kept. Otherwise it is a PNG, or a TIFF if only that holds all
    of the picture. `format` is an extension, such as `"tif"`, to convert to. The other options are
    those of `decompress`.
    """
    options = _decode_options(
        size=size,
        partial=partial,
        texture=texture,
        region=region,
        page=page,
        max_pixels=max_pixels,
        reference=reference,
    )
    suffix = f".{format.lstrip('.')}" if format else format
    restored = restore(_open_file(data, prior, options), suffix)
    _warn(restored.losses)
    return bytes(restored.data)


def thumbnail(
    data: AnyBytes | PathLike,
    *,
    prior: Prior | PathLike | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Image.Image | None:
    """Return the thumbnail that a camera put in a JPEG which was compressed without loss.

    The main picture is not decoded. The result is upright and has no metadata, or is `None` if the
    file has no such thumbnail. The options are those of `decompress`.
    """
    file = _open_file(data, prior, DecodeOptions(max_pixels=max_pixels))
    with explaining_shortage():
        picture = source_thumbnail(file)
    return _image_with_warnings(picture) if picture else None


def open(
    file: PathLike | AnyBytes,
    *,
    prior: Prior | PathLike | None = None,
    reference: Reference | None = None,
    partial: bool = False,
    max_pixels: int = MAX_PIXELS,
) -> LazyArray:
    """Return a compressed file as an array, to index or to give to dask.

    It has `shape`, `dtype` and `axes`. If the file has tiles, only those that are indexed are
    decoded. A TIFF gives its stored values, in the shape that tifffile gives. With `partial`, a
    damaged tile reads as zeros.
    """
    references = _references(reference)
    options = DecodeOptions(partial=partial, max_pixels=max_pixels, references=references)
    path_or_bytes = _path_or_bytes(file)
    if isinstance(path_or_bytes, bytes):
        return LazyArray(path_or_bytes, None, _loaded_if_named(prior), options)
    with naming(path_or_bytes):
        data = read_path(path_or_bytes, is_lazy=True)
    return LazyArray(data, path_or_bytes.absolute(), _loaded_if_named(prior), options)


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
    """Decompress files on every core, and yield each one's picture or error, in order.

    The options are those of `decompress`. For a path, the prior and any reference are also looked
    for beside it, and in the folders above. A reference may also be one of the files before it.
    """
    _refuse_one(files, "decompress")
    named_prior = _loaded_if_named(prior)
    options = _decode_options(
        size=size,
        partial=partial,
        texture=texture,
        region=region,
        page=page,
        max_pixels=max_pixels,
        reference=reference,
    )

    def decode(beside: Path | None, data: Blob, threads: int, run: Runner, _: Progress) -> Picture:
        """Return the picture in the bytes of a file, which may lie in the folder `beside`."""
        return decode_picture(open_file(data, named_prior, beside, options), threads, run)

    def task_for(file: AnyBytes | PathLike) -> DecodeTask[Picture]:
        """Return the task of decoding a file. Bytes are remembered for later files to refer to."""
        path_or_bytes = _path_or_bytes(file)
        if isinstance(path_or_bytes, Path):
            return DecodeTask(bind(read_path, path_or_bytes), bind(decode, path_or_bytes.parent))
        assert options.references
        with suppress(FormatError):  # Its own decoding will report that.
            options.references.add(ReferenceFile(path_or_bytes))
        return DecodeTask(lambda: path_or_bytes, bind(decode, None))

    return (
        _image_with_warnings(result.result) if isinstance(result, Timed) else result
        for result in decode_all(map(task_for, files), size, no_progress)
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
    log: PathLike | None = None,
) -> Prior:
    """Fit a prior to a folder, or to some folders, files, images or arrays. Write and return it.

    It fine-tunes `start`, unless a `config` gives the recipe of a new prior. With neither, that
    is `exact` for measurements and `photo` for photos.

    Keep the file: what is compressed with a prior cannot be opened without it. `log` is as in
    `compress`, and its last row has the bits and the PSNR of crops that were held aside.
    """
    need_torch()
    from bayesinr.prior_fitting.fit import fit
    from bayesinr.prior_fitting.plan import plan_fit, sources_in, usual_start

    path = Path(output)
    machine = Machine(device)
    if log:
        check_log(Path(log), force, path)
    note = bind(warnings.warn, category=LossWarning, stacklevel=2)
    every_image: Any = [images] if _is_one_example(images) else images

    @cache
    def sources() -> list[Path | Picture]:
        """Return the files and pictures to fit to. They are listed once, and only when needed."""
        inputs = [
            Path(image) if isinstance(image, str | os.PathLike) else any_picture(image, max_pixels)
            for image in every_image
        ]
        return sources_in(inputs, note)

    plan = plan_fit(
        path,
        lambda: usual_start(sources(), max_pixels),
        config=None if config is None else os.fspath(config),
        start=_loaded_if_named(start),
        minutes=minutes,
        resume=resume,
        force=force,
    )
    fitted = fit(
        sources(),
        path,
        plan,
        machine,
        max_pixels=max_pixels,
        progress=progress or no_progress,
        note=note,
        is_logged=bool(log),
    )
    is_first_process = os.environ.get("RANK", "0") == "0"  # Under torchrun, only that one writes.
    if log and is_first_process:
        write_log(Path(log), [("", point) for point in fitted.log], force)
    return fitted.prior


def _loaded(prior: Prior | PathLike) -> Prior:
    """Return a prior that was given as itself, by its name or by its path."""
    return prior if isinstance(prior, Prior) else load_prior(prior)


def _loaded_if_named(prior: Prior | PathLike | None) -> Prior | None:
    """Return the prior that the caller gave, or `None` if there is none."""
    return None if prior is None else _loaded(prior)


def _path_or_bytes(file: AnyBytes | PathLike) -> Path | bytes:
    """Return a compressed file's path, or a copy of its bytes that the caller cannot change."""
    return Path(file) if isinstance(file, str | os.PathLike) else memoryview(file).tobytes()


def _open_file(
    file: AnyBytes | PathLike, prior: Prior | PathLike | None, options: DecodeOptions
) -> CompressedFile:
    """Open a compressed file from its bytes or its path. An error names any path."""
    path_or_bytes = _path_or_bytes(file)
    if isinstance(path_or_bytes, bytes):
        return open_file(path_or_bytes, _loaded_if_named(prior), None, options)
    with naming(path_or_bytes):
        data = read_path(path_or_bytes)
        return open_file(data, _loaded_if_named(prior), path_or_bytes.parent, options)


def _decode_options(
    *,
    size: Size | None,
    partial: bool,
    texture: bool,
    region: Region | None,
    page: int | None,
    max_pixels: int,
    reference: Reference | None,
) -> DecodeOptions:
    """Check the options that the `decompress` functions share, and return them as one value."""
    if page is not None and not (isinstance(page, Integral) and page >= 1):
        raise ConfigError(f"page must be a whole number from 1, not {page!r}")
    return DecodeOptions(
        references=_references(reference),
        size=size,
        partial=partial,
        texture=texture,
        region=region_of(region),
        page=page,
        max_pixels=max_pixels,
    )


def _references(reference: Reference | None) -> References:
    """Return the store of the references that the caller named: none, one or a list."""
    if reference is None:
        return References()
    files = [reference] if _is_path_or_bytes(reference) else reference
    if not isinstance(files, Sequence) or not all(map(_is_path_or_bytes, files)):
        raise ConfigError("reference must be a compressed file's bytes or path, or a list of those")
    return References(map(_path_or_bytes, cast(Sequence[AnyBytes | PathLike], files)))


def _is_path_or_bytes(value: object) -> bool:
    """Return whether a value can stand for one file."""
    return isinstance(value, str | os.PathLike | AnyBytes)


def _with_named_reference(request: Request, references: References) -> Request:
    """Return the request with the last of the named references as the one to code against."""
    file = references.last_named()
    return request.with_reference(_open_reference(file, references, request)) if file else request


def _open_reference(
    file: ReferenceFile, references: References, request: Request
) -> CompressedFile:
    """Open a file to code against, and raise an error at once if a file that it needs is gone."""
    reference = reference_to_code_against(file, references, request.named_prior, request.max_pixels)
    reference.chain()
    return reference


def _refuse_one(items: object, function: str, most_axes: int = 3) -> None:
    """Raise an error for one image or file, whose letters, bytes or rows would pass for many."""
    is_one_array = isinstance(items, np.ndarray) and items.ndim <= most_axes
    if is_one_array or isinstance(items, Image.Image) or _is_path_or_bytes(items):
        raise ConfigError(f"{function}_many takes several; put one in a list, or call {function}")


def _is_one_example(images: object) -> bool:
    """Return whether `fit_prior` was given one image or path, and not several."""
    if isinstance(images, np.ndarray):  # With more than four channels it is a stack of greys.
        return images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
    return isinstance(images, str | os.PathLike | Image.Image)


def _warn(losses: Iterable[Loss], stacklevel: int = 3) -> None:
    """Warn of each loss. The usual `stacklevel` points at the caller of a public function."""
    for loss in losses:
        warnings.warn(loss.text, LossWarning, stacklevel=stacklevel)


def _bytes_with_warnings(encoded: Encoded) -> bytes:
    """Return a compressed file's bytes, and warn the public function's caller of what it lost."""
    _warn(encoded.losses, stacklevel=4)
    for note in encoded.notes:
        warnings.warn(note, RuntimeWarning, stacklevel=3)
    return bytes(encoded.data)


def _image_with_warnings(picture: Picture) -> Image.Image:
    """Return a picture as a Pillow image, and warn the public function's caller of what it lost."""
    reduced, losses = as_pillow_holds(picture)
    _warn((*picture.losses, *losses), stacklevel=4)
    return image_of(reduced)
