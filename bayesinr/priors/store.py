"""Finding a prior's file, by its name or by the id in a compressed file."""

import glob
import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from bayesinr.bitstream import container
from bayesinr.errors import FormatError, PriorError
from bayesinr.priors.families import family_of, oldest_first, stems_by_name
from bayesinr.runtime.files import write_atomically

SHIPPED = Path(__file__).parent / "shipped"
SUFFIX = ".safetensors"
METADATA_KEY = "bayesinr"
_CHECKPOINTS = ".checkpoints"
MAX_PRIOR_BYTES = 64 * 2**20


class Hashed(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def hash(self) -> bytes: ...


H = TypeVar("H", bound=Hashed)
Scope = Callable[[Path], bool]  # Says whether a file may serve as a prior or as a reference.


@dataclass(frozen=True)
class PriorFile:
    name: str
    data: bytes
    shipped_as: str | None = None

    @cached_property
    def hash(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    @property
    def id(self) -> str:
        return self.hash[: container.ID_BYTES].hex()

    def metadata(self) -> dict[str, Any]:
        """Our entry in the header. safetensors' own reader gives it only for a path."""
        length = int.from_bytes(self.data[:8], "little")
        try:
            entry = json.loads(json.loads(self.data[8 : 8 + length])["__metadata__"][METADATA_KEY])
            return {**entry}
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise PriorError(f"{self.name}: not a bayesinr prior, or it is damaged") from error


def newer_prior(prior: PriorFile, sign: str) -> PriorError:
    return PriorError(
        f"{prior.name}: the prior is from a newer release, since it has {sign}; upgrade bayesinr"
    )


def data_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("bayesinr", appauthor=False)


def shipped_names() -> dict[str, str]:
    """Each name's file. A family's name, such as `photo`, stands for its newest: `photo3`."""
    return stems_by_name(_shipped_stems())


def _read(name: str | Path, path: Path) -> PriorFile:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_PRIOR_BYTES + 1)
    except OSError as error:
        names = ", ".join(sorted({*map(family_of, shipped_names())}))
        raise PriorError(
            f"{name}: {error.strerror}; give a prior's file, or one of {names}"
        ) from error
    if len(data) > MAX_PRIOR_BYTES:
        raise PriorError(f"{name}: not a bayesinr prior: it is over {MAX_PRIOR_BYTES:,} bytes")
    return PriorFile(str(name), data)


@cache
def _shipped(name: str, stem: str) -> PriorFile:
    return replace(_read(name, SHIPPED / f"{stem}{SUFFIX}"), shipped_as=stem)


@cache
def _shipped_stems() -> list[str]:
    """Return the names of the shipped priors' files, each family's newest last."""
    return oldest_first(path.stem for path in SHIPPED.glob(f"*{SUFFIX}"))


def shipped_priors() -> Iterator[PriorFile]:
    """Yield the shipped priors, the newest first. Each file is read only when it is reached."""
    return (_shipped(family_of(stem), stem) for stem in reversed(_shipped_stems()))


def is_shipped(prior: Hashed) -> bool:
    """Return whether a prior is one of those that ship with the package, wherever it was read."""
    return any(shipped.hash == prior.hash for shipped in shipped_priors())


def out_of_scope(path: Path | str) -> str:
    """Return the message for a prior or a reference that was found, but that may not be used."""
    return (
        f"it needs {path}, which is outside the archive or would go with the originals; "
        "put a copy in the archive"
    )


def read_prior(name: str | Path) -> PriorFile:
    """A shipped prior by its name, a file, or one in the user's data folder by its name."""
    if stem := shipped_names().get(str(name)):
        return _shipped(str(name), stem)
    return _read(name, _path_of(name))


def _path_of(name: str | Path) -> Path:
    if not os.path.exists(name) and os.path.isfile(kept := data_folder() / f"{name}{SUFFIX}"):
        return kept
    return Path(name)


def _readable(paths: Iterable[Path]) -> Iterator[PriorFile]:
    for path in paths:
        with suppress(PriorError):  # Some other program's weights.
            if os.path.isfile(path):
                yield _read(path, path)


def known_priors(beside: Path | None) -> Iterator[PriorFile]:
    """The shipped priors, then those in the folder `beside`, the user's, and those further up."""
    yield from shipped_priors()
    for folder in filter(None, (beside, data_folder())):
        for pattern in (f"*{SUFFIX}", f"*{_CHECKPOINTS}/*{SUFFIX}"):
            yield from _readable(sorted(folder.glob(pattern)))
    for folder in Path(os.path.abspath(beside)).parents if beside else ():
        with suppress(OSError):
            yield from _readable(sorted(folder.glob(f"*{SUFFIX}")))


def travelling_name(prior: Hashed) -> str:
    """Of the copy that goes with the files that need it."""
    return f"prior-{prior.hash[:8].hex()}{SUFFIX}"


def is_travelling(path: Path) -> bool:
    return bool(re.fullmatch(rf"prior-[0-9a-f]{{16}}\{SUFFIX}", path.name))


def _suspects(
    data: bytes, beside: Path | None, named: H | None, scope: Scope | None = None
) -> Iterator[H | PriorFile]:
    """Those with the file's id. With one `named`, only the shipped ones and its own earlier
    versions are tried besides."""
    wanted, is_found = container.prior_id(data), False
    candidates: Iterable[H | PriorFile] = known_priors(beside)
    if named:
        candidates = itertools.chain(
            [named], shipped_priors(), _readable(_earlier(_path_of(named.name)))
        )
    outside = None
    for prior in candidates:
        if not prior.hash.startswith(wanted):
            continue
        if scope and not is_shipped(prior) and not scope(Path(prior.name)):
            outside = prior
            continue
        is_found = True
        yield prior
    if outside and not is_found:
        raise PriorError(out_of_scope(outside.name))
    if named and not is_found:
        raise PriorError(
            f"it needs the prior with id {wanted.hex()}, but {named.name} has id "
            f"{named.hash[: len(wanted)].hex()}; give the prior that it was made with"
        )
    if not is_found:
        raise PriorError(
            f"it needs the prior with id {wanted.hex()} (or is damaged); name that prior with "
            f"--prior, or put it in the file's folder, in one above that, or in {data_folder()}"
        )


def priors_named_by(data: bytes, beside: Path | None, named: H | None) -> list[H | PriorFile]:
    """For a file that may be cut, whose checksum cannot choose among them."""
    return list(_suspects(data, beside, named))


def find_prior(
    data: bytes, beside: Path | None, named: H | None = None, scope: Scope | None = None
) -> H | PriorFile:
    """The prior that a compressed file was made with. This also proves the file intact."""
    for prior in _suspects(data, beside, named, scope):
        if container.is_intact(data, prior.hash):
            return prior
    raise FormatError(
        "the file is damaged or cut: its checksum is wrong; get another copy, or draw what "
        "it holds with decompress --partial"
    )


def _earlier(path: Path) -> list[Path]:
    """Where `write_prior` keeps what it replaces."""
    name = glob.escape(path.stem)
    patterns = f"{name}.*{SUFFIX}", f"{name}{_CHECKPOINTS}/*{SUFFIX}"
    return sorted(found for pattern in patterns for found in path.parent.glob(pattern))


def write_prior(path: Path, data: bytes, *, is_checkpoint: bool = False) -> Path | None:
    """Files may have been made with the prior that is there. So it gets a copy, which is given."""
    copy = None
    with suppress(PriorError):
        old = _read(path, path) if os.path.isfile(path) else PriorFile("", b"")
        old.metadata()
        folder = path.with_name(path.stem + _CHECKPOINTS) if is_checkpoint else path.parent
        if old.data != data:
            write_atomically(copy := folder / f"{path.stem}.{old.hash[:4].hex()}{SUFFIX}", old.data)
    write_atomically(path, data)
    return copy
