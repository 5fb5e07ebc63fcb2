"""The viewer steps through a stack without reading its file again."""

import numpy as np
import pytest
from browsing import pixels_of, settled
from helpers import quick

from bayesinr.encode import tile_shapes

pytestmark = pytest.mark.slow

# This counts the requests to a worker that carry a file.
COUNT_FILES_SENT = """
    window.filesSent = 0;
    const post = Worker.prototype.postMessage;
    Worker.prototype.postMessage = function (request) {
        window.filesSent += Boolean(request.data);
        post.call(this, request);
    };
"""


def test_each_page_of_several_slabs_is_shown_and_the_file_is_sent_once(
    viewer, page, tmp_path, monkeypatch
):
    monkeypatch.setattr(tile_shapes, "_LEAST_SLAB_SAMPLES", 0)
    stack = np.random.default_rng(0).integers(0, 256, (10, 24, 32), np.uint8)
    (tmp_path / "stack.bin").write_bytes(quick(stack, axes="ZYX"))
    page.add_init_script(COUNT_FILES_SENT)
    viewer("--embed", "stack.bin")
    np.testing.assert_array_equal(pixels_of(settled(page))[..., 0], stack[0])
    files_sent = page.evaluate("filesSent")
    for expected in stack[1:]:
        page.keyboard.press("PageDown")
        np.testing.assert_array_equal(pixels_of(settled(page))[..., 0], expected)
    assert page.evaluate("filesSent") == files_sent
