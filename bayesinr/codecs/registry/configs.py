"""What the config and the tensors of each kind of prior must be like."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bayesinr.priors.config import Config
from bayesinr.priors.prior import Expected, Tensors


class PriorFormat(NamedTuple):
    """What is needed to check the configs and the priors of one kind."""

    config_class: type[Config]
    # Takes a config's `network` and a file's unchecked tensors, which settle any size that the
    # network does not. Returns the shape, range and type that each tensor must have, by its name.
    expected_tensors: Callable[[Any, Tensors], dict[str, Expected]]


def prior_format(kind: str) -> PriorFormat:
    """Return the format of the priors of one of the `KINDS`."""
    match kind:
        case "bayes":
            from bayesinr.codecs.bayes import config as bayes

            return PriorFormat(bayes.BayesConfig, bayes.expected_tensors)
        case "exact":
            from bayesinr.codecs.exact import config as exact

            return PriorFormat(exact.ExactConfig, exact.expected_tensors)
        case "jpeg":
            from bayesinr.codecs.jpeg import config as jpeg

            return PriorFormat(jpeg.JpegConfig, jpeg.expected_tensors)
        case "photo":
            from bayesinr.codecs.photo import config as photo

            return PriorFormat(photo.PhotoConfig, photo.expected_tensors)
        case "siren":
            from bayesinr.codecs.siren import config as siren

            return PriorFormat(siren.SirenConfig, siren.expected_tensors)
    raise ValueError(f"there is no kind {kind!r}")
