"""A command loads only what it uses, and its quick exit keeps its output and its status."""

import pytest
from helpers import photo, python, quick

UNUSED = {"tqdm", "numba", "torch", "numpy.ma", "bayesinr.cli.fit_prior", "PIL.PdfImagePlugin"}


@pytest.mark.slow
def test_a_photo_goes_there_and_back_without_the_modules_that_it_does_not_use(tmp_path):
    (tmp_path / "a.bin").write_bytes(quick(photo()))
    program = (
        "import atexit, sys\n"
        "from bayesinr.cli import app\n"
        "run = app.run\n"
        "app.run = lambda _: (atexit.register(lambda: print(*sys.modules)), run(None))\n"
        "app.main()"
    )
    commands = [
        ["decompress", "a.bin", "-o", "a.png", "--force"],
        ["compress", "a.png", "-o", "b.bin", "--effort", "fast", "--device", "cpu", "--force"],
    ]
    for command in commands:
        for _attempt in range(2):  # The first run may have to compile a kernel, with numba.
            ran = python("-c", program, *command, cwd=tmp_path)
            modules = set(ran.stdout.decode().split())
            if "numba" not in modules:
                break
        assert ran.returncode == 0 and "numpy" in modules
        assert not modules & UNUSED


@pytest.mark.parametrize(
    ("arguments", "status"), [(["info", "gone.bin"], 1), (["info", "--nonsense"], 2), (["gone"], 2)]
)
def test_a_failure_keeps_its_status_and_its_message(tmp_path, arguments, status):
    ran = python("-m", "bayesinr", *arguments, cwd=tmp_path)
    assert ran.returncode == status
    assert arguments[-1] in ran.stderr.decode()
