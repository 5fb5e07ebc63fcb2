"""A copy of the package uses its kernel cache, and copes with one that is damaged or full."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, python


class Copy:
    """The package in a folder of its own, with an empty cache."""

    CODE = """
from bayesinr.kernels.notices import before_compiling
from bayesinr.entropy.range_coder import RangeCoder
before_compiling.append(lambda: print("compiling"))
coder = RangeCoder()
coder.code_bit(False, 30000)
print(coder.written().hex())
"""

    def __init__(self, folder):
        self.folder, self.package = folder, Path(folder, "bayesinr")
        ignored = shutil.ignore_patterns("__pycache__", "shipped")
        shutil.copytree(ROOT / "bayesinr", self.package, ignore=ignored)

    def run(self, first=""):
        home = str(self.folder / "home")
        folders = {"XDG_CACHE_HOME": home, "HOME": home, "NUMBA_CACHE_DIR": ""}
        ran = python("-B", "-c", first + self.CODE, cwd=self.folder, **folders)
        assert ran.returncode == 0 and not ran.stderr, ran.stderr.decode()
        return ran.stdout.decode().split()


@pytest.mark.slow
def test_the_cache_is_used_until_it_is_damaged_or_an_imported_module_changes(tmp_path):
    copy = Copy(tmp_path)
    assert (copy.run(), copy.run()) == (["compiling", "76"], ["76"])
    (entry,) = tmp_path.rglob("*.nbc")
    for content in (b"", entry.read_bytes()[:-9] + bytes(9)):
        entry.write_bytes(content)
        assert copy.run() == ["compiling", "76"]
    symbols = copy.package / "entropy" / "symbols.py"
    symbols.write_text(
        symbols.read_text().replace("PROBABILITY_BITS = 16", "PROBABILITY_BITS = 17")
    )
    assert copy.run() == ["compiling", "3b"] and len([*tmp_path.rglob("*.nbc")]) == 1


@pytest.mark.slow
def test_source_that_changes_under_a_process_gets_none_of_its_code(tmp_path):
    copy = Copy(tmp_path)
    upgrade = (
        "import pathlib, bayesinr.entropy.range_coder, bayesinr.entropy.symbols as s\n"
        "path = pathlib.Path(s.__file__)\n"
        "path.write_text(path.read_text().replace('ITY_BITS = 16', 'ITY_BITS = 17'))\n"
    )
    assert (copy.run(upgrade), copy.run()) == (["compiling", "76"], ["compiling", "3b"])


@pytest.mark.slow
def test_a_cache_that_cannot_be_written(tmp_path):
    copy = Copy(tmp_path)
    (copy.package / "entropy" / "__pycache__").touch()  # Permissions would not stop root.
    full = "import os\ndef full(_): raise OSError(28, 'No space')\nos.fsync = full\n"
    assert copy.run(full) == copy.run() == ["compiling", "76"]
    assert list((tmp_path / "home").rglob("*.nbc"))
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").touch()
    assert copy.run() == ["compiling", "76"]


@pytest.mark.slow
def test_a_warm_cache_is_used_though_it_is_read_only(tmp_path):
    copy = Copy(tmp_path)
    assert copy.run() == ["compiling", "76"]
    read_only = (  # As the system would answer. Permissions would not stop root.
        "import os\n"
        "def refuse(*given, **options): raise OSError(30, 'Read-only file system')\n"
        "os.open = os.mkdir = refuse\n"
    )
    assert copy.run(read_only) == ["76"]
