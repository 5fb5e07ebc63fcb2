"""Whether a decoded file is of a given original, and what its content lacks of that original's."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bayesinr.archive.fingerprints import sha256_of
from bayesinr.archive.likeness import could_be_coded_from
from bayesinr.archive.restore import Decoded
from bayesinr.bitstream.container import Container
from bayesinr.bitstream.envelope import version_of
from bayesinr.bitstream.noise import NoiseRecord
from bayesinr.encode.lossless import volumes_of_picture
from bayesinr.encode.self_check import errors_between
from bayesinr.errors import FormatError, ImageError
from bayesinr.image import annotations
from bayesinr.image.colour import in_srgb
from bayesinr.image.display import shown
from bayesinr.image.metadata import metadata_lost
from bayesinr.image.metrics import (
    HIDDEN_COLOUR,
    NO_ERRORS,
    Errors,
    alpha_error,
    errors_of,
    have_one_shape,
    hides_picture,
    largest_error,
)
from bayesinr.image.picture import Picture
from bayesinr.image.shrinking import size_that_shrinks
from bayesinr.io.file_format import Feature
from bayesinr.io.layout import Layout, Samples, shape_of
from bayesinr.io.limits import Limits
from bayesinr.io.noise import with_noise_bound
from bayesinr.io.opening import source_bytes, split_of
from bayesinr.io.reading import file_bytes, is_image, picture_in, read_picture
from bayesinr.io.registry import recompressor_of, scrubber_of
from bayesinr.io.shrunk_reading import read_shrunk
from bayesinr.io.writing import fitted
from bayesinr.losses import Loss, LossKind
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner, directly
from bayesinr.sensor import describe_deviations

_SAFE_DEFAULTS_VERSION = 3  # Before it, a measurement was lossy even if nobody had asked for that.
_UNASKED = Loss(LossKind.SAMPLES, "it is a measurement, and an earlier release made its file lossy")
_SCRUBBED = Loss(LossKind.METADATA, "some of its metadata is not kept")
_COLOUR_TAGS = ("profile", "srgb", "gamma", "primaries", "code_points")


class Match(NamedTuple):
    """How near a decoded file is to the original that it was made from."""

    psnr: float
    max_error: float
    is_lossless: bool
    losses: tuple[Loss, ...] = ()
    deviations: float = 0  # The largest error in deviations of the noise that the file records.
    is_noise_estimated: bool = False  # Whether that noise was estimated, and not given by the user.


def match_decoded(decoded: Decoded, original: Path, is_vouched: bool, run: Runner) -> Match | None:
    """Return how near a decoded file is to an original, or `None` if it is of another file.

    `is_vouched` says that the archive's records have the original's hash as this file's source.
    """
    restored_picture = decoded.restored.picture
    if restored_picture is None and (match := _match_source_file(decoded, original, run)):
        return match
    if not is_image(original):
        return None
    original_picture = run(read_picture, original.absolute(), decoded.opened.options.max_pixels)
    if restored_picture is None:
        return _match_scrubbed_file(decoded, original, original_picture, is_vouched, run)
    size = size_that_shrinks(original_picture, restored_picture)
    if size:
        max_pixels = decoded.opened.options.max_pixels
        original_picture, _ = run(read_shrunk, original.absolute(), original.name, size, max_pixels)
    return _match_picture(decoded, restored_picture, original_picture, is_vouched)


def _match_source_file(decoded: Decoded, original: Path, run: Runner) -> Match | None:
    """Compare a file that came back in its source's format with an original."""
    opened = decoded.opened
    restored = decoded.restored.data
    assert opened.container.source
    bound = opened.container.source.max_error
    noise = opened.container.noise
    errors: Errors | None = NO_ERRORS
    if sha256_of(restored) != sha256_of(original):
        if not opened.layout.shapes:  # Only a file that is split may come back in other bytes.
            return None
        # Bytes that stay on disk cannot go to another process.
        runner = run if isinstance(restored, bytes) else directly
        content = source_bytes(original)
        max_pixels = opened.options.max_pixels
        errors = runner(_sample_errors, opened.layout, restored, content, noise, max_pixels)
    if errors is None or errors.largest > bound or (noise and errors.deviations > noise.deviations):
        return None
    if not errors.largest:
        return Match(errors.psnr, 0, True)
    is_estimated = bool(noise and noise.is_estimated)
    losses = (_bounded_loss(errors, is_noise_estimated=is_estimated),)
    return Match(errors.psnr, errors.largest, False, losses, errors.deviations, is_estimated)


