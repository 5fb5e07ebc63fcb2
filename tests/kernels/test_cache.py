"""The kernel cache gives code back quickly, and never when what it was compiled from changed."""

import compileall
import shutil
from collections import namedtuple
from importlib import import_module
from pathlib import Path

import pytest
from helpers import ROOT, python

from bayesinr.kernels.cache import code_key, numba_version
from bayesinr.kernels.jit import Kernel, kernel

# The constant is imported in a way that only Python itself would follow.
TOY = """
from importlib import import_module
from bayesinr.kernels.jit import kernel
FACTOR = import_module("toy.constants").FACTOR
@kernel
def scaled(x):
    return FACTOR * x
"""
CALL = """
import sys
from toy.scaling import scaled
from bayesinr.kernels.notices import compiled
print(scaled(7), len(compiled), "numba" in sys.modules)
"""


def install(folder, factor, form="source"):
    """Put the package `toy` in a folder, in place of any that is there, and return its path."""
    site = folder / "site"
    shutil.rmtree(site, ignore_errors=True)
    package = site / "toy"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "scaling.py").write_text(TOY)
    (package / "constants.py").write_text(f"FACTOR = {factor}")
    if form == "pyc":
        compileall.compile_dir(package, legacy=True, quiet=1, ddir="where/it/was/built")
        for source in package.glob("*.py"):
            source.unlink()
    if form == "zip":
        return Path(shutil.make_archive(folder / "toy", "zip", site))
    return site


def call(folder, site, first="", cache=None):
    """Return the kernel's result, how many kernels were compiled, and if numba was imported."""
    code = f"import sys; sys.path[:0] = {[str(site), str(ROOT)]}\n{first}\n{CALL}"
    home = str(folder / "home")
    places = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": str(cache or "")}
    process = python("-B", "-c", code, cwd=folder, **places)
    assert process.returncode == 0 and not process.stderr, process.stderr.decode()
    return process.stdout.decode().strip()


@pytest.mark.slow
@pytest.mark.parametrize("form", ["pyc", "zip"])
def test_an_install_without_source_files_uses_the_cache_until_it_is_upgraded(tmp_path, form):
    site = install(tmp_path, 2, form)
    cache = tmp_path / "cache"
    assert call(tmp_path, site, cache=cache) == "14 1 True"
    assert call(tmp_path, site, cache=cache) == "14 0 False"
    assert call(tmp_path, install(tmp_path, 3, form), cache=cache) == "21 1 True"


@pytest.mark.parametrize(("form", "folder"), [("pyc", "site"), ("zip", "home")])
def test_such_an_install_caches_beside_itself_or_else_at_home(tmp_path, form, folder):
    call(tmp_path, install(tmp_path, 2, form))
    (entry,) = tmp_path.rglob("*.nbc")
    assert entry.is_relative_to(tmp_path / folder)


@pytest.mark.slow
def test_another_version_of_a_library_does_not_get_the_code(tmp_path):
    site = install(tmp_path, 2)
    assert call(tmp_path, site) == "14 1 True"
    stop_at_compiling = (
        "from bayesinr.kernels.notices import before_compiling\n"
        "before_compiling.append(lambda: sys.exit(print('compiling')))\n"
    )
    assert call(tmp_path, site, stop_at_compiling) == "14 0 False"
    for library in ("numpy", "llvmlite"):
        upgrade = f"import {library}; {library}.__version__ += '.1'\n"
        assert call(tmp_path, site, upgrade + stop_at_compiling) == "compiling"
    (site / "numba").mkdir()
    (site / "numba" / "__init__.py").write_text("raise AssertionError('numba was imported')")
    (site / "numba" / "_version.py").write_text("get_versions = lambda: {'version': '9.9'}")
    assert call(tmp_path, site, stop_at_compiling) == "compiling"


def test_the_version_that_is_read_without_importing_numba_is_numba_s():
    assert numba_version() == import_module("numba").__version__


MODULE = """
import enum, functools, math, types, typing
import numpy as np
from bayesinr.kernels.jit import part

other = types.ModuleType("other")
other.CONSTANT = 101
other.UNUSED = 201
TABLE = np.zeros(5000)
TABLE[2500] = 102
NESTED = {"taps": [(0, 103)]}
UNUSED = 202

class Kind(enum.IntEnum):
    FIRST = 104

class Base:
    @property
    def size(self): return 105

class Helper(Base):
    @classmethod
    def make(cls): return 106

class Pair(typing.NamedTuple):
    field107: int

@part
def inner(x): return math.floor(x) + 108

@functools.cache
def cached(x=109): return cached(x)

def closed_over(value):
    return lambda: value
closure = closed_over(110)

def function(x):
    def nested(): return NESTED, 111
    return other.CONSTANT, TABLE, Kind.FIRST, Helper, Pair, inner, cached, closure, nested
"""


def function_in(source):
    namespace = {"__name__": "example"}
    exec(source, namespace)
    return namespace["function"]


def key_of(source):
    return code_key(kernel(function_in(source)))


@pytest.mark.parametrize("number", range(101, 112))
def test_the_key_changes_with_anything_that_a_kernel_reaches(number):
    assert key_of(MODULE.replace(str(number), "999")) not in (None, key_of(MODULE))


def test_the_key_changes_with_nothing_else():
    moved = "# A comment moves every line.\n" + MODULE.replace("201", "9").replace("202", "9")
    assert key_of(moved) == key_of(MODULE) is not None


@pytest.mark.parametrize(
    "source",
    [
        "thing = object()\ndef function(): return thing",
        "def function():\n    from bayesinr.entropy.symbols import CERTAIN",
    ],
)
def test_a_kernel_that_reaches_what_cannot_be_hashed_has_no_key(source):
    assert key_of(source) is None


def test_a_kernel_with_no_key_runs_and_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    source = "real = object()\ndef function(x): return x.real + 1"
    assert kernel(function_in(source))(1) == 2
    assert not list(tmp_path.iterdir())


def test_named_tuples_that_differ_in_their_order_do_not_share_code(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    for fields, expected in (("a b", 1), ("b a", 2)):
        first = kernel(function_in("def function(pair): return pair.a"))
        assert first(namedtuple("Pair", fields)(1, 2)) == expected


def test_every_kernel_of_the_package_has_a_key():
    kernels = []
    for path in (ROOT / "bayesinr").rglob("*.py"):
        if "kernels.jit import" in path.read_text():
            module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            kernels += [x for x in vars(module).values() if isinstance(x, Kernel)]
    assert len(kernels) > 40
    assert not [x.function for x in kernels if code_key(x) is None]
