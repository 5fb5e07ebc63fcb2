"""Measure the time and the memory that it takes to refuse a file: python scripts/refusals.py.

The files are those of tests/support/bombs.py, which are small and ask for too much. Each is given
to a process that may have 2 GB. One more file, which is no image at all, is the baseline.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TEST_SUPPORT = Path(__file__).parents[1] / "tests" / "support"
CAP_BYTES = 2 * 10**9
# This program writes the files. It runs in a process of its own, since a child's peak memory starts
# from its parent's.
WRITE_FILES = """
from pathlib import Path
import bombs, helpers
from bayesinr.io.formats.png.chunks import chunk

for name, (make, _) in bombs.BOMBS.items():
    Path(name).write_bytes(make())
png = helpers.png(1, 1, 8, 0, [b"a"])
texts = chunk(b"tEXt", b"Comment\\0a") * 20_000
header_end = 33
Path("20000-texts.png").write_bytes(png[:header_end] + texts + png[header_end:])
Path("0-baseline.png").write_bytes(b"no image")
"""


def cap_memory() -> None:
    """Limit the address space of the process that calls this."""
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))


def measure(path: Path) -> None:
    """Compress or decompress a file under the cap, and print its time, memory and message."""
    if path.suffix == ".bin":
        arguments = ["decompress", path.name]
    else:
        arguments = ["compress", "--force", "-o", "out", "--effort=fast", path.name]
    began = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "bayesinr", *arguments],
        cwd=path.parent,
        preexec_fn=cap_memory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as child:
        message = child.stdout.read().strip()
        _, _, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - began
    megabytes = usage.ru_maxrss / 1000
    print(f"{path.stat().st_size:,} bytes, {seconds:.1f} s, {megabytes:.0f} MB: {message}")


def main() -> None:
    """Write the files in a temporary folder, and print a line for each."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(TEST_SUPPORT)}
        subprocess.run([sys.executable, "-c", WRITE_FILES], cwd=folder, env=environment, check=True)
        for path in sorted(Path(folder).iterdir()):
            measure(path)


if __name__ == "__main__":
    main()
