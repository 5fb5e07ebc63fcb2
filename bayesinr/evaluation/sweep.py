"""Measuring real files. Each point is saved as it is made, so that a run can be resumed."""

import csv
import hashlib
import io
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from bayesinr.curves import as_cell
from bayesinr.errors import BayesinrError, OutputError
from bayesinr.evaluation.metrics import Curve, is_scored, ms_ssim_of, ssimulacra2_of
from bayesinr.evaluation.others import Codec
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.progress import Progress
from bayesinr.runtime.files import write_atomically

_SAVE_SECONDS = 5


class Point(NamedTuple):
    image: str
    codec: str
    setting: float
    bytes: int
    bpp: float
    psnr: float
    ms_ssim: float | None
    encode_seconds: float
    decode_seconds: float
    key: str  # Of the pixels, the codec and the setting: a changed image is measured again.
    ssimulacra2: float | None = None


def colours_of(path: Path, max_pixels: int) -> list[Picture]:
    """Each band's and page's samples alone. Tags would be counted against some codecs only.

    So would rare extremes, which the 8-bit codecs' range has no room for.
    """
    parts = (part.with_hidden_filled() for part in read_picture(path, max_pixels).parts())
    return [Picture(pixels=x.pixels, used=x.used) for x in parts]


def save_points(path: Path, points: Iterable[Point]) -> None:
    text = io.StringIO()
    rows = (x._replace(image=as_cell(x.image), codec=as_cell(x.codec)) for x in points)
    csv.writer(text).writerows([Point._fields, *rows])
    write_atomically(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _point_of(row: dict[str, str]) -> Point:
    return Point(
        image=row["image"].removeprefix("'"),
        codec=row["codec"].removeprefix("'"),
        setting=float(row["setting"]),
        bytes=int(row["bytes"]),
        bpp=float(row["bpp"]),
        psnr=float(row["psnr"]),
        ms_ssim=float(row["ms_ssim"]) if row["ms_ssim"] else None,
        encode_seconds=float(row["encode_seconds"]),
        decode_seconds=float(row["decode_seconds"]),
        key=row["key"],
        ssimulacra2=float(row["ssimulacra2"]) if row.get("ssimulacra2") else None,
    )


def load_points(path: Path) -> dict[str, Point]:
    if not os.path.exists(path):
        return {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            points = [_point_of(row) for row in csv.DictReader(file)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise OutputError(f"{path} is not as eval wrote it; move it, or give another -o") from error
    return {point.key: point for point in points}


def _measure(name: str, picture: Picture, codec: Codec, setting: float, key: str) -> Point:
    began = time.perf_counter()
    data = codec.write(picture, setting)
    written = time.perf_counter()
    decoded = codec.read(data, picture)
    seconds = (round(written - began, 3), round(time.perf_counter() - written, 3))
    quality = picture.psnr(decoded), ms_ssim_of(picture, decoded)
    size = len(data), 8 * len(data) / picture.area
    return Point(
        name, codec.name, setting, *size, *quality, *seconds, key, ssimulacra2_of(picture, decoded)
    )


def sweep(
    images: dict[str, Path],
    codecs: list[Codec],
    table: Path,
    *,
    max_pixels: int,
    progress: Progress,
    note: Callable[[str], None],
) -> list[Point]:
    """Every point of every image that all the codecs could take. The others are noted."""
    known, points, saved = load_points(table), [], time.monotonic()
    keys = {point[:3]: key for key, point in known.items()}  # By image, codec and setting.
    runs = [(codec, float(setting)) for codec in codecs for setting in codec.settings]
    try:
        for number, (name, path) in enumerate(images.items()):
            try:
                parts, own = colours_of(path, max_pixels), []
                for count, picture in enumerate(parts, 1):
                    label = name if count == 1 else f"{name} #{count}"
                    content = hashlib.sha256(picture.pixels.tobytes()).hexdigest()
                    for codec, setting in runs:
                        what = ascii((label, content, codec.name, codec.identity, setting))
                        key = "k" + hashlib.sha256(what.encode()).hexdigest()[:15]
                        if (
                            key not in known
                            or known[key].ssimulacra2 is None
                            and is_scored(picture)
                        ):
                            known[key] = point = _measure(label, picture, codec, setting, key)
                            if (stale := keys.pop(point[:3], key)) != key:
                                del known[stale]
                        own.append(known[key])
                        if time.monotonic() > saved + _SAVE_SECONDS:
                            save_points(table, known.values())
                            saved = time.monotonic()
                        progress((number + len(own) / len(runs) / len(parts)) / len(images))
                points += own
            except OutputError:
                raise
            except (BayesinrError, OSError, ValueError, RuntimeError) as error:
                note(f"{path}: left out: {error}")  # Pillow's encoders raise the last three.
    finally:
        save_points(table, known.values())
    return points


def curve_of(points: list[Point], codec: str) -> Curve:
    """For each setting, the images' mean bpp and mean PSNR. An exact picture counts as 60 dB."""
    own = [point for point in points if point.codec == codec]
    groups = [[x for x in own if x.setting == setting] for setting in {x.setting for x in own}]
    return sorted(
        (
            sum(x.bpp for x in group) / len(group),
            sum(x.psnr if x.psnr < float("inf") else 60 for x in group) / len(group),
        )
        for group in groups
    )


def eye_curves_of(points: list[Point], codec: str) -> dict[str, Curve]:
    """Each image's bpp and SSIMULACRA2."""
    curves: dict[str, list[tuple[float, float]]] = {}
    for point in points:
        if point.codec == codec and point.ssimulacra2 is not None:
            curves.setdefault(point.image, []).append((point.bpp, point.ssimulacra2))
    return dict(curves)
