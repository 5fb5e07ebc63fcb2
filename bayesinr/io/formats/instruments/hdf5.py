"""HDF5, and so NetCDF-4, NeXus and MATLAB's newer files. h5py finds the datasets.

Only what lies in the file itself is looked at. No soft or external link is followed, and a dataset
that is virtual or stored elsewhere is passed over before its shape is asked for, since even that
may open another file. No sample is read through h5py, so it loads no filter.
"""

import math
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

from bayesinr.bitstream.tiles import grid_of
from bayesinr.image.form import CHANNEL, Form
from bayesinr.io.formats.instruments.calling import call_in_child
from bayesinr.io.formats.instruments.instrument import Instrument
from bayesinr.io.formats.instruments.inventory import (
    HAS_CHECKSUM,
    Inventory,
    Meaning,
    OpaqueArray,
    StoredArray,
    StoredChunks,
    form_of,
    names_a_measurement,
    picture_roles,
)
from bayesinr.io.raster.chunks import ABSENT, MOST_CHUNKS
from bayesinr.runtime.blobs import Blob, stream_of

_MAGIC = b"\x89HDF\r\n\x1a\n"
# The magic may follow a *user block*, which is the writer's own. Its length is this, or a greater
# power of two.
_LEAST_USER_BLOCK = 512
_LEAST_AXES = 2  # A dataset with fewer is a list, and no picture.
_FLETCHER_BYTES = 4  # The checksum that follows a chunk's samples.
_CHECKSUM_ATTRIBUTE = re.compile(r"checksum|md5|sha-?\d|crc", re.IGNORECASE)
# A dataset's name must be plainer, since "CRC" alone may be a cancer and not a checksum.
_CHECKSUM_DATASET = re.compile(r"checksum|md5|sha-?\d|crc-?(16|32|64)", re.IGNORECASE)

# The attributes of HDF5's own conventions, and of the CF conventions that NetCDF files follow.
_BLANKS = ("_FillValue", "missing_value")
_OF_LABELS = ("flag_values", "flag_masks", "flag_meanings", "PALETTE")
_NAMING_COORDINATES = ("coordinates", "bounds", "climatology", "axes")
_COORDINATE_CLASSES = ("DIMENSION_SCALE", "PALETTE")
_COORDINATE_UNIT = re.compile(r"degrees?_?(north|east|N|E)|\w+ since .*")  # A place, or a date.


def _follows_user_block(file: Blob) -> bool:
    """Return whether a file has the magic at any offset where a user block could end."""
    offset = _LEAST_USER_BLOCK
    while offset < len(file):
        if file[offset : offset + len(_MAGIC)] == _MAGIC:
            return True
        offset *= 2
    return False


def _find_arrays(file: Blob) -> Inventory:
    """Return what `_list_datasets` finds in a child process, where a crash does no harm."""
    import_module("h5py")  # If it is missing, that must not be taken for damage to the file.
    return call_in_child(_list_datasets, file)


def _list_datasets(file: Blob) -> Inventory:
    """Return the file's datasets of numbers that have at least two axes and are stored raw."""
    import h5py

    arrays = []
    opaque_arrays = []
    with h5py.File(stream_of(file), "r") as root:
        origin = root.userblock_size
        why_lossless = HAS_CHECKSUM if _has_checksum_apart(root) else ""
        # Each is opened twice, since thousands of open datasets would take much memory.
        coordinates = set[str]()
        for _, dataset in _datasets_in(root):
            for attribute in _NAMING_COORDINATES:
                coordinates.update(re.split(r"[\s:,]+", _text(dataset, attribute)))
        for path, dataset in _datasets_in(root):
            form = _form_of(dataset)
            if not form:
                continue
            array = _array_of(path, dataset, form, coordinates)
            if array:
                arrays.append(array)
            elif dataset.id.get_storage_size():
                opaque_arrays.append(OpaqueArray(path, math.prod(form.shape)))
            if _has_checksum(dataset):
                why_lossless = HAS_CHECKSUM
    return Inventory(arrays, opaque_arrays, why_lossless, origin)


def _paths_in(root: Any, object_type: int) -> list[bytes]:
    """Return the path of each group, or of each dataset, that hard links lead to from the root.

    Of several paths to one object, the deepest is taken, since the others are mostly shortcuts.
    """
    import h5py

    paths_by_address = dict[int, list[bytes]]()

    def note_link(path: bytes, link: Any) -> None:
        """Keep the path of a hard link under the address of its object."""
        if link.type == h5py.h5l.TYPE_HARD:
            paths_by_address.setdefault(link.u, []).append(path)

    root.id.links.visit(note_link, info=True)
    deepest = (max(paths, key=lambda path: path.count(b"/")) for paths in paths_by_address.values())
    paths = [path for path in deepest if h5py.h5o.get_info(root.id, path).type == object_type]
    return sorted(paths, key=lambda path: path.split(b"/"))


