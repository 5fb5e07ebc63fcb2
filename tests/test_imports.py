"""The package's imports point one way, and decoding reaches nothing that encodes or trains.

The graph is read from the source, so an import counts wherever it stands: at the top of a module,
inside a function, or under `TYPE_CHECKING`. The last kind never runs, but whoever reads the module
still has to know the other one. `from package import module` is an import of that module.

Each rule is a function that returns its violations. One test asserts that the package has none, and
another adds one wrong import to the graph and asserts that the rule finds it.
"""

import ast
from collections import deque
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest
from helpers import PINNED, ROOT, python

from bayesinr.codecs.registry.kinds import KINDS

PACKAGE = "bayesinr"
REGISTRY = "bayesinr.codecs.registry"
CODECS = [f"bayesinr.codecs.{kind}" for kind in KINDS]

# A *part* is a folder or a module at the top of the package. It may import itself, and the parts of
# earlier layers.
LAYERS = [
    {"errors", "losses", "progress", "step_size"},
    {"limits", "sensor"},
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
    {"archive", "lazy", "chunks"},
    {"zarr", "numcodecs"},
    {"evaluation", "prior_fitting"},
    {"api"},
    {"plugin"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}

# No file is written, and nothing is fitted, without one of these. Any module from which the graph
# leads to one of them is taken to encode or to train, whatever it is called.
FOUNDATIONS_OF_ENCODING = [
    "bayesinr.encode",
    "bayesinr.bitstream.writer",
    "bayesinr.codecs.encoder",
    "bayesinr.codecs.job",
    "bayesinr.entropy.trellis",
    "bayesinr.entropy.viterbi",
    "bayesinr.kernels.backprop",
    "bayesinr.training",
    "torch",
]
# A module may also help an encoder and import none of those. Its name then gives it away.
WORDS_OF_ENCODING = {
    *("encode", "encoder", "encoders", "writer", "search", "eye"),
    *("train", "trainers", "training", "fit", "fitting", "model", "learning", "gradient"),
}

# Within these three folders, only the modules below encode.
CODERS = ["bayesinr.kernels", "bayesinr.entropy", "bayesinr.codecs.exact"]
CODERS_THAT_ENCODE = {
    "bayesinr.entropy.trellis",
    "bayesinr.entropy.viterbi",
    "bayesinr.codecs.exact.encode",
    "bayesinr.codecs.exact.examples",
    "bayesinr.codecs.exact.extremes",
    "bayesinr.codecs.exact.lanes.encode",
    "bayesinr.codecs.exact.lanes.fit",
    "bayesinr.codecs.exact.lanes.points",
    "bayesinr.codecs.exact.mapping",
    "bayesinr.codecs.exact.noise_levels",
    "bayesinr.codecs.exact.noise_rounding",
    "bayesinr.codecs.exact.saturation",
    "bayesinr.codecs.exact.train",
}


def imports_in(source, package, modules):
    """Return the names of the modules that some source code imports.

    The code lies in `package`. `modules` tells an imported module from any other imported name.
    """
    imported = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{home}.{alias.name}"
                imported.add(submodule if submodule in modules else home)
    return imported


@cache
def import_graph():
    """Return the modules that each of the package's modules imports, other libraries' included."""
    paths = {}
    for path in (ROOT / PACKAGE).rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        paths[name.removesuffix(".__init__")] = path
    graph = {}
    for name, path in paths.items():
        package = ".".join(path.parent.relative_to(ROOT).parts)
        graph[name] = imports_in(path.read_text("utf-8"), package, paths)
    return graph


def is_within(module, *packages):
    """Return whether a module is one of these, or lies inside one."""
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def edges_of(graph):
    """Return each import of one of the package's modules, as (importer, imported)."""
    return [
        (importer, imported)
        for importer in sorted(graph)
        for imported in sorted(graph[importer])
        if is_within(imported, PACKAGE)
    ]


def routes_from(graph, *packages):
    """Return a shortest chain of imports to every module that these packages or modules reach.

    Importing a module also runs the `__init__.py` of each folder above it. The package's own is
    left out, since it imports the public names only when they are used.
    """
    routes = {module: [module] for module in sorted(graph) if is_within(module, *packages)}
    waiting = deque(routes)
    while waiting:
        module = waiting.popleft()
        following = sorted(graph.get(module, ()))
        folder = module.rpartition(".")[0]
        if folder in graph and folder != PACKAGE:
            following.append(folder)
        for imported in following:
            if imported not in routes:
                routes[imported] = [*routes[module], imported]
                waiting.append(imported)
    return routes


def part_of(module):
    """Return the part of the package that a module is in."""
    return "__init__" if module == PACKAGE else module.split(".")[1]


def has_a_word_of_encoding(module):
    """Return whether one of the package's modules, or a folder above it, is named for encoding."""
    return is_within(module, PACKAGE) and not WORDS_OF_ENCODING.isdisjoint(module.split("."))


def imports_against_the_layers(graph):
    """Return the imports of another part that is not in an earlier layer."""
    violations = []
    for importer, imported in edges_of(graph):
        part = part_of(importer)
        other_part = part_of(imported)
        if part != other_part and DEPTH[other_part] >= DEPTH[part]:
            violations.append((importer, imported))
    return violations


def modules_in_a_circle(graph):
    """Return some modules that import each other in a circle, or an empty list."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def imports_of_a_codec_past_the_registry(graph):
    """Return the imports of a codec's module from anywhere but that codec and the registry."""
    return [
        (importer, imported)
        for importer, imported in edges_of(graph)
        for codec in CODECS
        if is_within(imported, codec) and not is_within(importer, codec, REGISTRY)
    ]


def routes_from_reading(graph):
    """Return a chain of imports to every module that decoding or describing a file may need."""
    lookups = [f"{REGISTRY}.{use}" for use in ("decoders", "descriptions", "configs")]
    return routes_from(graph, "bayesinr.decode", "bayesinr.lazy", *lookups)


def routes_from_reading_to_encoding(graph):
    """Return the chains of imports from reading a file to a foundation of encoding, or to torch."""
    return [
        route
        for module, route in routes_from_reading(graph).items()
        if is_within(module, *FOUNDATIONS_OF_ENCODING)
    ]


def routes_from_reading_to_a_helper_of_encoding(graph):
    """Return the chains of imports from reading a file to a module that is named for encoding."""
    return [
        route
        for module, route in routes_from_reading(graph).items()
        if has_a_word_of_encoding(module) or module in CODERS_THAT_ENCODE
    ]


def routes_from_encoding_to_a_trainer(graph):
    """Return the chain of imports, if any, from encoding to the interface of every trainer."""
    routes = routes_from(graph, "bayesinr.encode", f"{REGISTRY}.encoders")
    return routes.get("bayesinr.training.trainer", [])


def imports_of_an_encoding_coder_by_another(graph):
    """Return the imports of a coder that encodes by one that is not known to."""
    return [
        (importer, imported)
        for importer, imported in edges_of(graph)
        if is_within(importer, *CODERS)
        and importer not in CODERS_THAT_ENCODE
        and imported in CODERS_THAT_ENCODE
    ]


# For each rule, some imports that would break it, as (importer, imported).
WRONG_IMPORTS = {
    imports_against_the_layers: [
        ("bayesinr.training.pool", "bayesinr.encode.plan"),
        ("bayesinr.priors.store", "bayesinr.io.reading"),
        ("bayesinr.decode.file", "bayesinr"),
    ],
    modules_in_a_circle: [
        ("bayesinr.decode.options", "bayesinr.decode.picture"),
        ("bayesinr.io.formats.png.chunks", "bayesinr.io.registry"),
    ],
    imports_of_a_codec_past_the_registry: [
        ("bayesinr.encode.lossy", "bayesinr.codecs.photo.payload"),
        ("bayesinr.codecs.bayes.decode", "bayesinr.codecs.photo"),
    ],
    routes_from_reading_to_encoding: [
        ("bayesinr.decode.lossless", "bayesinr.encode.lossless"),
        ("bayesinr.image.lanczos", "torch.nn.functional"),
        ("bayesinr.codecs.photo", "bayesinr.codecs.photo.refine"),
        ("bayesinr.codecs.photo.passes", "bayesinr.codecs.photo.quantiser"),
        ("bayesinr.codecs.siren.decode", "bayesinr.inr.posterior"),
    ],
    routes_from_reading_to_a_helper_of_encoding: [
        ("bayesinr.codecs.bayes.decode", "bayesinr.codecs.bayes.search.recipes"),
        ("bayesinr.codecs.exact.decode", "bayesinr.codecs.exact.mapping"),
    ],
    routes_from_encoding_to_a_trainer: [
        ("bayesinr.codecs.photo.encode", "bayesinr.codecs.photo.train"),
    ],
    imports_of_an_encoding_coder_by_another: [
        ("bayesinr.entropy.indices", "bayesinr.entropy.trellis"),
    ],
}


@pytest.mark.parametrize("rule", WRONG_IMPORTS)
def test_the_package_has_no(rule):
    assert rule(import_graph()) == []


@pytest.mark.parametrize(
    ("rule", "importer", "imported"),
    [(rule, *wrong) for rule, imports in WRONG_IMPORTS.items() for wrong in imports],
)
def test_a_rule_finds_a_wrong_import(rule, importer, imported):
    graph = import_graph()
    assert rule(graph | {importer: graph[importer] | {imported}})


@pytest.mark.parametrize(
    ("source", "imported"),
    [
        ("import top.inner.module as other", "top.inner.module"),
        ("from top.inner.module import function", "top.inner.module"),
        ("from top.inner import module", "top.inner.module"),
        ("from top.inner import function", "top.inner"),
        ("from . import module", "top.inner.module"),
        ("from ..other import function", "top.other"),
        ("def function():\n    import torch", "torch"),
        ("if TYPE_CHECKING:\n    from torch import Tensor", "torch"),
    ],
)
def test_every_form_of_import_is_seen(source, imported):
    assert imports_in(source, "top.inner", {"top.inner", "top.inner.module"}) == {imported}


def test_the_rules_name_modules_that_exist():
    """A rule about a module that has been renamed would hold for ever."""
    graph = import_graph()
    assert set(map(part_of, graph)) == set(DEPTH)
    named = {*FOUNDATIONS_OF_ENCODING, *CODERS, *CODERS_THAT_ENCODE} - {"torch"}
    assert named <= set(graph)
    assert {imported for _, imported in edges_of(graph)} <= set(graph)


@pytest.mark.parametrize("use", ["decoders", "descriptions", "configs", "encoders", "trainers"])
def test_each_part_of_the_registry_leads_to_the_codecs(use):
    routes = routes_from(import_graph(), f"{REGISTRY}.{use}")
    assert "bayesinr.codecs.photo" in routes


def test_every_encoder_and_trainer_rests_on_a_foundation_of_encoding():
    graph = import_graph()
    entries = graph[f"{REGISTRY}.encoders"] | graph[f"{REGISTRY}.trainers"]
    for codec in CODECS:
        codec_entries = [module for module in entries if is_within(module, codec)]
        assert len(codec_entries) >= 2, codec
        for entry in codec_entries:
            reached = routes_from(graph, entry)
            assert any(is_within(module, *FOUNDATIONS_OF_ENCODING) for module in reached), entry


DECODING = """
import pathlib, sys
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_picture
pinned = pathlib.Path(sys.argv[1])
for path in [*pinned.glob("small-*.bin"), *pinned.glob("jpeg/*.bin")]:
    decode_picture(open_file(path.read_bytes(), None, path.parent, DecodeOptions()))
print(*sys.modules)
"""


@pytest.mark.slow
def test_a_process_that_decodes_loads_only_what_the_graph_says():
    """This covers what the source does not show: `import_module`, and other libraries' imports."""
    loaded = set(python("-c", DECODING, PINNED).stdout.decode().split())
    assert {f"{codec}.decode" for codec in CODECS} <= loaded
    assert "torch" not in loaded
    loaded_of_package = {module for module in loaded if is_within(module, PACKAGE)}
    assert loaded_of_package <= {PACKAGE, *routes_from(import_graph(), "bayesinr.decode")}
