"""The tests build the C decoder in several ways, and run it."""

import os
import shutil
import subprocess

import pytest
from filelock import FileLock
from helpers import ROOT
from outcome import Ran

DECODER = ROOT / "decoder"
SANITIZED = "-O1 -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
BUILDS = {
    "usual": [],
    "sanitized": [f"CFLAGS={SANITIZED}"],
    "avx2": ["CFLAGS=-O1 -DNO_AVX512"],
    "portable": ["MACHINE=other", "CFLAGS=-O1 -U__SSE2__"],
}


def built(name):
    if not (shutil.which("cc") and shutil.which("make")):
        pytest.skip("needs a C compiler and make")
    (folder := DECODER / "build" / name).mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if name == "sanitized":
            probe = ["cc", *SANITIZED.split(), "-x", "c", "-", "-o", folder / "probe"]
            if subprocess.run(probe, input=b"int main(void) {}", check=False).returncode:
                pytest.skip("needs the compiler's sanitizers")
        subprocess.run(["make", "-sC", DECODER, f"BUILD=build/{name}", *BUILDS[name]], check=True)
    return folder


def program_of(folder):
    def call(*arguments, stdin=None):
        command = [folder / "bayesinr-decode", *map(str, arguments)]
        environment = os.environ | {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99"}
        ran = subprocess.run(
            command, input=stdin, capture_output=True, env=environment, check=False
        )
        assert ran.returncode in (0, 1, 2), ran.stderr.decode()
        return Ran(ran.returncode, ran.stdout.decode(), ran.stderr.decode(errors="replace"))

    return call
