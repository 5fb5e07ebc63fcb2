"""The facts that `info` prints of a prior or a compressed file, as fields by their names.

A compressed file is a *container* of *parts*, one for each band of each page. A part has a
*payload*, which holds its coded samples, and *sections*, which hold all else. A lossless or bounded
file may hold a whole *source* file. This module imports numpy only when it must load a prior.
"""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from bayesinr.bitstream.container import Colour, Container, Section
from bayesinr.bitstream.envelope import prior_id, version_of
from bayesinr.bitstream.fields import Cursor
from bayesinr.bitstream.form import dtype_of
from bayesinr.bitstream.lossy_tiles import LossyTiles
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.rescaling import rescaling_of
from bayesinr.bitstream.source import Packing, jpeg_pieces
from bayesinr.bitstream.writer import section_sizes
from bayesinr.codecs.description import Description
from bayesinr.codecs.registry.descriptions import describe, describe_coefficients
from bayesinr.codecs.registry.kinds import kind_of
from bayesinr.priors.store import PriorFile
from bayesinr.runtime.blobs import Blob
from bayesinr.sensor import Noise

if TYPE_CHECKING:
    from bayesinr.priors.prior import Prior

Fields = dict[str, Any]
_DEEP_COEFFICIENT_BITS = 12  # A JPEG in blocks has 8 bits a sample, or this many.
_TYPE_NAMES = {"u": "uint", "i": "int", "f": "float"}  # By the letter of a type such as `<u2`.


class _Payloads(NamedTuple):
    """What is known of all of a file's payloads together."""

    settings: Fields  # Those that the first payload was coded with.
    sizes: Counter[str]  # The bytes of each kind of content.
    posterior_bits: dict[str, float]  # The KL budget of each kind of posterior, or of each layer.


def loaded_prior(file: PriorFile) -> "Prior":
    """Return the prior in a file, with its tensors. This imports numpy."""
    from bayesinr.codecs.loading import as_prior

    return as_prior(file)


def prior_facts(file: PriorFile) -> Fields:
    """Return a prior's identity, how it was fitted, and its config."""
    prior = loaded_prior(file)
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


def file_facts(data: Blob, prior: PriorFile, max_pixels: int) -> Fields:
    """Return what a compressed file holds, how it was coded, and where its bytes went."""
    container = unpack(data, max_pixels)
    kind = kind_of(prior)
    container.check_tiles()
    payloads = _describe_payloads(container, prior, kind)
    sizes = _all_sizes(container, payloads.sizes)
    bpp = container.bpp_of(len(data))
    return {
        "type": "image",
        "format_version": version_of(data),
        "width": container.width,
        "height": container.height,
        **_sample_facts(container, max_pixels),
        "lossless": _is_lossless(container),
        "source": container.source.suffix if container.source else None,
        "srgb": container.srgb,
        "prior": prior.name,
        "shipped_as": prior.shipped_as,
        "prior_id": prior_id(data[:8]).hex(),
        "reference_id": container.reference.hex() if container.reference else None,
        "kind": kind,
        **payloads.settings,
        **_noise_facts(container),
        **_tile_facts(container),
        "bytes": len(data),
        "bpp": None if bpp is None else round(bpp, 4),
        "header_bytes": len(data) - sum(sizes.values()),
        **{f"{name}_bytes": size for name, size in sizes.items()},
        **_budget_facts(payloads.posterior_bits),
    }


def _sample_facts(container: Container, max_pixels: int) -> Fields:
    """Return the samples' colour, depth and layout. All are `None` if the file does not say."""
    source = container.source
    if source:
        is_deep = source.is_deep
        has_alpha = source.has_alpha
        further_bands = source.bands
        further_pages = source.pages
    else:
        is_deep = Section.RANGE in container.sections
        has_alpha = container.has_alpha
        further_bands = len(container.bands)
        further_pages = len(container.pages)
    fields: Fields = {
        "colour": "grey" if container.colour == Colour.GREY else "RGB",
        "depth": 16 if is_deep else 8,
        "alpha": has_alpha,
        "further_bands": further_bands,
        "pages": 1 + further_pages,
    }

    form = container.form  # The shape and the type of the array that the samples came in.
    scale = container.sections.get(Section.SCALE)  # Its first byte gives the samples' type.
    if form:
        fields["depth"] = _bits_of(form.dtype)
        fields["shape"] = list(form.shape)
        fields["axes"] = form.axes or None
        fields["dtype"] = _type_name(form.dtype)
    elif scale:
        fields["depth"] = _bits_of(dtype_of(scale[0]))
    elif source and is_deep:
        fields["depth"] = _jpeg_depth(container, max_pixels) or fields["depth"]
    if source and not source.is_drawable and not form:
        return dict.fromkeys(fields)
    return fields


def _jpeg_depth(container: Container, max_pixels: int) -> int | None:
    """Return the bits of a sample if a deep source is a JPEG. This may import numpy."""
    assert container.source
    if container.holds_coefficients:
        return _DEEP_COEFFICIENT_BITS
    packing = container.source.packing
    if packing not in (Packing.STORED, Packing.DEFLATED):
        return None
    from bayesinr.io.formats.jpeg.segments import precision_of
    from bayesinr.io.whole import Whole

    whole = Whole(packing, Cursor(container.payload).framed(), max_pixels)
    return precision_of(whole.join([], compact=False))


