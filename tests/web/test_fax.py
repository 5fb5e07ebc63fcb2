"""The viewer shows a fax as libtiff does."""

from pathlib import Path

import numpy as np
import pytest
from browsing import pixels_of, settled
from faxes import FILL_ORDER, PHOTOMETRIC, fax_of, page
from helpers import quick

pytestmark = pytest.mark.slow


def test_a_fax_is_shown(viewer):
    Path("fax.tif").write_bytes(fax_of([page()], tags={FILL_ORDER: 2, PHOTOMETRIC: 0}))
    Path("fax.bin").write_bytes(quick("fax.tif"))
    shown = pixels_of(settled(viewer("--embed", "fax.bin")))
    np.testing.assert_array_equal(shown, page().convert("RGB"))
