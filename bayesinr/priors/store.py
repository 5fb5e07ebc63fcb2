"""Where priors' files are kept: reading one by its name, finding one by its id, and writing one.

A prior's *hash* is the SHA-256 of its file, and its *id* is the start of that, which a compressed
file carries. A prior may be *shipped* with the package, lie in the user's data folder, or lie near
the compressed files that need it. No tensor is loaded here, so numpy is not imported.
"""

import glob
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from bayesinr.bitstream import envelope
from bayesinr.errors import FormatError, PriorError
from bayesinr.priors.families import family_of, oldest_first, stems_by_name
from bayesinr.runtime.files import write_atomically

SHIPPED = Path(__file__).parent / "shipped"
SUFFIX = ".safetensors"
METADATA_KEY = "bayesinr"  # The key of our entry in a safetensors header.
MAX_PRIOR_BYTES = 64 * 2**20
_CHECKPOINTS = ".checkpoints"  # The suffix of the folder that holds a fit's earlier checkpoints.
_HEADER_LENGTH_BYTES = 8  # A safetensors file starts with the length of its JSON header.
# The names of a prior's copies have this much of its hash, in hexadecimal.
_TRAVELLING_HASH_BYTES = 8
_REPLACED_HASH_BYTES = 4


class Hashed(Protocol):
    """A prior that has a name and a hash, whether it is loaded or still a file."""

    @property
    def name(self) -> str:
        """Return the shipped name or the path that it was asked for by."""

    @property
    def hash(self) -> bytes:
        """Return the SHA-256 of its file."""


NamedPrior = TypeVar("NamedPrior", bound=Hashed)
Scope = Callable[[Path], bool]  # Says whether a file may serve as a prior or as a reference.


@dataclass(frozen=True)
class PriorFile:
    """The bytes of a file that may be a prior. They have not been checked."""

    name: str  # The shipped name or the path that it was asked for by.
    data: bytes = field(hash=False)  # Hashing it as a cache's key would take milliseconds.
    shipped_as: str | None = None  # Its file's name without the suffix, if it is a shipped one.

    @cached_property
    def hash(self) -> bytes:
        """Return the SHA-256 of its bytes."""
        return hashlib.sha256(self.data).digest()

    @property
    def id(self) -> str:
        """Return the start of its hash, in hexadecimal, by which a compressed file names it."""
        return self.hash[: envelope.ID_BYTES].hex()

    def metadata(self) -> dict[str, Any]:
        """Return our entry in its header, or raise `PriorError` if it has none."""
        # The safetensors library reads a header's metadata only from a path.
        length = int.from_bytes(self.data[:_HEADER_LENGTH_BYTES], "little")
        try:
            header = json.loads(self.data[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + length])
            entry = json.loads(header["__metadata__"][METADATA_KEY])
            return {**entry}  # This raises `TypeError` for JSON that is no object.
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise PriorError(f"{self.name}: not a bayesinr prior, or it is damaged") from error


def newer_prior(prior: PriorFile, sign: str) -> PriorError:
    """Return the error for a prior from a newer release. `sign` is what it has that shows that."""
    return PriorError(
        f"{prior.name}: the prior is from a newer release, since it has {sign}; upgrade bayesinr"
    )


def data_folder() -> Path:
    """Return the user's own folder for this program's data, where priors are looked for too."""
    from platformdirs import user_data_path  # Most runs need only a shipped prior.

    return user_data_path("bayesinr", appauthor=False)


@cache
def shipped_names() -> dict[str, str]:
    """Return the file stem that each shipped name means. `photo` means its newest: `photo3`."""
    return stems_by_name(_shipped_stems())


def shipped_priors() -> Iterator[PriorFile]:
    """Yield the shipped priors, the newest first. Each file is read only when it is reached."""
    return (_read_shipped(family_of(stem), stem) for stem in reversed(_shipped_stems()))


def is_shipped(prior: Hashed) -> bool:
    """Return whether a prior is one of those that ship with the package, wherever it was read."""
    return any(shipped.hash == prior.hash for shipped in shipped_priors())