def _bits_of(dtype: str) -> int:
    """Return the bits of a sample whose type is written as numpy does, such as `<u2`."""
    return 8 * int(dtype[2])


def _type_name(dtype: str) -> str:
    """Return the name of a type such as `<u2`, which is `uint16`."""
    letter = dtype[1]
    if letter not in _TYPE_NAMES:
        return "bool"
    return f"{_TYPE_NAMES[letter]}{_bits_of(dtype)}"


def _is_lossless(container: Container) -> bool:
    """Return whether the file gives back all that its source had."""
    if container.source:
        return not container.source.max_error
    return bool(container.exact and container.exact.is_lossless)


def _describe_payloads(container: Container, prior: PriorFile, kind: str) -> _Payloads:
    """Return the first payload's settings, and the sums of all the payloads' sizes and budgets."""
    settings: Fields = {}
    sizes: Counter[str] = Counter()
    posterior_bits: dict[str, float] = defaultdict(float)
    for part in reversed(container.parts()):  # So that the first payload's settings are kept.
        source = part.source
        if source:
            settings = {"max_error": source.max_error, "packing": source.packing.name.lower()}
            descriptions = _describe_source(part, settings)
        else:
            pieces = part.with_one_payload_each()
            descriptions = [describe(piece, kind, lambda: loaded_prior(prior)) for piece in pieces]
        for description in reversed(descriptions):
            settings = description.facts
            sizes.update(description.sizes)
            for name, bits in description.posterior_bits.items():
                posterior_bits[name] += bits
    return _Payloads(settings, sizes, posterior_bits)


def _describe_source(container: Container, settings: Fields) -> list[Description]:
    """Return the descriptions of all that a source's payload holds. The first has its settings."""
    if not container.holds_coefficients:
        return [Description(settings, {"samples": len(container.payload)})]
    remainder, payloads = jpeg_pieces(Cursor(container.payload).framed())
    facts = settings | {"jpeg_pictures": len(payloads)}
    return [
        Description(facts, {"remainder": len(remainder)}),
        *map(describe_coefficients, payloads),
    ]


def _noise_facts(container: Container) -> Fields:
    """Return the bound in deviations, and the noise with one number for each channel in turn.

    The numbers are in the values that the source's readers show, as `--noise` takes them.
    """
    record = container.noise
    if record is None:
        return {}
    rescalings = container.rescalings if record.is_estimated else ()  # A given noise is as given.
    models = []
    for volume, bound in enumerate(record.bounds):
        rescaling = rescaling_of(volume, rescalings)
        for turn in bound.models:
            models += [noise if noise.is_zero else rescaling.applied_to(noise) for noise in turn]
    fields: Fields = {
        "max_noise": record.deviations,
        "noise": "estimated" if record.is_estimated else "given",
    }
    names = Noise._fields if record.is_estimated else ("gain", "offset", "read")
    for name in names:
        numbers = [getattr(noise, name) for noise in models]
        if record.is_estimated:  # The further digits of a float32 mean nothing.
            numbers = [float(f"{number:.7g}") for number in numbers]
        fields[f"noise_{name}"] = numbers
    return fields


def _first_lossy_tiles(container: Container) -> LossyTiles | None:
    """Return the lossy tiles of the first part that has any."""
    return next((part.lossy_tiles for part in container.parts() if part.lossy_tiles), None)


def _all_sizes(container: Container, payload_sizes: Counter[str]) -> Counter[str]:
    """Return the bytes of each kind of content: the payloads', the sections' and the tiles'."""
    sizes = payload_sizes.copy()
    lossy_tiles = _first_lossy_tiles(container)
    if lossy_tiles:
        sizes["index"] += len(lossy_tiles.index.pack_index())
    sizes.update(section_sizes(container))
    if container.tiles:
        sizes["samples"] += len(container.tiles.data)
        sizes["index"] += len(container.tiles.pack_index())
    return sizes


def _tile_facts(container: Container) -> Fields:
    """Return the number of tiles and their (pages, rows, columns, channels), if there are tiles."""
    exact_tiles = container.tiles
    if exact_tiles:
        shape = list(exact_tiles.shapes[0]) if exact_tiles.shapes else None
        return {"tiles": len(exact_tiles.lengths), "tile_shape": shape}
    lossy_tiles = _first_lossy_tiles(container)
    if lossy_tiles:
        tiling = lossy_tiles.tiling
        channels = 3 if container.has_colour else 1
        return {"tiles": tiling.total, "tile_shape": [1, tiling.rows, tiling.columns, channels]}
    return {}


def _budget_facts(posterior_bits: dict[str, float]) -> Fields:
    """Return the whole KL budget and then each of its shares, if the file codes any posterior."""
    if not posterior_bits:
        return {}
    fields: Fields = {"kl_budget_bits": round(sum(posterior_bits.values()))}
    for name, bits in posterior_bits.items():
        fields[f"kl_budget_{name}_bits"] = round(bits, 1)
    return fields
