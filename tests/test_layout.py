"""Imports point one way."""

import ast

from helpers import PINNED, ROOT, python

from bayesinr.codecs.registry.kinds import KINDS

# A part may import itself, and those of earlier layers.
LAYERS = [
    {"errors", "losses", "progress", "step_size"},
    {"limits"},
    {"settings"},
    {"runtime"},
    {"kernels", "image", "curves"},
    {"entropy"},
    {"bitstream"},
    {"priors", "io"},
    {"inr", "web"},
    {"training"},
    {"codecs", "signals"},
    {"decode"},
    {"encode"},
    {"archive", "lazy", "zarr"},
    {"evaluation", "prior_fitting"},
    {"api"},
    {"plugin"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def imports():
    """Pairs of module names, each split at its dots, without the package's."""
    for path in (ROOT / "bayesinr").rglob("*.py"):
        importer = path.relative_to(ROOT / "bayesinr").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bayesinr"):
                for name in node.names:
                    home = node.module.split(".")[1:]
                    yield importer, (*(home or ["__init__"] * (name.name not in DEPTH)), name.name)


def test_a_part_imports_only_earlier_layers():
    pairs = {(a[0], b[0]) for a, b in imports()}
    assert not [(a, b) for a, b in pairs if a != b and DEPTH[a] <= DEPTH[b]]


def test_only_the_registry_imports_a_codec():
    into = [(a, b) for a, b in imports() if b[0] == "codecs" and b[1] in KINDS]
    assert {a[:2] for a, b in into if a[:2] != b[:2]} == {("codecs", "registry")}


def test_decoding_imports_nothing_that_fits():
    code = f"""
import pathlib, sys
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_picture
for path in pathlib.Path({str(PINNED)!r}).glob("small-*.bin"):
    decode_picture(open_file(path.read_bytes(), None, path.parent, DecodeOptions()))
print(*sys.modules)
"""
    modules = python("-c", code).stdout.decode().split()
    assert {f"bayesinr.codecs.{kind}.decode" for kind in KINDS} <= set(modules)
    fitting = {
        "encode",
        "encoder",
        "train",
        "training",
        "fit",
        "model",
        "learning",
        "gradient",
        "eye",
    }
    assert not [x for x in modules if x.startswith("bayesinr") and fitting & set(x.split("."))]
    assert "torch" not in modules