def reported_name(prior: PriorFile, *, is_exact_file: bool) -> str | None:
    """Return what a report calls a file's prior: a shipped one's full name, or else its path.

    A file of exact samples that needs no prior of the user's has none to report.
    """
    if is_exact_file and is_shipped(prior):
        return None
    return prior.shipped_as or prior.name


@cache
def _shipped_stems() -> list[str]:
    """Return the names of the shipped priors' files, each family's newest last."""
    return oldest_first(path.stem for path in SHIPPED.glob(f"*{SUFFIX}"))


@cache
def _read_shipped(name: str, stem: str) -> PriorFile:
    """Return the shipped file of this stem, under the name that it was asked for by."""
    return replace(_read(name, SHIPPED / f"{stem}{SUFFIX}"), shipped_as=stem)


def read_prior(name: str | Path) -> PriorFile:
    """Return the prior that a user names: a shipped one, a path, or one in the data folder."""
    stem = shipped_names().get(str(name))
    if stem:
        return _read_shipped(str(name), stem)
    return _read(name, _path_of(name))


def _path_of(name: str | Path) -> Path:
    """Return the name as a path, or if nothing is there, any file of it in the data folder."""
    if not os.path.exists(name):
        in_data_folder = data_folder() / f"{name}{SUFFIX}"
        if os.path.isfile(in_data_folder):
            return in_data_folder
    return Path(name)


def _read(name: str | Path, path: Path) -> PriorFile:
    """Return the file at a path under this name. An unreadable or huge one raises `PriorError`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_PRIOR_BYTES + 1)
    except OSError as error:
        families = ", ".join(sorted({family_of(shipped) for shipped in shipped_names()}))
        raise PriorError(
            f"{name}: {error.strerror}; give a prior's file, or one of {families}"
        ) from error
    if len(data) > MAX_PRIOR_BYTES:
        raise PriorError(f"{name}: not a bayesinr prior: it is over {MAX_PRIOR_BYTES:,} bytes")
    return PriorFile(str(name), data)


def _read_each(paths: Iterable[Path]) -> Iterator[PriorFile]:
    """Yield the files at these paths, but for any that cannot be read or is too large."""
    for path in paths:
        with suppress(PriorError):  # It may hold some other program's weights.
            if os.path.isfile(path):
                yield _read(path, path)


def known_priors(beside: Path | None) -> Iterator[PriorFile]:
    """Yield every prior that is found without being named, in the order in which they are tried.

    The shipped ones come first, then those in the folder `beside` and in the user's data folder,
    with their checkpoints, and then those in the folders above `beside`.
    """
    yield from shipped_priors()
    for folder in filter(None, (beside, data_folder())):
        for pattern in (f"*{SUFFIX}", f"*{_CHECKPOINTS}/*{SUFFIX}"):
            yield from _read_each(sorted(folder.glob(pattern)))
    if beside:
        for folder in Path(os.path.abspath(beside)).parents:
            with suppress(OSError):
                yield from _read_each(sorted(folder.glob(f"*{SUFFIX}")))


def find_prior(
    data: bytes, beside: Path | None, named: NamedPrior | None = None, scope: Scope | None = None
) -> NamedPrior | PriorFile:
    """Return the prior that a compressed file was made with. This also proves its head intact.

    `data` is the file up to and with its checksum, and `beside` is its folder. `named` is a prior
    that the user gave. One that is not shipped is used only if `scope` accepts its path.
    """
    for prior in _priors_with_files_id(data, beside, named, scope):
        if envelope.is_intact(data, prior.hash):
            return prior
    raise FormatError("the file is damaged or cut: its checksum is wrong; get another copy")


def priors_named_by(
    data: bytes, beside: Path | None, named: NamedPrior | None
) -> list[NamedPrior | PriorFile]:
    """Return all the priors with a file's id, for a cut file whose checksum cannot choose one."""
    return list(_priors_with_files_id(data, beside, named))


