"""From a picture to the bytes of an image file, or to a Pillow image.

A format has room for only some of what a picture may have. The picture is first fitted to that,
and all that it loses on the way is returned with the file.
"""

import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from bayesinr.errors import OutputError
from bayesinr.image import calibration, exif, iptc
from bayesinr.image.colour import tags_as_info
from bayesinr.image.display import shown
from bayesinr.image.masks import has_mask, with_mask_as_alpha
from bayesinr.image.picture import Home, Picture, Tag, in_eight_bits
from bayesinr.io.arrays import samples_of
from bayesinr.io.file_format import Feature, Writer
from bayesinr.io.pillow import without_empty
from bayesinr.io.registry import all_formats, format_named, format_with_suffix
from bayesinr.losses import Loss, LossKind

# For each feature that is a tag: the kind of its loss, and what a message calls it.
_TAG_LOSSES = {
    Feature.PROFILE: (LossKind.COLOUR, "colour profile"),
    Feature.GAMMA: (LossKind.COLOUR, "gamma and primaries"),
    Feature.CODE_POINTS: (LossKind.COLOUR, "wide-gamut or HDR code points"),
    Feature.RESOLUTION: (LossKind.METADATA, "resolution or the pixels' shape"),
    Feature.EXIF: (LossKind.METADATA, "EXIF"),
    Feature.XMP: (LossKind.METADATA, "XMP"),
    Feature.TEXT: (LossKind.METADATA, "text"),
    Feature.IPTC: (LossKind.METADATA, "IPTC fields"),
}


def format_of(suffix: str) -> str | None:
    """Return the name of the format of an extension, if it is written here or Pillow knows it."""
    file_format = format_with_suffix(suffix)
    if file_format and file_format.writer:
        return file_format.name
    if file_format and file_format.splitter and not file_format.pillow:
        return None  # Pillow knows the extensions of FITS and HDF5, but converts nothing to them.
    return Image.registered_extensions().get(suffix.lower())


def format_for(path: Path, source_suffix: str = "") -> str:
    """Return the name of the format to write `path` in. An extension without one is an error.

    That error also offers any `source_suffix`, which is that of a file that can be restored.
    """
    file_format = format_with_suffix(path.suffix)
    if file_format and file_format.writer:
        return file_format.name
    restoring = f", or with {source_suffix} to restore its source" if source_suffix else ""
    raise OutputError(
        f"cannot tell a format from {path.name}; end it with {written_suffixes()}{restoring}"
    )


def written_suffixes() -> str:
    """Return the extensions of the formats that a picture can be written in, for a message."""
    offered = list[str]()
    for entry in all_formats():
        if entry.writer:
            offered += entry.writer.offered_suffixes or entry.suffixes[:1]
    return f"{', '.join(offered[:-1])} or {offered[-1]}"


def image_file(picture: Picture, name: str = "PNG") -> tuple[bytes, list[Loss]]:
    """Return the picture as a file in the format of this name, and what that could not keep.

    To lose the alpha, or the depth of a grey picture, is an error.
    """
    writer = _writer_named(name)
    picture, losses = fitted(picture, name, writer.holds, "a .tif holds all")
    if picture.alpha is not None and Feature.ALPHA not in writer.holds:
        raise OutputError(f"{name} cannot hold this picture's alpha; write a .png")
    if _is_opaque_deep_grey(picture) and Feature.DEPTH not in writer.holds:
        raise OutputError(f"{name} cannot hold this picture's 16-bit depth; write a .png")
    if writer.prepare:
        picture, preparing_losses = writer.prepare(picture)
        losses += preparing_losses
    if writer.is_lossy:
        text = f"{name} is lossy, so this is not exactly the decoded picture"
        losses.append(Loss(LossKind.SAMPLES, text, is_routine=True))
    room = _room_for(picture, writer)
    losses += _tags_lost(picture, name, room)
    losses += _carried_tags_lost(picture, name, room)
    try:
        written = writer.write(_with_tags_of(picture, room))
    except ImportError as error:
        raise OutputError(f"writing this {name} needs {error.name}; install it") from error
    except (OSError, ValueError, RuntimeError, OverflowError, struct.error) as error:
        raise OutputError(f"{name} cannot hold this picture ({error}); write a .png") from error
    return written.data, list(dict.fromkeys([*losses, *written.losses]))


def needs_tiff(picture: Picture) -> bool:
    """Return whether the picture has calibration or a mask that a PNG cannot hold."""
    losses = _carried_tags_lost(picture, "PNG", _room_for(picture, _writer_named("PNG")))
    return has_mask(picture) or any(loss.kind == LossKind.CALIBRATION for loss in losses)


