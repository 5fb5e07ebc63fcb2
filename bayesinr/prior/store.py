"""Finding a prior's file, by its name or by the id in a compressed file. No torch."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from bayesinr import container
from bayesinr.errors import PriorError, damaged

SHIPPED = Path(__file__).parent / "shipped"
SUFFIX = ".safetensors"
METADATA_KEY = "bayesinr"
MAX_PRIOR_BYTES = 64 * 2**20


class Hashed(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def hash(self) -> bytes: ...


H = TypeVar("H", bound=Hashed)


@dataclass(frozen=True)
class PriorFile:
    name: str
    data: bytes

    @cached_property
    def hash(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    def metadata(self) -> dict[str, Any]:
        """Our entry in the header. safetensors' own reader gives it only for a path."""
        length = int.from_bytes(self.data[:8], "little")
        try:
            entry = json.loads(json.loads(self.data[8 : 8 + length])["__metadata__"][METADATA_KEY])
            return {**entry}
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise PriorError(f"{self.name}: not a bayesinr prior, or it is damaged") from error


def data_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("bayesinr", appauthor=False)


def read_prior(name: str | Path) -> PriorFile:
    """A shipped prior by its name, a file, or one in the user's data folder by its name."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob(f"*{SUFFIX}"))}
    path = shipped.get(str(name), Path(name))
    try:
        if not os.path.exists(path) and os.path.isfile(kept := data_folder() / f"{name}{SUFFIX}"):
            path = kept
        with path.open("rb") as file:
            data = file.read(MAX_PRIOR_BYTES + 1)
    except OSError as error:
        raise PriorError(
            f"{name}: {error.strerror}; give a prior's file, or one of {', '.join(shipped)}"
        ) from error
    if len(data) > MAX_PRIOR_BYTES:
        raise PriorError(f"{name}: not a bayesinr prior: it is over {MAX_PRIOR_BYTES:,} bytes")
    return PriorFile(str(name), data)


def known_priors(beside: Path | None) -> Iterator[PriorFile]:
    """The shipped priors, then those in the folder `beside`, then the user's."""
    for path in sorted(SHIPPED.glob(f"*{SUFFIX}")):
        yield read_prior(path.stem)
    for folder in filter(None, (beside, data_folder())):
        for path in sorted(folder.glob(f"*{SUFFIX}")):
            try:
                yield read_prior(path)
            except PriorError:
                continue  # Some other program's weights.


def find_prior(data: bytes, beside: Path | None) -> PriorFile:
    """The prior that a compressed file was made with. This also proves the file intact."""
    wanted, suspect = container.prior_id(data), False
    for prior in known_priors(beside):
        if prior.hash.startswith(wanted):
            if container.is_intact(data, prior.hash):
                return prior
            suspect = True
    if suspect:
        raise damaged("its checksum is wrong")
    raise PriorError(
        f"it needs the prior with id {wanted.hex()} (or is damaged); name that prior with --prior, "
        f"or put it beside the file or in {data_folder()}"
    )


def checked_against(data: bytes, prior: H) -> H:
    """The prior, if it is the one that an intact compressed file was made with."""
    wanted = container.prior_id(data)
    if not prior.hash.startswith(wanted):
        raise PriorError(
            f"it needs the prior with id {wanted.hex()}, but {prior.name} has id "
            f"{prior.hash[: len(wanted)].hex()}; give the prior that it was made with"
        )
    if not container.is_intact(data, prior.hash):
        raise damaged("its checksum is wrong")
    return prior