def _named_and_shipped(named: NamedPrior) -> Iterator[NamedPrior | PriorFile]:
    """Yield a prior, the shipped ones, and last its earlier versions, which are sought on disk."""
    yield named
    yield from shipped_priors()
    yield from _read_each(_replaced_versions(_path_of(named.name)))


def _priors_with_files_id(
    data: bytes, beside: Path | None, named: NamedPrior | None, scope: Scope | None = None
) -> Iterator[NamedPrior | PriorFile]:
    """Yield the priors whose id a compressed file has, or raise `PriorError` if there is none.

    If one is `named`, only the shipped priors and its own earlier versions are tried besides it.
    """
    wanted_id = envelope.prior_id(data)
    candidates = _named_and_shipped(named) if named else known_priors(beside)
    is_any_yielded = False
    beyond_scope = None
    for prior in candidates:
        if not prior.hash.startswith(wanted_id):
            continue
        if scope and not is_shipped(prior) and not scope(Path(prior.name)):
            beyond_scope = prior
            continue
        is_any_yielded = True
        yield prior
    if is_any_yielded:
        return
    if beyond_scope:
        raise PriorError(out_of_scope(beyond_scope.name))
    raise _missing_prior(wanted_id, named)


def _missing_prior(wanted_id: bytes, named: Hashed | None) -> PriorError:
    """Return the error for a compressed file whose prior is not found, with what to do about it."""
    if named:
        return PriorError(
            f"it needs the prior with id {wanted_id.hex()}, but {named.name} has id "
            f"{named.hash[: len(wanted_id)].hex()}; give the prior that it was made with"
        )
    return PriorError(
        f"it needs the prior with id {wanted_id.hex()} (or is damaged); name that prior with "
        f"--prior, or put it in the file's folder, in one above that, or in {data_folder()}"
    )


def out_of_scope(path: Path | str) -> str:
    """Return the message for a prior or a reference that was found, but that may not be used."""
    return (
        f"it needs {path}, which is outside the archive or would go with the originals; "
        "put a copy in the archive"
    )


def travelling_name(prior: Hashed) -> str:
    """Return the file name of the copy of a prior that goes with the files that need it."""
    return f"prior-{prior.hash[:_TRAVELLING_HASH_BYTES].hex()}{SUFFIX}"


def is_travelling(path: Path) -> bool:
    """Return whether a path has a name that `travelling_name` gives."""
    digits = 2 * _TRAVELLING_HASH_BYTES
    return bool(re.fullmatch(rf"prior-[0-9a-f]{{{digits}}}{re.escape(SUFFIX)}", path.name))


def write_prior(path: Path, data: bytes, *, is_checkpoint: bool = False) -> Path | None:
    """Write a prior's file, and return the path of the copy of any other prior that was there.

    Files may have been made with that prior, so it is never lost. Its copy lies beside it, or with
    `is_checkpoint` in a folder of checkpoints there.
    """
    copy = None
    replaced = _prior_at(path)
    if replaced and replaced.data != data:
        folder = path.with_name(path.stem + _CHECKPOINTS) if is_checkpoint else path.parent
        copy = folder / f"{path.stem}.{replaced.hash[:_REPLACED_HASH_BYTES].hex()}{SUFFIX}"
        write_atomically(copy, replaced.data)
    write_atomically(path, data)
    return copy


def _prior_at(path: Path) -> PriorFile | None:
    """Return the prior at a path, or `None` if nothing is there or something else is."""
    if not os.path.isfile(path):
        return None
    try:
        prior = _read(path, path)
        prior.metadata()
    except PriorError:
        return None
    return prior


def _replaced_versions(path: Path) -> list[Path]:
    """Return the paths of the copies that `write_prior` kept of the earlier priors at this path."""
    stem = glob.escape(path.stem)
    patterns = f"{stem}.*{SUFFIX}", f"{stem}{_CHECKPOINTS}/*{SUFFIX}"
    return sorted(copy for pattern in patterns for copy in path.parent.glob(pattern))
