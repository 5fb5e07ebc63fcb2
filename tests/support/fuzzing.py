"""This feeds the parsers nonsense with a right checksum. `scripts/fuzz.py` runs far more of it."""

import json
import re
import warnings
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import safetensors.numpy
from helpers import PINNED, photo
from jpegs import ODD_JPEGS, deflate_frame, inflate_frame, odd_jpeg
from lane_tiles import smooth

import bayesinr
from bayesinr.bitstream import envelope, reader, writer
from bayesinr.bitstream.bound import Bound
from bayesinr.bitstream.container import Section
from bayesinr.bitstream.deflate import deflate, inflate
from bayesinr.bitstream.fields import Cursor, framed
from bayesinr.bitstream.source import Packing, jpeg_pieces
from bayesinr.bitstream.tiles import Tiles
from bayesinr.codecs.exact.encode import ExactEncoder
from bayesinr.codecs.loading import as_prior
from bayesinr.decode.file import open_file
from bayesinr.decode.image_file import restore
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_array
from bayesinr.decode.source import source_thumbnail
from bayesinr.io.formats.jpeg import recompression
from bayesinr.io.layout import deflated, inflated
from bayesinr.priors.store import METADATA_KEY, PriorFile, find_prior, read_prior
from bayesinr.settings import Rectangle

ODD_VALUES = [0, -1, 1, 3, 17, 10**9, 10**40, 1e-300, 0.5, float("nan"), "x", None, True, [], {}]


@cache
def _files():
    patterns = "small-*.bin", "arrays/*.bin", "jpeg/*.bin", "lanes/*.bin"
    paths = sorted(path for pattern in patterns for path in PINNED.glob(pattern))
    files = [path.read_bytes() for path in paths if path.stat().st_size < 10**4]
    return [(data, as_prior(find_prior(envelope.head_of(data), PINNED))) for data in files]


