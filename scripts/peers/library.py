"""The cases of the Python API, the Pillow plugin and Zarr. All run in this process."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
import tifffile
import zarr
from inputs import Inputs
from PIL import Image
from timing import Case

import bayesinr

# These are the settings of the AVIF that the benchmarks compare sizes with.
AVIF = {"speed": 6, "subsampling": "4:4:4", "advanced": {"tune": "psnr"}, "quality": 44}
THUMBNAIL_SIZE = (32, 32)
CHUNK_SHAPE = (8, 256, 256)


def python_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of `compress`, `decompress` and `open`."""
    yield from python_photo_cases(inputs)
    yield from python_stack_cases(inputs)


def python_photo_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of a lossy photo in memory."""
    image = Image.open(inputs.png).copy()
    to_avif = partial(saved, image, "AVIF", **AVIF)
    from_avif = partial(loaded, to_avif())
    quick = partial(bayesinr.compress, image, effort="fast", device="cpu")
    yield Case("A photo, `fast`", quick, "AVIF", to_avif)
    yield Case("Back to pixels", partial(bayesinr.decompress, quick()), "AVIF", from_avif)


def python_stack_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of a lossless array, beside peers that code each slice alone."""
    stack = tifffile.imread(inputs.tiff)
    peers = (
        ("fast", "JPEG-LS", imagecodecs.jpegls_encode, imagecodecs.jpegls_decode),
        ("default", "JPEG XL", imagecodecs.jpegxl_encode, imagecodecs.jpegxl_decode),
    )
    for effort, peer, encode, decode in peers:
        ours = partial(bayesinr.compress, stack, axes="ZYX", effort=effort)
        data = ours()
        slices = each(encode, stack)
        whole = partial(bayesinr.decompress_array, data)
        yield Case(f"An array, `{effort}`", ours, peer, partial(each, encode, stack))
        yield Case("Back to an array", whole, peer, partial(each, decode, slices))
        yield Case("One slice", partial(second_slice, data), peer, partial(decode, slices[1]))


def pillow_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of `Image.save`, `Image.open` and `Image.thumbnail`."""
    bayesinr.register_pillow_plugin()
    image = Image.open(inputs.png).copy()
    save = partial(saved, image, "BAYESINR", effort="fast", device="cpu")
    save_avif = partial(saved, image, "AVIF", **AVIF)
    ours = save()
    avif = save_avif()
    yield Case("`save`, `fast`", save, "AVIF", save_avif)
    yield Case("`open` and `load`", partial(loaded, ours), "AVIF", partial(loaded, avif))
    yield Case("`thumbnail`", partial(shrunk, ours), "AVIF", partial(shrunk, avif))


def zarr_cases(inputs: Inputs) -> Iterator[Case]:
    """Yield the cases of writing and reading a whole array in memory, in both formats of Zarr."""
    stack = tifffile.imread(inputs.tiff)
    chunks = tuple(map(min, CHUNK_SHAPE, stack.shape))
    create = partial(zarr.create_array, shape=stack.shape, dtype=stack.dtype, chunks=chunks)
    blosc = zarr.codecs.BloscCodec(cname="zstd", clevel=5, shuffle="shuffle")
    theirs = create({}, compressors=blosc)
    arrays = {}
    for effort in ("fast", "default"):
        serializer = {"name": "bayesinr", "configuration": {"effort": effort}}
        arrays[f"v3, `{effort}`"] = create({}, serializer=serializer, compressors=None)
    compressor = {"id": "bayesinr", "effort": "fast"}
    arrays["v2, `fast`"] = create({}, zarr_format=2, compressors=compressor)
    peer = "Blosc, zstd"
    for name, ours in arrays.items():
        write = partial(ours.__setitem__, ..., stack)
        read = partial(ours.__getitem__, ...)
        yield Case(f"Write, {name}", write, peer, partial(theirs.__setitem__, ..., stack))
        yield Case("Read it", read, peer, partial(theirs.__getitem__, ...))


def saved(image: Image.Image, format: str, **options: object) -> bytes:
    """Return the file that Pillow saves."""
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def loaded(data: bytes) -> None:
    """Open a file with Pillow, and decode it."""
    Image.open(io.BytesIO(data)).load()


def shrunk(data: bytes) -> None:
    """Open a file with Pillow, and make a thumbnail of it."""
    Image.open(io.BytesIO(data)).thumbnail(THUMBNAIL_SIZE)


def second_slice(data: bytes) -> np.ndarray:
    """Open a compressed stack, and return its second slice."""
    return bayesinr.open(data)[1]


def each(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Return the function's result for each item."""
    return [function(item) for item in items]
