"""Fuzzes the parsers of compressed files and of priors: python scripts/fuzz.py [CASES EACH]."""

import os
import sys
import tempfile
import time
from pathlib import Path
from random import Random

# Kernels compiled with bounds checks, in a cache of their own, turn a stray index into an error.
cache = tempfile.TemporaryDirectory()
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": cache.name}
sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fuzzing import fuzz_file, fuzz_prior  # noqa: E402

count = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
for fuzz in (fuzz_prior, fuzz_file):
    accepted, slowest = 0, 0.0
    for seed in range(count):
        began = time.perf_counter()
        try:
            accepted += fuzz(Random(seed))
        except Exception as error:
            error.add_note(f"in {fuzz.__name__}(Random({seed}))")
            raise
        slowest = max(slowest, time.perf_counter() - began)
    print(f"{fuzz.__name__}: {count} cases, {accepted} accepted, the slowest {slowest:.1f} s")
