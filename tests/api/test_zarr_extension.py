"""The page and the schema for Zarr's registry of extensions describe the codec as it is."""

import json
import re
from dataclasses import fields

import jsonschema
import pytest
from helpers import ROOT

import bayesinr
from bayesinr.chunks import ChunkCoder
from bayesinr.zarr import BayesinrCodec

FOLDER = ROOT / "docs" / "zarr-extension"
PAGE = (FOLDER / "README.md").read_text("utf-8")
SCHEMA = json.loads((FOLDER / "schema.json").read_text("utf-8"))


def test_both_have_every_setting():
    settings = {setting.name for setting in fields(ChunkCoder)}
    assert SCHEMA["properties"]["configuration"]["properties"].keys() == settings
    assert settings <= set(re.findall(r"^\| `(\w+)` \|", PAGE, re.M))


def test_the_schema_takes_the_example_and_what_the_codec_writes():
    (example,) = json.loads(re.search(r"```json(.*?)```", PAGE, re.S)[1])["codecs"]
    assert BayesinrCodec.from_dict(example).to_dict() == example
    with_prior = BayesinrCodec(max_error=0.5, effort="fast", prior="exact").to_dict()
    with_noise = BayesinrCodec(max_noise=0.5, noise=(2, 100, 3)).to_dict()
    for entry in (example, with_prior, with_noise, {"name": "bayesinr"}):
        jsonschema.validate(entry, SCHEMA)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_error": -1},
        {"effort": "x"},
        {"level": 1},
        {"max_noise": 1},
        {"noise": [2, 100, 3]},
        {"max_noise": 1, "noise": [2, 100]},
        {"max_noise": 1, "noise": [2, 100, 3], "max_error": 1},
    ],
)
def test_the_schema_refuses_what_the_codec_does(settings):
    entry = {"name": "bayesinr", "configuration": settings}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(entry, SCHEMA)
    with pytest.raises(bayesinr.BayesinrError):
        BayesinrCodec.from_dict(entry)
