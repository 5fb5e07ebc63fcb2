"""The library in someone else's process, and on someone else's machine."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import PINNED, QUICK_PHOTO, QUICK_SIREN, ROOT, photo, python, quick, save

import bayesinr
from bayesinr.runtime.devices import Machine

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None\n"


@contextmanager
def setting(get, put, value):
    before = get()
    put(value)
    try:
        yield
        assert get() == value
    finally:
        put(before)


def precision(value):
    return setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, value)


MODES = {
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "float64": lambda: setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "device": lambda: torch.device("meta"),
}


def files():
    return quick(photo(128, 128), effort="default", tune="eye"), quick(
        photo(8, 8), prior="siren", bytes=30
    )


def fitted(folder, text):
    (folder / "c.toml").write_text(text)
    images, options = [photo(), photo(top=200)], {"config": folder / "c.toml", "force": True}
    return bayesinr.fit_prior(images, folder / f"{len(list(folder.iterdir()))}.prior", **options)


@pytest.fixture(scope="module")
def expected():
    return files()


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_callers_torch_settings_change_nothing(mode, expected, tmp_path):
    seed = torch.get_rng_state()
    with mode():
        assert files() == expected
        priors = [fitted(tmp_path, text) for text in (QUICK_SIREN, QUICK_PHOTO)]
    assert [prior.history.steps for prior in priors] == [6, 3]
    assert torch.equal(torch.get_rng_state(), seed)


def test_coarse_matrix_products_break_no_file(expected):
    pictures = [*map(bayesinr.decompress, expected)]
    with precision("medium"):
        assert [*map(bayesinr.decompress, expected)] == pictures
        assert [bayesinr.decompress(data).size for data in files()] == [(128, 128), (8, 8)]


def test_a_first_call_under_inference_mode_and_the_new_precision_setting():
    code = """
import bayesinr, numpy, torch
if hasattr(torch.backends, "fp32_precision"):
    torch.backends.fp32_precision = "ieee"
pixels = numpy.arange(128 * 128, dtype="u1").reshape(128, 128)
with torch.inference_mode():
    first = bayesinr.compress(pixels)
assert bayesinr.compress(pixels) == first
"""
    ran = python("-c", code)
    assert ran.returncode == 0, ran.stderr.decode()


def test_calls_from_several_threads_leave_torch_as_it_was(expected):
    def state():
        cudnn = torch.backends.cudnn
        return (
            torch.get_rng_state().tolist(),
            cudnn.enabled,
            cudnn.benchmark,
            torch.get_num_threads(),
        )

    before = state()
    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(lambda _: files(), range(2))] == [expected] * 2
    assert all(isinstance(x, bytes) for x in bayesinr.compress_many([photo(128, 128)] * 2))
    assert state() == before


def test_a_gpu_that_is_absent_or_that_torch_cannot_use(cli, monkeypatch):
    def unusable(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cli("compress", save("a.png"), "--device", "cuda").refused("--device cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", unusable)
    assert Machine("auto").torch_device().type == "cpu"
    assert cli("compress", "a.png", "--device", "cuda").refused("no kernel image", "--device cpu")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_gpu_that_runs_out_of_memory(cli, monkeypatch, error):
    def full(*_):
        raise error

    monkeypatch.setattr("bayesinr.inr.posterior.Posteriors.step", full)
    assert cli("compress", save("a.png"), "--prior", "siren").refused("a.png", "ran out of memory")
    assert cli("fit-prior", "--config", "siren").refused("ran out of memory")


def test_decoding_and_fast_need_no_torch(tmp_path):
    code = f"""
import io, pathlib, bayesinr
from PIL import Image
bayesinr.register_pillow_plugin()
for path in pathlib.Path({str(PINNED)!r}).glob("*.bin"):
    image = Image.open(path).convert("RGB").crop((0, 0, 20, 20))
