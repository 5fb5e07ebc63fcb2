"""Nonsense for both parsers, with the checksum repaired. `scripts/fuzz.py` runs far more of it."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import safetensors.numpy
from helpers import PINNED, photo

import bayesinr
from bayesinr.codecs.loading import as_prior
from bayesinr.format import container
from bayesinr.format.container import Section
from bayesinr.format.deflate import deflate, inflate
from bayesinr.format.fields import Cursor, framed
from bayesinr.format.source import Packing
from bayesinr.pipeline.decode import restore
from bayesinr.pipeline.opened import Drawing, open_file
from bayesinr.priors.store import METADATA_KEY, PriorFile, find_prior, read_prior
from bayesinr.sources.layout import deflated, inflated

ODD_VALUES = [0, -1, 1, 3, 17, 10**9, 10**40, 1e-300, 0.5, float("nan"), "x", None, True, [], {}]


@cache
def _files():
    files = [path.read_bytes() for path in sorted(PINNED.glob("small-*.bin"))]
    return [(data, as_prior(find_prior(data, PINNED))) for data in files]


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
    for kind, skipped in ((Section.TAGS, 1), (Section.METADATA, 0)):
        if (content := whole.sections.get(kind)) and random.random() < 0.7:
            changed = _mutated(inflate(content[skipped:], 10**6, ""), random)
            return whole.adding({kind: content[:skipped] + deflate(changed)})
    return None


def fuzz_file(random):
    """Whether it decoded. Anything but a picture or one of our errors is raised."""
    data, prior = random.choice(_files())
    whole, choice = container.unpack(data, 10**6), random.random()
    if choice < 0.3 and (inner := _inflated_mutation(whole, random)):
        data = container.pack(inner, prior.hash)
    elif choice < 0.5:
        data = container.pack(replace(whole, payload=_mutated(whole.payload, random)), prior.hash)
    else:
        body = data[:2] + _mutated(data[2:3] + data[5:-4], random)
        body = body[:3] + data[3:5] + body[3:]
        data = body + container._checksum(body, prior.hash)
    if partial := random.random() < 0.25:
        data = data[: random.randrange(len(data))] + bytes(random.choice([0, 0, 50]))
    try:
        how = Drawing(random.choice([None, None, 7]), partial, max_pixels=200_000)
        suffix = random.choice([None, ".png", ".tif", ".jpg"])
        restored = restore(opened := open_file(data, prior, None, how), suffix)
    except bayesinr.BayesinrError as error:
        assert "\n" not in str(error)
        return False
    assert opened.container.source or restored.size[1] == (how.size or opened.container.width)
    return True


@cache
def _priors():
    return [
        read_prior(PINNED / "user.safetensors"),
        read_prior(PINNED / "user-mapped.safetensors"),
        read_prior("siren"),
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
            made = bayesinr.compress(photo(5, 6), prior=prior, effort="fast", bytes=30)
            assert bayesinr.decompress(made, prior=prior).size == (6, 5)
    except bayesinr.BayesinrError as error:
        assert "\n" not in str(error)
        return False
    return True


_TABLES = ("network", "posterior", "fit")
