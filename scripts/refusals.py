"""The time and the memory that refusing each small, greedy file takes, under a cap of 2 GB."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
CAP_BYTES = 2 * 10**9
# In a process of its own, since a child's peak memory starts at its parent's.
WRITE = """
import pathlib, bombs, helpers
from bayesinr.io.formats.png.chunks import chunk
for name, (make, _) in bombs.BOMBS.items():
    pathlib.Path(name).write_bytes(make())
plain, texts = helpers.png(1, 1, 8, 0, [b"a"]), chunk(b"tEXt", b"Comment\\0a") * 20_000
pathlib.Path("20000-texts.png").write_bytes(plain[:33] + texts + plain[33:])
pathlib.Path("0-baseline.png").write_bytes(b"no image")
"""


def capped() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = os.environ | {"PYTHONPATH": str(TESTS)}
        subprocess.run([sys.executable, "-c", WRITE], cwd=folder, env=paths, check=True)
        for path in sorted(Path(folder).iterdir()):
            verb = (
                ["decompress"]
                if path.suffix == ".bin"
                else ["compress", "--force", "-o", "out", "--effort=fast"]
            )
            command, began = [sys.executable, "-m", "bayesinr", *verb, path.name], time.monotonic()
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            with subprocess.Popen(command, cwd=folder, preexec_fn=capped, **pipes) as child:
                said, usage = child.stdout.read().strip(), os.wait4(child.pid, 0)[2]
            seconds, megabytes = time.monotonic() - began, usage.ru_maxrss / 1000
            print(f"{path.stat().st_size:,} bytes, {seconds:.1f} s, {megabytes:.0f} MB: {said}")


if __name__ == "__main__":
    main()
