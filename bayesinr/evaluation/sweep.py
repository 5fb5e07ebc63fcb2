"""Running every codec at every one of its settings on every image, and measuring the real files.

A *point* is the result of one codec at one setting on one picture. Points are saved to a CSV file
as they are measured, so that a run can be resumed or added to.
"""

import hashlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bayesinr.errors import BayesinrError, OutputError
from bayesinr.evaluation.compared_codec import ComparedCodec
from bayesinr.evaluation.metrics import has_ssimulacra2, ms_ssim_of, ssimulacra2_of
from bayesinr.evaluation.points import Point, load_points, save_points
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.progress import Progress

_SAVE_SECONDS = 5  # The least time from one save to the next.


def sweep(
    images: dict[str, Path],
    codecs: list[ComparedCodec],
    table: Path,
    *,
    max_pixels: int,
    progress: Progress,
    note: Callable[[str], None],
) -> list[Point]:
    """Return every point of every image that all the codecs could take, and `note` the others.

    `images` holds the files by the names that their points get. `table` is the CSV file, and a
    point that it already has is not measured again.
    """
    store = _PointStore(table)
    points_per_picture = sum(len(codec.settings) for codec in codecs)
    points = []
    try:
        for index, (name, path) in enumerate(images.items()):
            try:
                pictures = bare_pictures(path, max_pixels)
                image_points = []
                for point in _points_of(name, pictures, codecs, store):
                    image_points.append(point)
                    store.save_if_due()
                    image_share = len(image_points) / points_per_picture / len(pictures)
                    progress((index + image_share) / len(images))
                points += image_points
            except OutputError:
                raise
            except (BayesinrError, OSError, ValueError, RuntimeError) as error:
                note(f"{path}: left out: {error}")  # Pillow's encoders raise the last three.
    finally:
        store.save()
    return points


def bare_pictures(path: Path, max_pixels: int) -> list[Picture]:
    """Return each band and page of an image's file as a picture that has only its samples.

    Metadata is left out because only some codecs would pay for it. So are rare extreme values,
    which the range of the 8-bit codecs has no room for.
    """
    parts = (part.with_hidden_filled() for part in read_picture(path, max_pixels).parts())
    return [Picture(pixels=part.pixels, used=part.used) for part in parts]


class _PointStore:
    """The points of the CSV file, together with those that this run adds."""

    def __init__(self, path: Path) -> None:
        """Load the file's points, if it exists."""
        self._path = path
        self._points = load_points(path)
        self._loaded_keys = {
            (point.image, point.codec, point.setting): key for key, point in self._points.items()
        }
        self._saved_at = time.monotonic()

    def get(self, key: str) -> Point | None:
        """Return the point that has this key, if there is one."""
        return self._points.get(key)

    def add(self, point: Point) -> None:
        """Add a point, and drop any that was loaded for the same image, codec and setting."""
        self._points[point.key] = point
        loaded_key = self._loaded_keys.pop((point.image, point.codec, point.setting), point.key)
        if loaded_key != point.key:
            del self._points[loaded_key]

    def save(self) -> None:
        """Write all the points to the file."""
        save_points(self._path, self._points.values())
        self._saved_at = time.monotonic()

    def save_if_due(self) -> None:
        """Write the file if it was last written some seconds ago."""
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.save()


def _points_of(
    name: str, pictures: list[Picture], codecs: list[ComparedCodec], store: _PointStore
) -> Iterator[Point]:
    """Yield the points of one image's pictures. Those that the store lacks are measured."""
    for number, picture in enumerate(pictures, start=1):
        label = name if number == 1 else f"{name} #{number}"
        pixels_hash = hashlib.sha256(picture.pixels.tobytes()).hexdigest()
        for codec in codecs:
            for setting in map(float, codec.settings):
                key = _key_of(label, pixels_hash, codec, setting)
                point = store.get(key)
                # A point from an earlier release lacks the SSIMULACRA2 score.
                if point is None or (point.ssimulacra2 is None and has_ssimulacra2(picture)):
                    point = _measure(label, picture, codec, setting, key)
                    store.add(point)
                yield point


def _key_of(label: str, pixels_hash: str, codec: ComparedCodec, setting: float) -> str:
    """Return a hash of all that a point depends on. A letter leads, so it is never a number."""
    description = ascii((label, pixels_hash, codec.name, codec.identity, setting))
    return "k" + hashlib.sha256(description.encode()).hexdigest()[:15]


def _measure(label: str, picture: Picture, codec: ComparedCodec, setting: float, key: str) -> Point:
    """Write the picture's file, read it back, and return the point."""
    began = time.perf_counter()
    data = codec.write(picture, setting)
    encoded_at = time.perf_counter()
    decoded = codec.read(data, picture)
    decoded_at = time.perf_counter()
    return Point(
        image=label,
        codec=codec.name,
        setting=setting,
        bytes=len(data),
        bpp=8 * len(data) / picture.area,
        psnr=picture.psnr(decoded),
        ms_ssim=ms_ssim_of(picture, decoded),
        encode_seconds=round(encoded_at - began, 3),
        decode_seconds=round(decoded_at - encoded_at, 3),
        key=key,
        ssimulacra2=ssimulacra2_of(picture, decoded),
    )
