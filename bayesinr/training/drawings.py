"""Random pictures of text, charts and flat colour, to train on what a folder of photos lacks."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bayesinr.image.picture import Picture

# Characters are repeated to be about as frequent as they are in prose.
_LETTERS = [*string.ascii_lowercase * 3, *string.ascii_uppercase, *string.digits, *" " * 18, *".,-"]
_CHART_POINTS = 12


def drawing(side: int, rng: np.random.Generator) -> Picture:
    """Return a random RGB picture of `side` by `side` pixels, with shapes, lines and text."""
    zoom = int(rng.choice([1, 2]))  # A picture that is drawn large and shrunk has smooth edges.
    canvas_side = side * zoom
    image = Image.new("RGB", (canvas_side, canvas_side), _random_colour(rng))
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(6)):
        _draw_shape(pen, canvas_side, rng)
    for _ in range(rng.integers(3)):
        _draw_chart_line(pen, canvas_side, zoom, rng)
    _draw_text(pen, canvas_side, zoom, rng)
    return Picture(pixels=np.asarray(image.reduce(zoom)))


def _random_colour(rng: np.random.Generator) -> tuple[int, ...]:
    """Return any colour, a grey, black or white. The four are equally likely."""
    any_colour = rng.integers(256, size=3)
    grey = [rng.integers(256)] * 3
    choices = (any_colour, grey, [0, 0, 0], [255, 255, 255])
    return tuple(map(int, choices[rng.integers(len(choices))]))


def _draw_shape(pen: ImageDraw.ImageDraw, side: int, rng: np.random.Generator) -> None:
    """Draw a filled ellipse or rectangle, which may reach past the edges of the canvas."""
    corners = rng.integers(-side // 4, side * 5 // 4, (2, 2))
    box = np.sort(corners, axis=0).ravel().tolist()
    draw = pen.ellipse if rng.random() < 0.3 else pen.rectangle
    draw(box, fill=_random_colour(rng), outline=_random_colour(rng), width=int(rng.integers(3)))


def _draw_chart_line(
    pen: ImageDraw.ImageDraw, side: int, zoom: int, rng: np.random.Generator
) -> None:
    """Draw a random walk from the left edge of the canvas to its right edge."""
    xs = np.linspace(0, side, _CHART_POINTS)
    ys = rng.normal(0, side / _CHART_POINTS, _CHART_POINTS).cumsum() + side / 2
    points = list(zip(xs, ys, strict=True))
    pen.line(points, fill=_random_colour(rng), width=int(rng.integers(1, 3 * zoom)))


def _draw_text(pen: ImageDraw.ImageDraw, side: int, zoom: int, rng: np.random.Generator) -> None:
    """Draw some lines of random letters, or none, in one size and one colour."""
    font_size = int(zoom * rng.uniform(3, 5.5) ** 2)
    ink = _random_colour(rng)
    font = ImageFont.load_default(font_size)
    first_top = int(rng.integers(side // 2))
    bottom = int(rng.integers(2 * side))
    line_height = font_size * 3 // 2
    for top in range(first_top, bottom, line_height):
        letters = rng.choice(_LETTERS, 2 * side // font_size)
        pen.text((0, top), "".join(letters), ink, font)
