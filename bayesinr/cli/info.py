"""`bayesinr info`. It imports no torch, and numpy only where it must read the prior."""

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesinr.archive.destination import STREAM
from bayesinr.bitstream import container
from bayesinr.bitstream.form import dtype_of
from bayesinr.cli.common import Force, Json, MaxPixels, References, as_json, say
from bayesinr.cli.sources import read_compressed
from bayesinr.codecs.registry.descriptions import describe
from bayesinr.codecs.registry.kinds import EXACT_KIND, kind_of
from bayesinr.errors import ConfigError, naming
from bayesinr.limits import MAX_PIXELS
from bayesinr.priors.store import SUFFIX, PriorFile, find_prior, read_prior, shipped_names
from bayesinr.runtime.attributes import read_attributes
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.files import refuse_existing, write_atomically

if TYPE_CHECKING:
    from bayesinr.pipeline.opened import Opened

# For each map's option, the field that says what its white stands for.
_MAPS = {"--bits-map": "bits_map_white_bpp", "--uncertainty-map": "uncertainty_map_white_levels"}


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
    reference: References = None,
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
            found = find_prior(container.head_of(data), file.parent, named)
            fields = _of_compressed(data, found, max_pixels)
            if uncertainty_map and not _predicts_error(found):
                raise ConfigError(
                    f"the prior {found.shipped_as or found.name} predicts no error, so there is no "
                    "--uncertainty-map; photo and bayes do"
                )
            for flag, path in maps.items():
                opened = _opened(data, found, file.parent, reference or [], max_pixels)
                image, fields[_MAPS[flag]] = _draw(opened, path, flag)
                like = read_attributes(file).for_derived_file() if os.path.isfile(file) else None
                write_atomically(path, image, like=like, replace=force)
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


def _predicts_error(file: PriorFile) -> bool:
    """Return whether the prior can map the error of the pictures that it decodes."""
    from bayesinr.codecs.registry.decoders import lossy_decoder

    prior = _loaded(file)
    return prior.kind != EXACT_KIND and lossy_decoder(prior).error_map() is not None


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


def _contents(found: container.Container) -> dict[str, Any]:
    if source := found.source:
        is_deep, has_alpha, bands, pages = (
            source.is_deep,
            source.has_alpha,
            source.bands,
            source.pages,
        )
        is_lossless = not source.max_error
    else:
        is_deep, has_alpha = container.Section.RANGE in found.sections, found.has_alpha
        bands, pages = len(found.bands), len(found.pages)
        is_lossless = bool(found.exact and found.exact.is_lossless)
    fields: dict[str, Any] = {
        "colour": "grey" if found.colour == container.Colour.GREY else "RGB",
        "depth": 16 if is_deep else 8,
        "alpha": has_alpha,
        "further_bands": bands,
        "pages": 1 + pages,
    }
    if form := found.form:
        dtype = {"u": "uint", "i": "int", "f": "float"}.get(form.dtype[1])
        fields["depth"] = bits = 8 * int(form.dtype[2])
        fields |= {
            "shape": [*form.shape],
            "axes": form.axes or None,
            "dtype": f"{dtype}{bits}" if dtype else "bool",
        }
    elif scale := found.sections.get(container.Section.SCALE):
        fields["depth"] = 8 * int(dtype_of(scale[0])[2])
    is_known = not source or source.is_drawable or form
    return (fields if is_known else dict.fromkeys(fields)) | {
        "lossless": is_lossless,
        "source": source and source.suffix,
    }


def _of_compressed(data: Blob, prior: PriorFile, max_pixels: int) -> dict[str, Any]:
    found, kind = container.unpack(data, max_pixels), kind_of(prior)
    found.check_tiles()
    sizes, coding, bits = Counter[str](), dict[str, Any](), defaultdict[str, float](float)
    for part in reversed(found.parts()):  # So that the facts are the first one's.
        if source := part.source:
            coding = {"max_error": source.max_error, "packing": source.packing.name.lower()}
            sizes.update(samples=len(part.payload))
            continue
        for piece in reversed(part.with_one_payload_each()):
            coding, own, shares = describe(piece, kind, lambda: _loaded(prior))
            sizes.update(own)
            for name, share in shares.items():
                bits[name] += share
    if lossy := next((x.lossy_tiles for x in found.parts() if x.lossy_tiles), None):
        sizes.update(index=len(lossy.index.pack_index()))
        shape = [1, lossy.tiling.rows, lossy.tiling.columns, 3 if found.has_colour else 1]
        coding = coding | {"tiles": lossy.tiling.total, "tile_shape": shape}
    sizes.update(container.section_sizes(found))
    if tiles := found.tiles:
        sizes.update(samples=len(tiles.data), index=len(tiles.pack_index()))
        coding = coding | {
            "tiles": len(tiles.lengths),
            "tile_shape": [*tiles.shapes[0]] if tiles.shapes else None,
        }
    return {
        "type": "image",
        "format_version": container.version_of(data),
        "width": found.width,
        "height": found.height,
        **_contents(found),
        "srgb": found.srgb,
        "prior": prior.name,
        "shipped_as": prior.shipped_as,
        "prior_id": container.prior_id(data[:8]).hex(),
        "reference_id": found.reference.hex() if found.reference else None,
        "kind": kind,
        **coding,
        "bytes": len(data),
        "bpp": round(8 * len(data) / found.pixels, 4),
        "header_bytes": len(data) - sum(sizes.values()),
        **{f"{name}_bytes": size for name, size in sizes.items()},
        **({"kl_budget_bits": round(sum(bits.values()))} if bits else {}),
        **{f"kl_budget_{name}_bits": round(share, 1) for name, share in bits.items()},
    }


def _opened(
    data: Blob, prior: PriorFile, beside: Path, references: list[Path], max_pixels: int
) -> "Opened":
    from bayesinr.pipeline.opened import Drawing, open_file
    from bayesinr.pipeline.references import References

    return open_file(
        data, prior, beside, Drawing(max_pixels=max_pixels, references=References(references))
    )


def _draw(opened: "Opened", path: Path, flag: str) -> tuple[bytes, float]:
    from bayesinr.image.heat import heat_picture
    from bayesinr.io.writing import format_for, image_file
    from bayesinr.pipeline.lossy import bits_map, error_map
    from bayesinr.runtime.threads import Threads, available_cores

    kind = format_for(path)
    if opened.container.exact or opened.container.source:
        raise ConfigError("it is lossless or bounded, and a map is drawn only of a lossy file")
    with Threads(available_cores()) as threads:
        amounts = bits_map(opened, threads) if flag == "--bits-map" else error_map(opened, threads)
    picture, white = heat_picture(amounts)
    return image_file(picture, kind)[0], round(white, 3)
