"""The C decoder shows each page of a fax as libtiff does."""

from pathlib import Path

import numpy as np
import pytest
from faxes import FILL_ORDER, PHOTOMETRIC, ROWS_PER_STRIP, fax_of, page
from helpers import quick
from PIL import Image

from bayesinr.decode.c_decoder import left_out
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("coding", ["group 3, both", "group 4"])
@pytest.mark.parametrize("tags", [{}, {FILL_ORDER: 2, PHOTOMETRIC: 0, ROWS_PER_STRIP: 37}], ids=len)
@pytest.mark.parametrize("last_size", [(317, 150), (200, 90)])
def test_every_page_is_shown(program, coding, tags, last_size):
    pages = [page(0), page(1), page(2, last_size)]
    Path("fax.tif").write_bytes(fax_of(pages, coding, tags))
    data = quick("fax.tif")
    Path("fax.bin").write_bytes(data)
    assert not left_out(open_file(data, None, None, DecodeOptions()))
    for number, expected in enumerate(pages, 1):
        ran = program("fax.bin", f"{number}.png", "--page", number)
        assert ran.status == 0, ran.err
        np.testing.assert_array_equal(Image.open(f"{number}.png"), expected.convert("L"))