def _sample_errors(
    layout: Layout, restored: Blob, original: Blob, noise: NoiseRecord | None, max_pixels: int
) -> Errors | None:
    """Return the errors of a restored file's samples, or `None` if anything else differs.

    The two files may pack the same samples in different bytes.
    """
    with suppress(ValueError, OSError, RuntimeError, SyntaxError, ImageError):
        if not layout.describes(original):
            return None
        volumes = layout.read(restored)
        errors = errors_between([Samples(volume) for volume in layout.read(original)], volumes)
        if not errors.largest:
            return errors
        # Splitting the original again says which samples are alpha or no-data, and so do not count.
        samples = _with_noise(split_of(original, max_pixels).samples, noise)
        if [shape_of(volume.values) for volume in samples] == layout.shapes:
            return errors_between(samples, volumes)
        return errors
    return None


def _with_noise(volumes: list[Samples], noise: NoiseRecord | None) -> list[Samples]:
    """Return an original's volumes with the noise that a file records of each, if it does."""
    if noise is None:
        return volumes
    if not noise.is_estimated:
        return [with_noise_bound(volume, noise.bound_of(0)) for volume in volumes]
    return [volume._replace(noise=noise.bound_of(number)) for number, volume in enumerate(volumes)]


def _deviations_between(original: Picture, decoded: Picture, container: Container) -> float:
    """Return a picture's largest error, in deviations of the noise that its file records."""
    originals = _with_noise(volumes_of_picture(original, container), container.noise)
    volumes = [volume.values for volume in volumes_of_picture(decoded, container)]
    return errors_between(originals, volumes).deviations


def _match_scrubbed_file(
    decoded: Decoded, path: Path, original: Picture, is_vouched: bool, run: Runner
) -> Match | None:
    """Compare a source file that may have been stored without some of its original's metadata.

    Such a file takes the place of a lossy one that would have been larger.
    """
    opened = decoded.opened
    assert opened.container.source
    if not opened.container.source.is_drawable or opened.container.source.max_error:
        return None
    restored = bytes(decoded.restored.data)
    limits = Limits(opened.options.max_pixels)
    picture = run(picture_in, restored, limits)
    if not have_one_shape(original, picture) or errors_of(original, picture).largest:
        return None
    if any(map(alpha_error, original.parts(), picture.parts())):
        return None
    losses = metadata_lost(original, picture)
    # What a reader leaves out of both pictures is the same only if the records say so.
    losses += [loss for loss in original.losses if not (is_vouched and loss in picture.losses)]
    for original_page, decoded_page in _pages(original, picture):
        losses += _tags_lost(original_page, decoded_page)
    is_explained = is_vouched or any(loss not in picture.losses for loss in losses)
    if not is_explained and run(_rebuilt, path.absolute(), picture, limits) != restored:
        return None
    return Match(NO_ERRORS.psnr, 0, False, tuple(losses) or (_SCRUBBED,))


def _rebuilt(original: Path, kept: Picture, limits: Limits) -> bytes | None:
    """Return a JPEG as it is built anew with only `kept`'s metadata, or `None` for another file.

    That may differ from the original even if the reader saw nothing in it to leave out.
    """
    data = file_bytes(original, limits)
    recompressor = recompressor_of(data)
    scrubber = scrubber_of(data)
    if recompressor and scrubber:
        with suppress(FormatError):
            return recompressor.rebuild(scrubber(data, kept), limits.max_pixels)
    return None


def _bounded_loss(errors: Errors, *, is_noise_estimated: bool) -> Loss:
    """Return the loss of a file whose samples have moved within a bound."""
    text = f"its samples have moved by up to {errors.largest:g}"
    if errors.deviations:
        in_deviations = describe_deviations(errors.deviations, is_estimated=is_noise_estimated)
        text += f", and by up to {in_deviations}"
    return Loss(LossKind.BOUNDED, text)


