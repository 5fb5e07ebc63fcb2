"""What the codecs and decoding import, read from the source, so imports in functions count too."""

import ast
from functools import cache
from graphlib import TopologicalSorter

import pytest
from helpers import ROOT

REGISTRY = "bayesinr.codecs.registry"
# Every encoder needs one of the first two, every trainer the third, and every fit torch.
ENCODING_ROOTS = {"bayesinr.codecs.job", "bayesinr.codecs.encoder", "bayesinr.training", "torch"}


@cache
def import_graph():
    """Return the names that each of the package's modules imports, by the module's name."""
    paths = {}
    for path in (ROOT / "bayesinr").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        paths[name.removesuffix(".__init__")] = path
    graph = {}
    for name, path in paths.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    imported.add(submodule if submodule in paths else node.module)
        graph[name] = imported
    return graph


def reached_from(start):
    """Return every module that `start` may import, with the packages that those are in."""
    reached = set()
    waiting = [start]
    while waiting:
        name = waiting.pop()
        if name in reached:
            continue
        reached.add(name)
        waiting.extend(import_graph().get(name, ()))
        package = name.rpartition(".")[0]
        if package.startswith("bayesinr."):
            waiting.append(package)
    return reached


@pytest.mark.parametrize("use", ["decoders", "descriptions", "configs"])
def test_reading_a_file_reaches_nothing_that_encodes_or_trains(use):
    reached = reached_from(f"{REGISTRY}.{use}")
    assert any(name.startswith("bayesinr.codecs.photo.") for name in reached)
    assert not reached & ENCODING_ROOTS


def test_decoding_reaches_nothing_that_encodes_or_trains():
    starts = [name for name in import_graph() if name.startswith("bayesinr.decode.")]
    reached = set().union(*map(reached_from, [*starts, "bayesinr.lazy"]))
    assert "bayesinr.codecs.photo.decode" in reached
    assert not reached & {"bayesinr.encode", "bayesinr.bitstream.writer", *ENCODING_ROOTS}


def test_encoding_reaches_no_trainer():
    reached = reached_from(f"{REGISTRY}.encoders")
    assert "bayesinr.codecs.photo.encode" in reached
    assert "bayesinr.training.trainer" not in reached


def test_no_modules_of_the_package_import_each_other_in_a_circle():
    graph = import_graph()
    order = list(TopologicalSorter(graph).static_order())  # It raises if there is a circle.
    assert set(graph) <= set(order)
