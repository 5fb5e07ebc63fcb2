"""Fuzz the parsers of priors, compressed files and JPEGs: python scripts/fuzz.py [CASES EACH].

The cases are those of tests/support/fuzzing.py, and each is made from a seed. A parser may accept a
case or refuse it. Any other error ends the run, with a note that names the seed.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

TEST_SUPPORT = Path(__file__).parents[1] / "tests" / "support"
DEFAULT_CASES = 50_000


def run_cases(fuzz: Callable[[Random], bool], count: int) -> None:
    """Call `fuzz` with this many seeds, and print how many cases it accepted and the slowest."""
    accepted = 0
    slowest = 0.0
    for seed in range(count):
        began = time.perf_counter()
        try:
            accepted += fuzz(Random(seed))
        except Exception as error:
            error.add_note(f"in {fuzz.__name__}(Random({seed}))")
            raise
        slowest = max(slowest, time.perf_counter() - began)
    print(f"{fuzz.__name__}: {count} cases, {accepted} accepted, the slowest {slowest:.1f} s")


def main() -> None:
    """Fuzz the parsers with bounds checks in the kernels, so that a stray index is an error."""
    count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_CASES
    with tempfile.TemporaryDirectory() as kernel_cache:
        # numba reads these when it is imported, so the fuzzers are imported afterwards.
        os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": kernel_cache}
        sys.path.append(str(TEST_SUPPORT))
        from fuzzing import fuzz_coefficients, fuzz_file, fuzz_jpeg, fuzz_lanes, fuzz_prior

        for fuzz in (fuzz_prior, fuzz_file, fuzz_jpeg, fuzz_coefficients, fuzz_lanes):
            run_cases(fuzz, count)


if __name__ == "__main__":
    main()
