"""These functions act on a page in a browser, and read a picture back from it."""

import base64
import io
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image
from playwright.sync_api import expect

expect.set_options(timeout=60_000)

IMAGE_AS_DATA_URL = """async image => {
    await image.decode();
    const canvas = document.createElement("canvas");
    canvas.width = image.naturalWidth;
    canvas.height = image.naturalHeight;
    canvas.getContext("2d").drawImage(image, 0, 0);
    return canvas.toDataURL();
}"""
HOLD_WORKERS = """() => {
    const post = Worker.prototype.postMessage;
    const held = [];
    Worker.prototype.postMessage = function (message) { held.push([this, message]); };
    window.releaseWorkers = () => {
        Worker.prototype.postMessage = post;
        for (const [worker, message] of held) worker.postMessage(message);
    };
}"""


def pixels_in(data_url):
    """Return the RGB pixels of a PNG that is given as a data URL."""
    png = base64.b64decode(data_url.partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)


def pixels_of(image):
    """Return the RGB pixels that an <img> holds."""
    return pixels_in(image.evaluate(IMAGE_AS_DATA_URL))


def settled(page):
    """Wait until the open picture is decoded, and return its <img>."""
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")
    return page.locator("#picture")


def slider(page, name):
    """Return the contrast slider that is named Black or White."""
    return page.get_by_role("slider", name=name)


def downloaded(page, button):
    """Press a button that saves a file, and return the download."""
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value


def saved(page, button="Save as PNG"):
    """Press a button that saves a PNG, and return the PNG's samples."""
    return imagecodecs.png_decode(downloaded(page, button).path().read_bytes())


def drop(page, *paths):
    """Drop files or folders on a page, as a file manager does."""
    files = [str(Path(path).absolute()) for path in paths]
    data = {"items": [], "files": files, "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})


@contextmanager
def slow_decoding(page):
    """Keep every decode that starts inside the block from ending before the block does."""
    page.evaluate(HOLD_WORKERS)
    yield
    page.evaluate("releaseWorkers()")
