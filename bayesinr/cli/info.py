"""`bayesinr info`. It imports no torch, and numpy only where it must read the prior."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesinr.cli.common import Force, Json, MaxPixels, as_json, say
from bayesinr.cli.plan import STREAM
from bayesinr.cli.sources import read_compressed
from bayesinr.codecs import CODECS, kind_of
from bayesinr.errors import ConfigError, naming
from bayesinr.files import refuse_existing, write_atomically
from bayesinr.format import container
from bayesinr.priors.store import SUFFIX, PriorFile, find_prior, read_prior, shipped_names
from bayesinr.settings import MAX_PIXELS

# What white stands for, and the decoder's function.
_MAPS = {
    "--bits-map": ("bits_map_white_bpp", "bits_by_pixel"),
    "--uncertainty-map": ("uncertainty_map_white_levels", "deviation_by_pixel"),
}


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
    uncertainty_map: Annotated[
        Path | None,
        typer.Option(metavar="PNG", help="Draw how far off each pixel is likely to be."),
    ] = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    force: Force = False,
    json: Json = False,
) -> None:
    """Describe a compressed file or a prior."""
    asked = {"--bits-map": bits_map, "--uncertainty-map": uncertainty_map}
    maps = {flag: path for flag, path in asked.items() if path}
    if bits_map and bits_map == uncertainty_map:
        raise typer.BadParameter("give each map a file of its own")
    if _is_prior(file):
        if maps:
            raise typer.BadParameter(f"{min(maps)} needs a compressed file, not a prior")
        fields = _of_prior(read_prior(file))
    else:
        for path in maps.values():
            refuse_existing(path, force)
        named = None if prior is None else read_prior(prior)
        with naming(file):
            data = read_compressed(file)
            found = find_prior(data, file.parent, named)
            fields = _of_compressed(data, found, max_pixels)
            codec = CODECS[kind_of(found)]
            if uncertainty_map and not codec.predicts_error(_loaded(found).network):
                raise ConfigError(
                    f"the prior {found.shipped_as or found.name} predicts no error, so there is no "
                    "--uncertainty-map; photo2 and bayes do"
                )
            for flag, path in maps.items():
                key, function = _MAPS[flag]
                fields[key] = _draw(data, found, max_pixels, path, function)
    fields = {"file": str(file)} | fields
    lines = [f"{key.replace('_', ' ')}: {value}" for key, value in fields.items()]
    for line in [as_json(fields)] if json else lines:
        say(line)


def _is_prior(file: Path) -> bool:
    if file == STREAM:
        return False
    try:
        with file.open("rb") as opened:
            start = opened.read(9)
    except OSError:
        return str(file) in shipped_names()
    return start[6:] == b"\0\0{" or (file.suffix == SUFFIX and start[:2] != container.MAGIC)


def _loaded(file: PriorFile) -> Any:
    from bayesinr.codecs.loading import as_prior

    return as_prior(file)


def _of_prior(file: PriorFile) -> dict[str, Any]:
    prior = _loaded(file)
    return {
        "type": "prior",
        "kind": prior.kind,
        "id": prior.id,
        "shipped_as": file.shipped_as,
        "sha256": prior.hash.hex(),
        "bytes": len(file.data),
        "fitted_steps": prior.history.steps,
        "fitted_minutes": round(prior.history.seconds / 60, 1),
        "tuned_from": prior.history.parent[: len(prior.id)] or None,
        **prior.config.model_dump(exclude={"kind"}),
    }


def _of_compressed(data: bytes, prior: PriorFile, max_pixels: int) -> dict[str, Any]:
    found, kind = container.unpack(data, max_pixels), kind_of(prior)
    parts, sizes, coding = found.parts(), Counter[str](), {}
    for part in reversed(parts):  # So that the facts are the first one's.
        if part.copy:
            coding, own = {"max_error": part.copy.bound}, {"samples": len(part.payload)}
        else:
            coding, own = CODECS[kind].payload.describe(part, lambda: _loaded(prior))
        sizes.update({x.name.lower(): len(content) for x, content in part.sections.items()} | own)
    return {
        "type": "image",
        "format_version": data[2] >> 5,
        "width": found.width,
        "height": found.height,
        "colour": "grey" if found.colour == container.Colour.GREY else "RGB",
        "depth": 16 if container.Section.RANGE in found.sections else 8,
        "alpha": found.has_alpha,
        "further_bands": len(found.bands),
        "pages": 1 + len(found.pages),
        "lossless": all(x.copy and not x.copy.bound for x in parts),
        "srgb": found.srgb,
        "prior": prior.name,
        "shipped_as": prior.shipped_as,
        "prior_id": container.prior_id(data).hex(),
        "kind": kind,
        **coding,
        "bytes": len(data),
        "bpp": round(8 * len(data) / sum(x.width * x.height for x in parts), 4),
        "header_bytes": len(data) - sum(sizes.values()),
        **{f"{name}_bytes": size for name, size in sizes.items()},
    }


def _draw(data: bytes, prior: PriorFile, max_pixels: int, path: Path, function: str) -> float:
    from bayesinr.images.heat import heat_picture
    from bayesinr.images.writing import format_for, image_file
    from bayesinr.kernels.threads import Threads, available_cores

    kind, found, loaded = format_for(path), container.unpack(data, max_pixels), _loaded(prior)
    if found.copy:
        raise ConfigError("it holds a copy of the samples, of which no map is drawn")
    with Threads(available_cores()) as threads:
        amounts = getattr(CODECS[loaded.kind].decoder, function)(found, loaded, threads)
    picture, white = heat_picture(amounts)
    write_atomically(path, image_file(picture, kind)[0])
    return round(white, 3)
