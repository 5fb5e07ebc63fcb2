"""Pages of text, and the fax TIFFs that libtiff writes of them."""

import io

import numpy as np
from PIL import Image, ImageDraw

PHOTOMETRIC = 262
FILL_ORDER = 266
ROWS_PER_STRIP = 278
T4_OPTIONS = 292
CODINGS = {
    "runs": ("tiff_ccitt", {}),
    "group 3": ("group3", {}),
    "group 3, aligned": ("group3", {T4_OPTIONS: 4}),
    "group 3, by the row above": ("group3", {T4_OPTIONS: 1}),
    "group 3, both": ("group3", {T4_OPTIONS: 5}),
    "group 4": ("group4", {}),
}


def page(seed=0, size=(317, 150)):
    """Return a page of text beside a black bar, with a width that is no multiple of 8."""
    image = Image.new("1", size, 255)
    draw = ImageDraw.Draw(image)
    letters = np.random.default_rng(seed).choice(list("etaoin shrdlu "), (size[1] // 12, 60))
    for number, line in enumerate(letters):
        draw.text((8, 12 * number), "".join(line), fill=0)
    draw.rectangle((0, 20, 3, 60), fill=0)
    return image


def fax_of(pages, coding="group 4", tags=None, **options):
    compression, coding_tags = CODINGS[coding]
    file = io.BytesIO()
    first, *others = pages
    options |= {"compression": compression, "tiffinfo": coding_tags | (tags or {})}
    first.save(file, "TIFF", save_all=bool(others), append_images=others, **options)
    return file.getvalue()
