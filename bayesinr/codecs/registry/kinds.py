"""The kinds of prior that exist. The `info` command imports this module, so it needs no numpy."""

from bayesinr.errors import PriorError
from bayesinr.priors.store import PriorFile, newer_prior

EXACT_KIND = "exact"  # The priors of the sample codec.
JPEG_KIND = "jpeg"  # The priors of a JPEG's coefficients.
LOSSLESS_KINDS = (EXACT_KIND, JPEG_KIND)  # All the other kinds are lossy.
KINDS = ("bayes", EXACT_KIND, JPEG_KIND, "photo", "siren")


def kind_of(prior: PriorFile) -> str:
    """Return the kind of a prior's file, without reading its tensors."""
    config = prior.metadata().get("config")
    kind = config.get("kind") if isinstance(config, dict) else None
    if not isinstance(kind, str):
        raise PriorError(f"{prior.name}: the prior is damaged: it has no kind; get another copy")
    if kind not in KINDS:
        raise newer_prior(prior, f"the kind {kind!r}")
    return kind