def _datasets_in(root: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and the `h5py.Dataset` of each dataset whose samples lie in this file."""
    import h5py

    for path in _paths_in(root, h5py.h5o.TYPE_DATASET):
        identifier = h5py.h5d.open(root.id, path)
        creation = identifier.get_create_plist()
        is_here = creation.get_layout() in (h5py.h5d.CONTIGUOUS, h5py.h5d.CHUNKED)
        if is_here and not creation.get_external_count():
            yield path.decode(errors="replace"), h5py.Dataset(identifier)


def _form_of(dataset: Any) -> Form | None:
    """Return a dataset's form, if it is a picture or a stack whose samples numpy stores alike."""
    import h5py

    shape = tuple(dataset.shape or ())
    stored_type = dataset.id.get_type()
    if stored_type.get_class() == h5py.h5t.ENUM:
        stored_type = stored_type.get_super()
    number_classes = h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.COMPOUND
    if len(shape) < _LEAST_AXES or stored_type.get_class() not in number_classes:
        return None
    try:
        dtype = stored_type.dtype
    except (TypeError, ValueError):  # numpy has no such type.
        return None
    # HDF5 also has numbers of other precisions and layouts, which it converts as it reads them.
    if dtype.kind not in "iufc" or stored_type != h5py.h5t.py_create(dtype):
        return None
    looks_like_channels = shape[-1] == 1 or Form.of(shape, dtype.str).roles[-1] == CHANNEL
    has_channels = len(shape) > _LEAST_AXES and looks_like_channels and dtype.kind != "c"
    return form_of(shape, dtype, picture_roles(len(shape), has_channels=has_channels))


def _array_of(path: str, dataset: Any, form: Form, coordinates: set[str]) -> StoredArray | None:
    """Return where a dataset's samples lie, or `None` if it has no raw ones."""
    if not dataset.id.get_storage_size():
        return None
    meaning = _meaning_of(path, dataset, coordinates)
    if not dataset.chunks:
        return StoredArray(path, form, dataset.id.get_offset(), meaning)
    chunks = _chunks_of(dataset, form)
    if not chunks:
        return None
    if ABSENT in chunks.starts:  # A reader gets the fill value there, whatever was coded.
        fill = np.frombuffer(chunks.fill, form.dtype).item()
        meaning = meaning._replace(blanks=(*meaning.blanks, fill))
    return StoredArray(path, form, meaning=meaning, chunks=chunks)


def _chunks_of(dataset: Any, form: Form) -> StoredChunks | None:
    """Return a dataset's chunks, if they have no filter but a checksum, and can be coded."""
    import h5py

    grid = grid_of(dataset.shape, dataset.chunks)
    if set(_filters_of(dataset)) - {h5py.h5z.FILTER_FLETCHER32} or math.prod(grid) > MOST_CHUNKS:
        return None
    starts = np.full(grid, ABSENT, np.int64)
    raw_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize

    def note_start(chunk: Any) -> None:
        """Put a chunk's offset in the file at its place in the grid."""
        if chunk.size - raw_bytes not in (0, _FLETCHER_BYTES):
            raise ValueError("a chunk has the wrong length")
        place = tuple(map(int.__floordiv__, chunk.chunk_offset, dataset.chunks))
        starts[place] = chunk.byte_offset

    dataset.id.chunk_iter(note_start)
    chosen_fill = _fill_of(dataset)
    fill = np.array(0 if chosen_fill is None else chosen_fill, dataset.dtype).tobytes()
    # A complex number is two samples that lie together, and a chunking has one fill for both.
    parts_axis = form.shape[len(grid) :]
    sample_fill = fill[: np.dtype(form.dtype).itemsize]
    if fill != sample_fill * math.prod(parts_axis) and (starts == ABSENT).any():
        return None
    return StoredChunks((*dataset.chunks, *parts_axis), starts.ravel().tolist(), sample_fill)


def _meaning_of(path: str, dataset: Any, coordinates: set[str]) -> Meaning:
    """Return what a dataset's name, type and attributes say of its values."""
    import h5py

    attributes = dataset.attrs
    is_coordinate = (
        not coordinates.isdisjoint((path, f"/{path}", path.rpartition("/")[2]))
        or _text(dataset, "CLASS") in _COORDINATE_CLASSES
        or bool(_COORDINATE_UNIT.fullmatch(_text(dataset, "units")))
    )
    # An enumeration holds labels. A complex number counts as no measurement, since a bound on its
    # two parts is none on its phase, which a small error can turn anywhere if it is near 0.
    is_real = dataset.id.get_type().get_class() in (h5py.h5t.INTEGER, h5py.h5t.FLOAT)
    is_labelled = any(name in attributes for name in _OF_LABELS)
    # Some writers give a scale for each band. The largest magnifies an error most, so a bound that
    # holds under it holds for every band. The least offset implies the least noise, likewise.
    scale = max(_numbers(dataset, "scale_factor"), key=abs, default=1)
    zero = min(_numbers(dataset, "add_offset"), default=0)
    if is_coordinate or is_labelled or not is_real or not names_a_measurement(path):
        return Meaning(is_measured=False, scale=scale, zero=zero)

    blanks = [number for name in _BLANKS for number in _numbers(dataset, name)]
    fill = _fill_of(dataset)
    if fill is not None:
        blanks.append(fill)
    lows = _numbers(dataset, "valid_range")[:1] + _numbers(dataset, "valid_min")
    highs = _numbers(dataset, "valid_range")[1:] + _numbers(dataset, "valid_max")
    # NetCDF's readers take such signed samples for unsigned, so that -1 is the greatest and lies
    # far from 0. Only the samples from 0 up mean what they seem to.
    if _text(dataset, "_Unsigned").lower() == "true":
        lows.append(0)
    return Meaning(
        unit=_text(dataset, "units"),
        scale=scale,
        zero=zero,
        blanks=tuple(blank for blank in blanks if not math.isnan(blank)),
        valid_range=(max(lows, default=-math.inf), min(highs, default=math.inf)),
        saturation=min(_numbers(dataset, "saturation_value"), default=math.inf),
        states_extremes="actual_range" in attributes,
    )


def _has_checksum(dataset: Any) -> bool:
    """Return whether a filter or an attribute holds a checksum of a dataset's samples."""
    import h5py

    if h5py.h5z.FILTER_FLETCHER32 in _filters_of(dataset):
        return True
    return _has_checksum_attribute(dataset)


def _has_checksum_apart(root: Any) -> bool:
    """Return whether a group's attribute, or a dataset by its name, may be a checksum of others."""
    import h5py

    if _has_checksum_attribute(root):
        return True
    for path in _paths_in(root, h5py.h5o.TYPE_GROUP):
        if _has_checksum_attribute(h5py.Group(h5py.h5g.open(root.id, path))):
            return True
    names = (path.rpartition(b"/")[2] for path in _paths_in(root, h5py.h5o.TYPE_DATASET))
    return any(_CHECKSUM_DATASET.search(name.decode(errors="replace")) for name in names)


def _has_checksum_attribute(holder: Any) -> bool:
    """Return whether a dataset or a group has an attribute that is named as a checksum is."""
    return any(_CHECKSUM_ATTRIBUTE.search(str(name)) for name in holder.attrs)


def _filters_of(dataset: Any) -> list[int]:
    """Return the numbers of the filters that a dataset's chunks pass through."""
    creation = dataset.id.get_create_plist()
    return [creation.get_filter(index)[0] for index in range(creation.get_nfilters())]


def _fill_of(dataset: Any) -> Any:
    """Return the fill value that a dataset's writer chose, or `None` if it chose none."""
    import h5py

    is_chosen = dataset.id.get_create_plist().fill_value_defined()
    return dataset.fillvalue.item() if is_chosen == h5py.h5d.FILL_VALUE_USER_DEFINED else None


def _values(dataset: Any, attribute: str) -> list[Any]:
    """Return the values of an attribute in a flat list, which is empty if there is none."""
    return np.ravel(dataset.attrs.get(attribute, [])).tolist()


def _numbers(dataset: Any, attribute: str) -> list[float]:
    """Return the real numbers in an attribute."""
    return [value for value in _values(dataset, attribute) if isinstance(value, int | float)]


def _text(dataset: Any, attribute: str) -> str:
    """Return the strings in an attribute, with a space between each two."""
    words = []
    for value in _values(dataset, attribute):
        if isinstance(value, bytes):
            words.append(value.decode(errors="replace"))
        elif isinstance(value, str):
            words.append(value)
    return " ".join(words)


FORMAT = Instrument(
    name="HDF5", library="h5py", find_arrays=_find_arrays, usual_saving=40
).file_format(
    (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".nxs"),
    re.escape(_MAGIC),
    has_later_signature=_follows_user_block,
)