def _match_picture(
    decoded: Decoded, picture: Picture, original: Picture, is_vouched: bool
) -> Match | None:
    """Compare a decoded picture with an original's, and return `None` if it is of another."""
    container = decoded.opened.container
    is_old = version_of(decoded.compressed) < _SAFE_DEFAULTS_VERSION
    comparable = _as_compress_saw_it(shown(original) if is_old else original, picture)
    if comparable is None:
        return None
    losses = [*comparable.losses, *decoded.restored.losses[len(picture.losses) :]]
    parts = zip(comparable.parts(), picture.parts(), container.parts(), strict=True)
    for original_part, decoded_part, coded_part in parts:
        if not could_be_coded_from(
            original_part, decoded_part, coded_part, decoded.opened, is_vouched=is_vouched
        ):
            return None
        losses += _samples_lost(original_part, decoded_part, coded_part)
    for original_page, decoded_page in _pages(comparable, picture):
        losses += _tags_lost(original_page, decoded_page)
    losses += metadata_lost(comparable, picture)
    errors = errors_of(comparable, picture)
    if container.noise:
        errors = errors._replace(deviations=_deviations_between(comparable, picture, container))
        if errors.deviations > container.noise.deviations:
            return None
    is_estimated = bool(container.noise and container.noise.is_estimated)
    is_lossy = not all(part.exact for part in container.parts())
    if errors.largest and is_lossy:
        losses.insert(0, Loss(LossKind.LOSSY, f"it is lossy, at {errors.psnr:.2f} dB"))
        if original.is_measurement and is_old:
            losses.append(_UNASKED)
    elif errors.largest:
        losses.insert(0, _bounded_loss(errors, is_noise_estimated=is_estimated))
    is_lossless = not (is_lossy or losses) and original.is_as_stored
    distinct_losses = tuple(dict.fromkeys(losses))
    return Match(
        errors.psnr, errors.largest, is_lossless, distinct_losses, errors.deviations, is_estimated
    )


def _as_compress_saw_it(original: Picture, decoded: Picture) -> Picture | None:
    """Return an original in the shape and the colours of a decoded picture, if it can take them.

    Earlier releases read less of some files, and a small budget converts colours to sRGB. What
    that leaves out is among the result's losses.
    """
    for features_kept in (Feature.DEPTH, Feature.NONE):
        if not have_one_shape(original, decoded):
            original, lacking = fitted(original, "its file", features_kept, "compress it again")
            original = original.losing(*lacking)
    if not have_one_shape(original, decoded):
        return None
    if any(before.profile and after.srgb for before, after in _pages(original, decoded)):
        return in_srgb(original)
    return original


def _pages(original: Picture, decoded: Picture) -> Iterator[tuple[Picture, Picture]]:
    """Yield the pages of two pictures in pairs."""
    return zip((original, *original.pages), (decoded, *decoded.pages), strict=False)


def _samples_lost(original: Picture, decoded: Picture, coded: Container) -> list[Loss]:
    """Return what one band or page lacks in its alpha, its hidden colours and its no-data cells."""
    losses = []
    if alpha_error(original, decoded):
        losses.append(Loss(LossKind.SAMPLES, "its alpha differs"))
    if hides_picture(original):
        error = largest_error(original.pixels, decoded.pixels)
        if not coded.exact or error > coded.exact.max_error:
            losses.append(HIDDEN_COLOUR)
    has_own_values = coded.exact and original.scale
    if original.no_data is not None and not has_own_values:
        was_missing = original.pixels == original.no_data
        is_missing = decoded.pixels == original.no_data
        if (was_missing != is_missing).any():
            losses.append(Loss(LossKind.CALIBRATION, "its no-data cells differ"))
    return losses


def _tags_lost(original: Picture, decoded: Picture) -> list[Loss]:
    """Return what one page lacks of its colour tags and its calibration."""
    losses = []
    tags = ((getattr(original, name), getattr(decoded, name)) for name in _COLOUR_TAGS)
    if any(before and before != after for before, after in tags):
        losses.append(Loss(LossKind.COLOUR, "its colour profile or colour tags are not kept"))
    calibration_before = set(annotations.bare(original.calibration))
    if not calibration_before.issubset(annotations.bare(decoded.calibration)):
        losses.append(Loss(LossKind.CALIBRATION, "its calibration is not kept"))
    return losses