data = bayesinr.compress(image, effort="fast", psnr=30)
image.save(io.BytesIO(), "BAYESINR", effort="fast")
assert bayesinr.decompress(data).size == (20, 20)
for call in (lambda: bayesinr.SirenPrior, lambda: bayesinr.fit_prior([image])):
    try:
        call()
    except bayesinr.DeviceError as error:
        print(error)
"""
    ran = python("-c", WITHOUT_TORCH + code, cwd=tmp_path)
    assert ran.returncode == 0 and ran.stdout.count(b"needs torch") == 2, ran.stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "works"),
    [
        (("compress", "a.png", "--effort", "fast"), True),
        (("decompress", PINNED / "small-siren.bin", "-o", "b.png"), True),
        (("info", PINNED / "small-photo.bin", "--bits-map", "b.png"), True),
        (("info", "siren"), True),
        (("compress", "deep.png", "deep.tif", "-o", "out", "--copy-others", "--quiet"), True),
        (("compress", "a.png"), False),
        (("compress", "a.png", "--prior", "siren", "--effort", "fast"), False),
        (("fit-prior",), False),
        (("eval", "."), False),
    ],
    ids=str,
)
def test_without_torch_a_command_works_or_says_so_in_one_line(tmp_path, arguments, works):
    save(tmp_path / "a.png")
    for name in ("deep.png", "deep.tif"):
        save(tmp_path / name, photo().sum(2, dtype=np.uint16))
    program = WITHOUT_TORCH + "from bayesinr.cli.app import main; main()"
    ran = python("-c", program, *arguments, cwd=tmp_path)
    assert ran.returncode == (0 if works else 1), ran.stderr.decode()
    assert [b"needs torch" in line for line in ran.stderr.splitlines()] == [True] * (not works)


@pytest.mark.parametrize(
    ("name", "package"), [("a.jpg", "imagecodecs"), ("a.tif", "tifffile")], ids=str
)
def test_a_missing_package_is_named_in_one_line(cli, monkeypatch, name, package):
    save(name)
    monkeypatch.setitem(sys.modules, package, None)
    assert cli("compress", name, "--lossless").refused(name, package, "install it")


def test_the_plugin_works_in_a_forked_worker_and_imports_no_torch():
    code = f"""
import os, sys, bayesinr
from PIL import Image
bayesinr.register_pillow_plugin()
read = lambda: Image.open({str(PINNED / "runs.bin")!r}).tobytes()
pixels = read()
if not os.fork():
    os._exit(read() != pixels or "torch" in sys.modules)
sys.exit(os.wait()[1] != 0)
"""
    assert python("-c", code).returncode == 0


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


def test_source_that_changes_under_a_process_gets_none_of_its_code(tmp_path):
    copy = Copy(tmp_path)
    upgrade = (
        "import pathlib, bayesinr.entropy.range_coder, bayesinr.entropy.symbols as s\n"
        "path = pathlib.Path(s.__file__)\n"
        "path.write_text(path.read_text().replace('ITY_BITS = 16', 'ITY_BITS = 17'))\n"
    )
    assert (copy.run(upgrade), copy.run()) == (["compiling", "76"], ["compiling", "3b"])


def test_a_cache_that_cannot_be_written(tmp_path):
    copy = Copy(tmp_path)
    (copy.package / "entropy" / "__pycache__").touch()  # Permissions would not stop root.
    full = "import os\ndef full(_): raise OSError(28, 'No space')\nos.fsync = full\n"
    assert copy.run(full) == copy.run() == ["compiling", "76"]
    assert list((tmp_path / "home").rglob("*.nbc"))
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").touch()
    assert copy.run() == ["compiling", "76"]


def test_a_warm_cache_is_used_though_it_is_read_only(tmp_path):
    copy = Copy(tmp_path)
    assert copy.run() == ["compiling", "76"]
    read_only = (  # As the system would answer. Permissions would not stop root.
        "import os\n"
        "def refuse(*given, **options): raise OSError(30, 'Read-only file system')\n"
        "os.open = os.mkdir = refuse\n"
    )
    assert copy.run(read_only) == ["76"]
