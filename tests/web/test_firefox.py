"""An album is shown in headless Firefox, which is driven through Mozilla's Marionette."""

import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from browsing import IMAGE_AS_DATA_URL, pixels_in
from helpers import photo, quick
from jpegs import jpeg_of, with_thumbnail
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

import bayesinr

pytestmark = pytest.mark.slow


@pytest.fixture
def firefox(tmp_path):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if not path:
        pytest.skip("needs Firefox on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    driver = Marionette(
        bin=path, port=free_port, headless=True, gecko_log=str(tmp_path / "firefox.log")
    )
    try:
        driver.start_session()
        yield driver
    finally:
        driver.cleanup()


def wait_for(firefox, selector, count=1):
    """Wait until a selector matches this many elements, and return them."""
    Wait(firefox, timeout=60).until(
        lambda _: len(firefox.find_elements(By.CSS_SELECTOR, selector)) == count, message=selector
    )
    return firefox.find_elements(By.CSS_SELECTOR, selector)


def shown_pixels(firefox):
    """Wait until the open picture is decoded, and return its RGB pixels."""
    [image] = wait_for(firefox, "#stage[aria-busy=false] img")
    script = f"return ({IMAGE_AS_DATA_URL})(arguments[0])"
    return pixels_in(firefox.execute_script(script, [image], sandbox=None))


def test_an_album_opens_in_firefox(cli, firefox):
    photo_file = quick(photo())
    stack = np.stack([photo(40, 48, top)[..., 0] for top in (60, 140)])
    Path("album").mkdir()
    Path("album/a.bin").write_bytes(photo_file)
    Path("album/b.bin").write_bytes(quick(stack, axes="ZYX", lossless=True))
    Path("in.jpg").write_bytes(with_thumbnail(jpeg_of(), jpeg_of(photo(24, 32)), orientation=6))
    jpeg_file = quick("in.jpg", lossless=True)
    Path("album/c.bin").write_bytes(jpeg_file)
    assert cli("viewer", "--embed", "album").status == 0

    firefox.navigate(Path("viewer.html").absolute().as_uri())
    thumbnails = wait_for(firefox, "#gallery img:not([hidden])", count=3)
    assert thumbnails[2].get_property("naturalHeight") == 32
    thumbnails[0].click()
    assert np.abs(shown_pixels(firefox) - bayesinr.decompress_array(photo_file)).max() <= 1

    [stage] = wait_for(firefox, "#stage")
    for key, expected in ((Keys.ARROW_RIGHT, stack[0]), (Keys.PAGE_DOWN, stack[1])):
        stage.send_keys(key)
        assert (shown_pixels(firefox)[..., 0] == expected).all()

    stage.send_keys(Keys.ARROW_RIGHT)
    assert np.abs(shown_pixels(firefox) - bayesinr.decompress_array(jpeg_file)).max() <= 1

    firefox.execute_script("history.back()", sandbox=None)
    wait_for(firefox, "#detail:not([open])")