def _mutated(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        at = min(random.randrange(random.choice([8, 24, len(data) + 1])), len(data))
        cut = random.choice([0, 1, 1, 1, 2, 40, len(data)])
        added = random.choice([0, 1, 1, 1, 2, 30])
        data[at : at + cut] = random.choice(
            [random.randbytes(added), b"\xff" * added, bytes(added)]
        )
    return bytes(data)


def _inflated_mutation(whole, random):
    """Of what is deflated, which a change to the file's own bytes would only break."""
    if whole.source and whole.source.packing in (Packing.RASTERS, Packing.DEFLATED):
        layout = inflated((cursor := Cursor(whole.payload)).framed(), 10**6)
        return replace(whole, payload=framed(deflated(_mutated(layout, random))) + cursor.rest())
    if whole.holds_coefficients:
        description, payloads = jpeg_pieces(Cursor(whole.payload).framed())
        if random.random() < 0.7:
            description = deflated(_mutated(inflated(description, 10**6), random))
        else:
            number = random.randrange(len(payloads))
            payloads[number] = _mutated(payloads[number], random)
        return replace(whole, payload=framed(b"".join(map(framed, [description, *payloads]))))
    for kind, skipped in ((Section.TAGS, 1), (Section.METADATA, 0)):
        if (content := whole.sections.get(kind)) and random.random() < 0.7:
            changed = _mutated(inflate(content[skipped:], 10**6, ""), random)
            return whole.adding({kind: content[:skipped] + deflate(changed)})
    return None


def _tiles_mutation(tiles, random):
    """Of one tile or of the index, with every tile's checksum right."""
    parts = [tiles.intact(n) for n in range(len(tiles.lengths))]
    shapes, number = [*tiles.shapes], random.randrange(len(parts))
    if random.random() < 0.7:
        parts[number] = _mutated(parts[number], random) or b"\0"
    else:
        sides = [random.choice([x, x, x, 1, x + 1, 2**13, 2**34]) for x in shapes.pop()]
        shapes += [tuple(sides)] * random.choice([0, 1, 1, 1, 2])
        parts = parts[: random.choice([None, None, number])]
    return Tiles(shapes, [*map(len, parts)], [*map(zlib.crc32, parts)], b"".join(parts))


def fuzz_jpeg(random):
    """Return whether a damaged JPEG was taken apart. If so, it must come back byte for byte."""
    file = odd_jpeg(random.choice(sorted(ODD_JPEGS)))
    for _ in range(random.choice([1, 1, 3])):
        markers = [match.start() for match in re.finditer(rb"\xff[^\0]", file)] or [0]
        place = random.choice([random.randrange(len(file) + 1), random.choice(markers)])
        if random.random() < 0.5:
            place += random.randrange(20)
            byte = random.choice([0, 1, 2, 0x11, 0x44, 0xFF, random.randrange(256)])
            file = file[:place] + bytes([byte]) + file[place + 1 :]
        else:
            file = file[:place] + _mutated(file[place:], random)
    try:
        content = recompression.recompress(file, 200_000, deflate_frame)
    except (bayesinr.FormatError, bayesinr.LimitError) as error:
        assert "\n" not in str(error)
        return False
    assert recompression.restore(content, 200_000, inflate_frame) == file
    return True


def fuzz_coefficients(random):
    """Do what `fuzz_file` does, with only the files that hold a JPEG's coefficients."""
    return fuzz_file(random, [(data, prior) for data, prior in _files() if prior.kind == "jpeg"])


def lanes_file(random, *, is_damaged):
    """Return the file of one tile of any shape in lanes, whose checksum is right in any case."""
    sides = [random.choice([1, 2, 3, 9, 17, 70]) for _ in range(2)]
    shape = (random.choice([2, 3, 9]), *sides, random.choice([2, 3, 5]))
    field = smooth(shape, random.choice([0, 0.01, 1]), random.randrange(99))
    if random.random() < 0.4:
        field = field.repeat(2, 1).repeat(3, 2)[:, : shape[1], : shape[2]]
    samples = (field * random.choice([3, 300, 2**20])).astype(np.int32)
    bound = Bound(random.choice([0, 0, 2]))
    tile = ExactEncoder(is_fast=True).as_predicted(samples, bound, random.choice([1, 2, 16]))
    if is_damaged:
        start = random.choice([1, random.randrange(len(tile))])
        noise = random.randbytes(random.choice([1, 4, len(tile) - start]))
        overwritten = tile[:start] + noise + tile[start + len(noise) :]
        tile = random.choice([overwritten, tile[:start] + _mutated(tile[start:], random)])
    file = bayesinr.compress(np.zeros_like(samples), axes="TYXS", effort="fast")
    whole = reader.unpack(file, 10**6)
    if whole.tiles:
        whole = replace(whole, tiles=Tiles([shape], [len(tile)], [zlib.crc32(tile)], tile))
    else:
        whole = replace(whole, payload=framed(Cursor(whole.payload).framed()) + tile)
    return writer.file_of(replace(whole, payload_version=4), read_prior("exact").hash)


def fuzz_lanes(random):
    """Return whether a damaged tile in lanes decoded. Any other error than ours is raised."""
    try:
        bayesinr.decompress_array(lanes_file(random, is_damaged=True))
    except bayesinr.FormatError as error:
        assert "\n" not in str(error)
        return False
    return True


def fuzz_file(random, files=None):
    """Whether it decoded. Anything but a picture or one of our errors is raised."""
    data, prior = random.choice(files or _files())
    whole, choice = reader.unpack(data, 10**6), random.random()
    tiles = whole.tiles.data if whole.tiles else b""
    if tiles and random.random() < 0.5:
        data = writer.file_of(
            replace(whole, tiles=_tiles_mutation(whole.tiles, random)), prior.hash
        )
    elif choice < 0.3 and (inner := _inflated_mutation(whole, random)):
        data = writer.file_of(inner, prior.hash)
    elif choice < 0.5:
        data = writer.file_of(replace(whole, payload=_mutated(whole.payload, random)), prior.hash)
    else:
        body = data[:2] + _mutated(data[2:3] + data[5 : -4 - len(tiles)], random)
        body = body[:3] + data[3:5] + body[3:]
        data = body + envelope.checksum(body, prior.hash) + tiles
    if partial := random.random() < 0.25:
        data = data[: random.randrange(len(data))] + bytes(random.choice([0, 0, 50]))
    try:
        region, page = random.choice(
            [(None, None)] * 3 + [(Rectangle(1, 1, 2, 2), None), (None, 2)]
        )
        how = DecodeOptions(random.choice([None, None, 7]), partial, False, region, page, 200_000)
        suffix = random.choice([None, ".png", ".tif", ".jpg", ".npy", "array", "lazy"])
        opened = open_file(data, prior, None, how)
        if opened.container.holds_coefficients and random.random() < 0.25:
            source_thumbnail(opened)
        if suffix == "array":
            decode_array(opened)
            return True
        if suffix == "lazy":
            with warnings.catch_warnings(action="ignore", category=bayesinr.LossWarning):
                lazy = bayesinr.open(data, prior=prior, partial=partial, max_pixels=200_000)
                assert lazy[...].shape == lazy.shape
            return True
        restored = restore(opened, suffix)
    except bayesinr.BayesinrError as error:
        assert "\n" not in str(error)
        return False
    width = how.size or (region.width if region else opened.container.width)
    assert opened.container.source or page or restored.size[1] == width
    return True


@cache
def _priors():
    return [
        read_prior(PINNED / "user.safetensors"),
        read_prior(PINNED / "user-mapped.safetensors"),
        read_prior("siren"),
        read_prior("exact"),
        read_prior(PINNED / "user-bayes.safetensors"),
    ]


def fuzz_prior(random, use=0.02):
    """Whether it loaded. Some of those that do are used as well."""
    file, choice = random.choice(_priors()), random.random()
    entry, tensors = file.metadata(), safetensors.numpy.load(file.data)
    name = random.choice(sorted(tensors))
    if choice < 0.4:
        place = random.choice([entry, entry["config"], *(entry["config"][x] for x in _TABLES)])
        place[random.choice([*place, "extra"])] = random.choice(ODD_VALUES)
    elif choice < 0.6:
        tensors[name] = tensors[name].astype(random.choice([np.float32, tensors[name].dtype]))
        odd = [0, -1, 9999, 2**30] + [np.nan, np.inf, 1e-30] * (tensors[name].dtype == np.float32)
        value = np.array(random.choice(odd)).astype(tensors[name].dtype)
        tensors[name].flat[:: random.choice([1, 7, 10**6])] = value
    elif choice < 0.7:
        changed = [tensors[name][1:], tensors[name][None], tensors.pop(name).astype(np.float16)]
        tensors[random.choice([name, "extra"])] = random.choice(changed)
    if entry.pop("checksum", None) and entry["version"] == 2:
        entry["version"] = 1  # Which has no checksum.
    data = safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(entry)})
    if choice >= 0.7:
        at = random.randrange(random.choice([1, 600, 6000]))
        data = data[:at] + _mutated(data[at:], random)
    try:
        prior = as_prior(PriorFile("fuzzed", data))
        if random.random() < use:
            if prior.kind == "exact":
                made = bayesinr.compress(photo(), prior=prior)
                assert (bayesinr.decompress_array(made, prior=prior) == photo()).all()
            else:
                made = bayesinr.compress(photo(5, 6), prior=prior, effort="fast", bytes=30)
                assert bayesinr.decompress(made, prior=prior).size == (6, 5)
    except bayesinr.BayesinrError as error:
        assert "\n" not in str(error)
        return False
    return True


_TABLES = ("network", "posterior", "fit")
