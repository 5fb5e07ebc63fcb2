"""The registry: the only place that knows which kinds of prior exist."""

from bayesinr.bitstream.container import Container
from bayesinr.codecs import bayes, exact, photo, siren
from bayesinr.codecs.interface import Codec
from bayesinr.errors import PriorError, damaged
from bayesinr.priors.store import PriorFile, newer_prior

CODECS = {folder.CODEC.kind: folder.CODEC for folder in (bayes, exact, photo, siren)}
EXACT = exact.CODEC  # A file may hold its payloads whatever its prior's kind.


def codec_of(container: Container, prior_kind: str) -> Codec:
    if CODECS[prior_kind].is_exact and not (container.exact or container.source):
        raise damaged("its payload is not of its prior's kind")
    return EXACT if container.exact else CODECS[prior_kind]


def kind_of(prior: PriorFile) -> str:
    config = prior.metadata().get("config")
    kind = config.get("kind") if isinstance(config, dict) else None
    if not isinstance(kind, str):
        raise PriorError(f"{prior.name}: the prior is damaged: it has no kind; get another copy")
    if kind not in CODECS:
        raise newer_prior(prior, f"the kind {kind!r}")
    return kind