def fitted(
    picture: Picture, holder: str, holds: Feature, remedy: str
) -> tuple[Picture, list[Loss]]:
    """Return the picture with only the parts and the depth that fit, and what that loses.

    The messages call the destination `holder`, and end with `remedy`, the way to get all of it.
    """
    losses = []
    if Feature.PARTS not in holds:
        if picture.scale:
            dtype = picture.scale.exceptions.dtype
            raise OutputError(f"{holder} cannot hold its {dtype} samples; {remedy}")
        for noun, further in (("page", picture.pages), ("band", picture.bands)):
            if further:
                text = f"{holder} takes only the first {noun} of {len(further) + 1}; {remedy}"
                losses.append(Loss(LossKind.FRAMES, text))
        picture = shown(replace(picture, bands=(), pages=(), form=None))
        alpha_costs_depth = Feature.DEPTH not in holds and _is_opaque_deep_grey(picture)
        if Feature.ALPHA in holds and not alpha_costs_depth:
            picture = with_mask_as_alpha(picture)
    if has_mask(picture) and Feature.MASK not in holds:
        text = f"{holder} cannot hold its mask of missing pixels; {remedy}"
        losses.append(Loss(LossKind.CALIBRATION, text))
    if picture.used and Feature.DEPTH not in holds and not _is_opaque_deep_grey(picture):
        text = f"{holder} cannot hold its 16-bit samples, so they are written at 8 bits; {remedy}"
        losses.append(Loss(LossKind.DEPTH, text))
        picture = in_eight_bits(picture)
    return picture, losses


def as_pillow_holds(picture: Picture) -> tuple[Picture, list[Loss]]:
    """Return the picture with only what a Pillow image has room for, and what that loses."""
    return fitted(picture, "a Pillow image", Feature.ALPHA, "decompress_array gives all")


def image_of(picture: Picture) -> Image.Image:
    """Return the Pillow image of a picture that `as_pillow_holds` has fitted."""
    image = Image.fromarray(samples_of(picture))
    image.info |= info_of(picture).items()
    return image


def info_of(picture: Picture) -> dict[str, Any]:
    """Return the picture's tags, under the keys that Pillow's own readers use."""
    info = tags_as_info(picture)
    resolution = picture.resolution
    if resolution:
        info["dpi" if resolution.per_inch else "aspect"] = resolution.across, resolution.down
    metadata = picture.metadata
    tags = {
        "exif": exif.PREFIX + metadata.exif if metadata.exif else b"",
        "xmp": metadata.xmp,
        "text": [*metadata.text, *iptc.as_text(metadata.iptc)],
    }
    return info | without_empty(tags)


def _writer_named(name: str) -> Writer:
    """Return the writer of a format whose name `format_for` gave."""
    file_format = format_named(name)
    assert file_format and file_format.writer
    return file_format.writer


def _is_opaque_deep_grey(picture: Picture) -> bool:
    """Return whether it is 16-bit grey with no alpha, the one deep kind that Pillow holds."""
    return picture.is_deep_grey and picture.alpha is None


def _room_for(picture: Picture, writer: Writer) -> Feature:
    """Return the features that a writer can keep of this picture."""
    if writer.no_room_for:
        return writer.holds & ~writer.no_room_for(picture)
    return writer.holds


def _tags_lost(picture: Picture, name: str, room: Feature) -> list[Loss]:
    """Return a loss for each colour tag and block of metadata that there is no room for."""
    values = {
        Feature.PROFILE: picture.profile,
        Feature.GAMMA: picture.gamma or picture.primaries,
        Feature.CODE_POINTS: picture.code_points,
        Feature.RESOLUTION: picture.resolution,
        Feature.EXIF: picture.metadata.exif,
        Feature.XMP: picture.metadata.xmp,
        Feature.TEXT: picture.metadata.text,
        Feature.IPTC: picture.metadata.iptc,
    }
    return [
        Loss(kind, f"{name} cannot hold the {words}", is_routine=kind == LossKind.METADATA)
        for feature, (kind, words) in _TAG_LOSSES.items()
        if values[feature] and feature not in room
    ]


def _with_tags_of(picture: Picture, room: Feature) -> Picture:
    """Return the picture without the profile, resolution and metadata that are not in `room`."""
    metadata = picture.metadata
    metadata = metadata._replace(
        exif=metadata.exif if Feature.EXIF in room else b"",
        xmp=metadata.xmp if Feature.XMP in room else b"",
        text=metadata.text if Feature.TEXT in room else (),
        iptc=metadata.iptc if Feature.IPTC in room else b"",
    )
    return replace(
        picture,
        metadata=metadata,
        profile=picture.profile if Feature.PROFILE in room else b"",
        resolution=picture.resolution if Feature.RESOLUTION in room else None,
    )


def _carried_tags_lost(picture: Picture, name: str, room: Feature) -> list[Loss]:
    """Return the losses of the tags that are carried as they are, and fit only their own format."""
    writer = _writer_named(name)
    # Any format shows these of TIFF's tags: by how it lays out its samples, or by its resolution.
    held = {*writer.foreign_tags, (Home.TIFF, calibration.PLANAR)}
    if picture.resolution and picture.resolution.per_inch and Feature.RESOLUTION in room:
        held.update((Home.TIFF, code) for code in calibration.RESOLUTION)
    unheld = tuple(tag for tag in picture.calibration if (tag.home, tag.code) not in held)
    groups: list[tuple[LossKind, str, tuple[Tag, ...]]] = [
        (LossKind.CALIBRATION, "calibration, such as scale, axes or light levels", unheld),
        (LossKind.METADATA, "unread tags", picture.metadata.tags),
    ]
    losses = []
    for kind, words, tags in groups:
        for home in sorted({tag.home for tag in tags} - {writer.home}):
            text = f"{name} cannot hold its {words}; a {_suffix_of(home)} can"
            losses.append(Loss(kind, text, is_routine=kind == LossKind.METADATA))
    return losses


def _suffix_of(home: Home) -> str:
    """Return the usual extension of the format that holds the tags of this home."""
    homes = {entry.writer.home: entry for entry in all_formats() if entry.writer}
    return homes[home].suffixes[0]
