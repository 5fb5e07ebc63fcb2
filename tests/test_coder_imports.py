"""Among the kernels, the entropy coders and the `exact` codec, imports point one way."""

import ast

from helpers import ROOT

PACKAGES = ["kernels", "entropy", "codecs/exact"]
ENCODING = {
    "entropy.trellis",
    "entropy.viterbi",
    *(f"codecs.exact.{x}" for x in ["encode", "examples", "extremes", "mapping", "train"]),
}


def import_graph():
    """Return the modules that each of these packages' modules imports, in a function or not."""
    graph = {}
    for package in PACKAGES:
        for path in (ROOT / "bayesinr" / package).glob("*.py"):
            imported = set()
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom):
                    home = node.module.removeprefix("bayesinr.")
                    imported |= {home, *(f"{home}.{alias.name}" for alias in node.names)}
            graph[f"{package.replace('/', '.')}.{path.stem}"] = imported
    return graph


def test_only_a_module_that_encodes_imports_another_that_does():
    graph = import_graph()
    importers = {module for module, imported in graph.items() if imported & ENCODING}
    assert importers and importers <= ENCODING <= graph.keys()
