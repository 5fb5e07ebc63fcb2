"""The `bayesinr info` command, which describes a compressed file or a prior and can draw maps.

A *map* is a picture of where a lossy file's bits went, or of the error that its prior expects.
The command imports no torch, and imports numpy only to load a prior or to draw a map.
"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bayesinr.archive.destination import STREAM
from bayesinr.bitstream import envelope
from bayesinr.cli.common import Force, Json, MaxPixels, References, as_json, say
from bayesinr.cli.facts import Fields, file_facts, loaded_prior, prior_facts
from bayesinr.codecs.registry.kinds import LOSSLESS_KINDS
from bayesinr.errors import ConfigError, naming
from bayesinr.limits import MAX_PIXELS
from bayesinr.priors.store import SUFFIX, PriorFile, find_prior, read_prior, shipped_names
from bayesinr.runtime.attributes import read_attributes
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.files import refuse_existing, write_atomically

if TYPE_CHECKING:
    from bayesinr.decode.file import CompressedFile

_BITS_MAP = "--bits-map"
_UNCERTAINTY_MAP = "--uncertainty-map"
# For each map's option, the field that says what amount its white stands for.
_WHITE_FIELDS = {_BITS_MAP: "bits_map_white_bpp", _UNCERTAINTY_MAP: "uncertainty_map_white_levels"}


def info(
    file: Annotated[
        Path, typer.Argument(readable=False, help="A compressed file, a prior, or a prior's name.")
    ],
    *,
    prior: Annotated[
        str | None, typer.Option(help="The prior's file, if it is not found by its id.")
    ] = None,
    bits_map: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw where in the picture the bits went.")
    ] = None,
    uncertainty_map: Annotated[
        Path | None,
        typer.Option(metavar="PNG", help="Draw how far off each pixel is likely to be."),
    ] = None,
    reference: References = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    json: Json = False,
) -> None:
    """Describe a compressed file or a prior."""
    if bits_map and bits_map == uncertainty_map:
        raise typer.BadParameter("give each map a file of its own")
    map_options = {_BITS_MAP: bits_map, _UNCERTAINTY_MAP: uncertainty_map}
    maps = {option: path for option, path in map_options.items() if path}
    fields: Fields = {"file": str(file)}
    if _is_prior(file):
        if maps:
            raise typer.BadParameter(f"{min(maps)} needs a compressed file, not a prior")
        fields |= prior_facts(read_prior(file))
    else:
        fields |= _describe_and_map(file, prior, maps, reference or [], max_pixels, force)
    if json:
        say(as_json(fields))
        return
    if fields.get("bpp") is None:
        fields.pop("bpp", None)
    for name, value in fields.items():
        say(f"{name.replace('_', ' ')}: {value}")


def _is_prior(file: Path) -> bool:
    """Return whether the argument is a prior's file, or else the name of a shipped prior."""
    if file == STREAM:
        return False
    try:
        with file.open("rb") as stream:
            start = stream.read(9)
    except OSError:
        return str(file) in shipped_names()
    # A safetensors file starts with its header's length in 8 bytes, and then that header's JSON.
    is_safetensors = start[6:] == b"\0\0{"
    return is_safetensors or (file.suffix == SUFFIX and start[:2] != envelope.MAGIC)


def _describe_and_map(
    file: Path,
    prior_name: str | None,
    maps: dict[str, Path],
    references: list[Path],
    max_pixels: int,
    force: bool,
) -> Fields:
    """Return a compressed file's facts, and write the `maps`, which are paths by their options."""
    for path in maps.values():
        refuse_existing(path, force)
    named_prior = None if prior_name is None else read_prior(prior_name)
    with naming(file):
        data = _read_compressed(file)
        prior = find_prior(envelope.head_of(data), file.parent, named_prior)
        fields = file_facts(data, prior, max_pixels)
        if _UNCERTAINTY_MAP in maps:
            _require_error_map(prior)
        for option, path in maps.items():
            opened = _open(data, prior, file.parent, references, max_pixels)
            image, white = _draw_map(opened, option, path)
            fields[_WHITE_FIELDS[option]] = round(white, 3)
            # A map shows the picture's outlines, so it is kept as private as the file is.
            attributes = read_attributes(file).for_derived_file() if os.path.isfile(file) else None
            write_atomically(path, image, like=attributes, replace=force)
    return fields


def _read_compressed(file: Path) -> Blob:
    """Return the bytes of a compressed file, or of standard input if the argument is `-`."""
    if file == STREAM:
        return envelope.read_file(sys.stdin.buffer)
    return envelope.read_path(file)


def _require_error_map(file: PriorFile) -> None:
    """Refuse a prior that cannot predict the error of the pictures that it decodes."""
    from bayesinr.codecs.registry.decoders import lossy_decoder

    prior = loaded_prior(file)
    if prior.kind in LOSSLESS_KINDS or lossy_decoder(prior).error_map() is None:
        raise ConfigError(
            f"the prior {file.shipped_as or file.name} predicts no error, so there is no "
            "--uncertainty-map; photo and bayes do"
        )


def _open(
    data: Blob, prior: PriorFile, folder: Path, references: list[Path], max_pixels: int
) -> "CompressedFile":
    """Return a file ready to decode. Any reference is sought in its folder and in `references`."""
    from bayesinr.decode.file import open_file
    from bayesinr.decode.options import DecodeOptions
    from bayesinr.decode.references import References

    options = DecodeOptions(max_pixels=max_pixels, references=References(references))
    return open_file(data, prior, folder, options)


def _draw_map(opened: "CompressedFile", option: str, path: Path) -> tuple[bytes, float]:
    """Return this option's map as an image file in the path's format, and its amount at white."""
    from bayesinr.decode.lossy import bits_map, error_map
    from bayesinr.image.heat import heat_picture
    from bayesinr.io.writing import format_for, image_file
    from bayesinr.runtime.threads import Threads, available_cores

    image_format = format_for(path)
    if opened.container.exact or opened.container.source:
        raise ConfigError("it is lossless or bounded, and a map is drawn only of a lossy file")
    amounts_of = bits_map if option == _BITS_MAP else error_map
    with Threads(available_cores()) as threads:
        amounts = amounts_of(opened, threads)
    picture, white = heat_picture(amounts)
    image, _ = image_file(picture, image_format)
    return image, white
