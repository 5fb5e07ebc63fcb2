"""`bayesinr info`. For a compressed file it imports neither torch nor numpy."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bayesinr import container
from bayesinr.cli.common import Force, Json, MaxPixels, as_json, printable
from bayesinr.cli.plan import STREAM
from bayesinr.cli.sources import prior_for, read_compressed
from bayesinr.errors import PriorError, naming
from bayesinr.files import refuse_existing, write_atomically
from bayesinr.payloads import PhotoPayload, SirenPayload
from bayesinr.prior.store import SHIPPED, SUFFIX, PriorFile, read_prior
from bayesinr.settings import MAX_PIXELS


def info(
    file: Annotated[
        Path, typer.Argument(readable=False, help="A compressed file, a prior, or a prior's name.")
    ],
    prior: Annotated[
        str | None, typer.Option(help="The prior's file, if it is not found by its id.")
    ] = None,
    bits_map: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw where in the picture the bits went.")
    ] = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    json: Json = False,
) -> None:
    """Describe a compressed file or a prior."""
    if _is_prior(file):
        if bits_map:
            raise typer.BadParameter("--bits-map needs a compressed file, not a prior")
        fields = _of_prior(read_prior(file))
    else:
        if bits_map:
            refuse_existing(bits_map, force)
        named = None if prior is None else read_prior(prior)
        with naming(file):
            data = read_compressed(file)
            found = prior_for(data, file, named)
            fields = _of_compressed(data, found, max_pixels)
            if bits_map:
                fields["bits_map_white_bpp"] = _draw(data, found, max_pixels, bits_map)
    fields = {"file": str(file)} | fields
    lines = [f"{key.replace('_', ' ')}: {value}" for key, value in fields.items()]
    print(as_json(fields) if json else "\n".join(map(printable, lines)))


def _is_prior(file: Path) -> bool:
    if file == STREAM:
        return False
    try:
        with file.open("rb") as opened:
            start = opened.read(9)
    except OSError:
        return f"{file}{SUFFIX}" in (path.name for path in SHIPPED.iterdir())
    return start[6:] == b"\0\0{" or (file.suffix == SUFFIX and start[:2] != container.MAGIC)


def _of_prior(file: PriorFile) -> dict[str, Any]:
    from bayesinr.prior.file import open_prior

    prior = open_prior(file)
    return {
        "type": "prior",
        "kind": prior.kind,
        "id": prior.id,
        "sha256": prior.hash.hex(),
        "bytes": len(file.data),
        "fitted_steps": prior.history.steps,
        "fitted_minutes": round(prior.history.seconds / 60, 1),
        "tuned_from": prior.history.parent[: len(prior.id)] or None,
        **prior.config.model_dump(exclude={"kind"}),
    }


def _of_compressed(data: bytes, prior: PriorFile, max_pixels: int) -> dict[str, Any]:
    found, config = container.unpack(data, max_pixels), prior.metadata().get("config")
    kind = config.get("kind") if isinstance(config, dict) else None
    if kind not in ("photo", "siren"):
        raise PriorError(f"{prior.name}: the prior is damaged, or from a newer release")
    sizes = {part.name.lower(): len(content) for part, content in found.sections.items()}
    if kind == "photo":
        photo = PhotoPayload.unpack(found.payload)
        coding = {"step_index": photo.step_index, "trellis_states": photo.states}
        sizes |= {"weights": len(photo.blocks), "latents": len(photo.latents)}
    else:
        siren = SirenPayload.unpack(found.payload)
        coding = {"rate_index": siren.rate}
        sizes |= {"weights": len(siren.blocks), "block_counts": len(siren.counts)}
    return {
        "type": "image",
        "format_version": data[2] >> 5,
        "width": found.width,
        "height": found.height,
        "colour": "grey" if found.colour == container.Colour.GREY else "RGB",
        "depth": 16 if container.Section.RANGE in found.sections else 8,
        "srgb": found.srgb,
        "prior": prior.name,
        "prior_id": container.prior_id(data).hex(),
        "kind": kind,
        **coding,
        "bytes": len(data),
        "bpp": round(8 * len(data) / (found.width * found.height), 4),
        "header_bytes": len(data) - sum(sizes.values()),
        **{f"{name}_bytes": size for name, size in sizes.items()},
    }


def _draw(data: bytes, prior: PriorFile, max_pixels: int, path: Path) -> float:
    from bayesinr.bits_map import bits_by_pixel, heat_picture
    from bayesinr.images.writing import format_for, image_file
    from bayesinr.prior.file import open_prior

    kind = format_for(path)
    picture, white = heat_picture(bits_by_pixel(data, open_prior(prior), max_pixels))
    write_atomically(path, image_file(picture, kind)[0])
    return round(white, 3)
