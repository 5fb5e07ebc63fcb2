"""Made-up text, charts and flat colour, which a folder of photos lacks."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bayesinr.image.picture import Picture

_LETTERS = [*string.ascii_lowercase * 3, *string.ascii_uppercase, *string.digits, *" " * 18, *".,-"]


def drawing(side: int, rng: np.random.Generator) -> Picture:
    def colour() -> tuple[int, ...]:
        shades = (rng.integers(256, size=3), [rng.integers(256)] * 3, [0] * 3, [255] * 3)
        return tuple(map(int, shades[rng.integers(len(shades))]))

    zoom = int(rng.choice([1, 2]))  # Drawn large and shrunk, its edges are smooth.
    full = side * zoom
    image = Image.new("RGB", (full, full), colour())
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(6)):
        corners = np.sort(rng.integers(-full // 4, full * 5 // 4, (2, 2)), 0).ravel().tolist()
        shape = pen.ellipse if rng.random() < 0.3 else pen.rectangle
        shape(corners, colour(), colour(), int(rng.integers(3)))
    for _ in range(rng.integers(3)):
        xs, ys = np.linspace(0, full, 12), rng.normal(0, full / 12, 12).cumsum() + full / 2
        pen.line([*zip(xs, ys, strict=True)], colour(), int(rng.integers(1, 3 * zoom)))
    size, ink = int(zoom * rng.uniform(3, 5.5) ** 2), colour()
    font = ImageFont.load_default(size)
    for top in range(int(rng.integers(full // 2)), int(rng.integers(2 * full)), size * 3 // 2):
        pen.text((0, top), "".join(rng.choice(_LETTERS, 2 * full // size)), ink, font)
    return Picture(pixels=np.asarray(image.reduce(zoom)))
