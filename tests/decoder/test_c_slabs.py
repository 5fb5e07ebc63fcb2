"""Stepping through a stack with one C decoder gives each page, and decodes each tile only once."""

import subprocess

import numpy as np
import pytest
from c_program import DECODER, SANITIZED, built
from helpers import quick

from bayesinr.bitstream import reader
from bayesinr.encode import tile_shapes

# This program takes a limit on memory, and then pairs of a file and a page. It prints each page's
# samples, and then on standard error the number of tiles that it has decoded.
STEPPER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "src/file.h"

static int tile_count;
void __real_decode_exact(Work *, const Exact *, Bytes, const Volume *);
void __wrap_decode_exact(Work *work, const Exact *network, Bytes data, const Volume *volume) {
    tile_count++;
    __real_decode_exact(work, network, data, volume);
}

int main(int count, char **arguments) {
    static uint8_t buffer[1 << 20];
    bayesinr_decoder *decoder = bayesinr_new();
    for (int n = 2; n < count; n += 2) {
        FILE *file = fopen(arguments[n], "rb");
        Bytes data = {buffer, fread(buffer, 1, sizeof buffer, file)};
        fclose(file);
        bayesinr_options options = {
            .page = atoi(arguments[n + 1]), .partial = true, .max_bytes = atoi(arguments[1])};
        const bayesinr_image *image;
        if (bayesinr_decode(decoder, data, &options, &image)) abort();
        bayesinr_page page = image->pages[0];
        fwrite(page.samples, page.type.bytes, page.height * page.width, stdout);
        memset(page.samples, 0, page.type.bytes * page.height * page.width);
    }
    bayesinr_free(decoder);
    fprintf(stderr, "%d", tile_count);
}
"""
STACK = np.random.default_rng(0).integers(0, 999, (20, 30, 40), np.uint16)


@pytest.fixture(scope="module")
def stepper(tmp_path_factory):
    """Return the path of the program above, linked so that it counts the tiles."""
    objects = built("sanitized")
    path = tmp_path_factory.mktemp("stepper") / "stepper"
    sources = [objects / "src" / f"{source.stem}.o" for source in DECODER.glob("src/*.c")]
    command = ["cc", *SANITIZED.split(), "-I", DECODER, "-x", "c", "-", "-x", "none", *sources]
    command += [*objects.glob("wide_*.o"), *objects.glob("avx512_*.o")]
    command += ["-lm", "-pthread", "-o", path]
    if b"--wrap" not in subprocess.run(["ld", "--help"], capture_output=True, check=False).stdout:
        pytest.skip("needs a linker that wraps functions")
    subprocess.run([*command, "-Wl,--wrap=decode_exact"], input=STEPPER.encode(), check=True)
    return path


@pytest.fixture
def step(stepper, tmp_path):
    """Return a function from pairs of a file and a slice to those slices and a count of tiles."""

    def call(requests, max_bytes=0):
        arguments = []
        for data, number in requests:
            path = tmp_path / f"{id(data)}.bin"
            path.write_bytes(data)
            arguments += [path, str(number + 1)]
        ran = subprocess.run([stepper, str(max_bytes), *arguments], capture_output=True, check=True)
        return np.frombuffer(ran.stdout, STACK.dtype).reshape(-1, *STACK.shape[1:]), int(ran.stderr)

    return call


@pytest.fixture
def small_slabs(monkeypatch):
    """Cut the stack into three slabs, each of two tiles."""
    monkeypatch.setattr(tile_shapes, "_LEAST_SLAB_SAMPLES", 0)
    monkeypatch.setattr(tile_shapes, "_SIDE", 20)


@pytest.mark.parametrize("options", [{}, {"layout": "pages", "lossless": True}])
def test_each_slab_of_each_file_is_decoded_once(step, small_slabs, options):
    files = quick(STACK, **options), quick(STACK + 1, **options)
    assert step([(files[0], 9)])[1] == 2
    order = [*range(20), 3, 19, 0]
    slices, tile_count = step([(data, number) for number in order for data in files])
    np.testing.assert_array_equal(slices[0::2], STACK[order])
    np.testing.assert_array_equal(slices[1::2], STACK[order] + 1)
    assert tile_count == 2 * 6


def test_a_stack_of_one_tile_is_decoded_once(step):
    data = quick(STACK)
    assert not reader.unpack(data, 10**6).tiles
    slices, tile_count = step([(data, number) for number in range(20)])
    np.testing.assert_array_equal(slices, STACK)
    assert tile_count == 1


def test_a_damaged_slab_is_neither_cached_nor_taken_from_the_cache(step, small_slabs):
    data = quick(STACK)
    cut = data[:-1]
    slices, _ = step([(cut, 19), (data, 19), (cut, 19)])
    np.testing.assert_array_equal(slices[1], STACK[19])
    np.testing.assert_array_equal(slices[0], slices[2])
    assert not slices[0, -1].any()
