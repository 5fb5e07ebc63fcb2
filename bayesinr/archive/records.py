"""A catalogue's record of one entry of a tree, and the line of JSON that holds it.

`docs/format-catalogue.md` gives the format. A catalogue may come from a stranger, so every field
is checked as it is read, and no name can lead out of its folder.
"""

import base64
import json
import os
import zlib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from bayesinr.archive.scan import Kind
from bayesinr.runtime.attributes import Attributes

T = TypeVar("T")
FOLDER_ITSELF = "."  # A folder's record lies among those of its entries, under this name.
_CHECKSUM_KEY = b', "crc32": '
_MODE_BITS = 0o7777
_RECORDED_KINDS = (Kind.FILE, Kind.FOLDER, Kind.LINK, Kind.PIPE, Kind.SOCKET)


class Storage(StrEnum):
    """How an archive holds a file."""

    COPY = "copy"  # The file is there unchanged.
    SOURCE = "source"  # A compressed file gives it back in its own format.
    PICTURE = "picture"  # A compressed file holds its picture, and gives a PNG, TIFF or array.


@dataclass(frozen=True)
class StoredFile:
    """The file in an archive that stands for an original. Both have the same folder."""

    name: str
    storage: Storage
    sha256: str
    options: str = ""  # A hash of the options that it was compressed with.
    losses: tuple[str, ...] = ()  # The kinds of loss, as `verify --allow` names them.


@dataclass(frozen=True)
class Record:
    """All that is needed to make one entry of a folder again."""

    name: str
    kind: Kind
    attributes: Attributes
    sha256: str = ""  # The hash of a file's bytes, or of the names in a folder.
    link_target: str = ""
    inode: str = ""  # Files that were hard links to each other have the same, and others none.
    stored: StoredFile | None = None  # Only a file has one.

    @property
    def is_copied(self) -> bool:
        """Whether it is a file that the archive holds unchanged."""
        return self.stored is not None and self.stored.storage == Storage.COPY


def checked_line(fields: dict[str, Any]) -> bytes:
    """Return a line of JSON with these fields, and last the CRC-32 of the bytes before it."""
    start = json.dumps(fields).encode().removesuffix(b"}")
    return start + _CHECKSUM_KEY + b"%d}\n" % zlib.crc32(start)


def fields_in(line: bytes) -> dict[str, Any]:
    """Return the fields of a line, or raise `ValueError` if its checksum is wrong."""
    start, _, checksum = line.rstrip().rpartition(_CHECKSUM_KEY)
    if checksum != b"%d}" % zlib.crc32(start):
        raise ValueError("the checksum is wrong")
    return json.loads(start + b"}")


def line_of(folder: Path, record: Record) -> bytes:
    """Return the line for a record in `folder`, which is a path from the catalogue's folder."""
    attributes = record.attributes
    fields: dict[str, Any] = {
        "name": _portable((folder / record.name).as_posix()),
        "kind": record.kind,
        "mode": attributes.mode,
        "modified_ns": attributes.modified_ns,
        "owner": attributes.owner,
        "group": attributes.group,
    }
    optional = {
        "extended": {
            _portable(name): base64.b64encode(data).decode()
            for name, data in attributes.extended.items()
        },
        "sha256": record.sha256,
        "target": _portable(record.link_target),
        "inode": record.inode,
    }
    fields |= {key: value for key, value in optional.items() if value}
    if record.stored:
        fields["stored"] = {
            "name": _portable(record.stored.name),
            "as": record.stored.storage,
            "sha256": record.stored.sha256,
            "options": record.stored.options,
            "losses": record.stored.losses,
        }
    return checked_line(fields)


def record_in(fields: dict[str, Any]) -> tuple[Path, Record]:
    """Return the folder and the record that a line's fields give.

    A field that is missing or impossible raises `LookupError`, `TypeError` or `ValueError`.
    """
    kind = Kind(fields["kind"])
    if kind not in _RECORDED_KINDS:
        raise ValueError("such an entry is never recorded")
    if kind == Kind.FOLDER and fields["name"] == FOLDER_ITSELF:
        parts = []
    else:
        parts = [_plain_name(part) for part in _typed(fields["name"], str).split("/")]
    name = FOLDER_ITSELF if kind == Kind.FOLDER else parts.pop()
    record = Record(
        name=name,
        kind=kind,
        attributes=_attributes_in(fields),
        sha256=_typed(fields.get("sha256", ""), str),
        link_target=_local(fields["target"]) if kind == Kind.LINK else "",
        inode=_typed(fields.get("inode", ""), str),
        stored=_stored_file_in(fields["stored"]) if kind == Kind.FILE else None,
    )
    return Path(*parts), record


def _attributes_in(fields: dict[str, Any]) -> Attributes:
    """Return the attributes that a line's fields give."""
    extended = _typed(fields.get("extended", {}), dict)
    return Attributes(
        mode=_typed(fields["mode"], int) & _MODE_BITS,
        modified_ns=_typed(fields["modified_ns"], int),
        owner=_typed(fields["owner"], int),
        group=_typed(fields["group"], int),
        extended={_local(name): base64.b64decode(text) for name, text in extended.items()},
    )


def _stored_file_in(fields: dict[str, Any]) -> StoredFile:
    """Return the stored file that a line's `stored` field describes."""
    return StoredFile(
        name=_plain_name(fields["name"]),
        storage=Storage(fields["as"]),
        sha256=_typed(fields["sha256"], str),
        options=_typed(fields["options"], str),
        losses=tuple(_typed(kind, str) for kind in fields["losses"]),
    )


def _typed(value: object, wanted: type[T]) -> T:
    """Return `value`, or raise `TypeError` if it is not of the wanted type."""
    if not isinstance(value, wanted):
        raise TypeError(f"a field is no {wanted.__name__}")
    return value


def _plain_name(text: object) -> str:
    """Return a recorded name, or raise `ValueError` if it could lead out of its folder."""
    name = _local(text)
    if name == ".." or Path(name).name != name:
        raise ValueError("a name leads out of its folder")
    return name


def _portable(name: str) -> str:
    """Return a name's bytes as UTF-8 text, with a lone surrogate for each byte that is not."""
    return os.fsencode(name).decode("utf-8", "surrogateescape")


def _local(text: object) -> str:
    """Return the name on this system that has the bytes which `_portable` turned into `text`."""
    name = _typed(text, str).encode("utf-8", "surrogateescape")
    if not name or b"\0" in name:
        raise ValueError("a name is impossible")
    return os.fsdecode(name)
