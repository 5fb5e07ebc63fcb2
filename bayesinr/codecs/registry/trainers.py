"""The code that makes each kind of prior. All of it needs torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bayesinr.errors import PriorError
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import need_torch

if TYPE_CHECKING:
    from bayesinr.inr.model import SirenPrior
    from bayesinr.training.trainer import Trainer


def trainer_class(kind: str) -> type[Trainer]:
    """Return the class that fits priors of one of the `KINDS`.

    Every kind but `exact` has a SIREN that its format fixes, so an edited model is an error.
    """
    need_torch()
    if kind != "exact":
        from bayesinr.inr.probe import require_plain_source

        require_plain_source()
    match kind:
        case "bayes":
            from bayesinr.codecs.bayes.train import BayesTrainer

            return BayesTrainer
        case "exact":
            from bayesinr.codecs.exact.train import ExactTrainer

            return ExactTrainer
        case "jpeg":
            from bayesinr.codecs.jpeg.train import JpegTrainer

            return JpegTrainer
        case "photo":
            from bayesinr.codecs.photo.train import PhotoTrainer

            return PhotoTrainer
        case "siren":
            from bayesinr.codecs.siren.train import SirenTrainer

            return SirenTrainer
    raise ValueError(f"there is no kind {kind!r}")


def siren_modules_of(prior: Prior) -> list[SirenPrior]:
    """Return a torch module for each rate of a `siren` prior, and refuse any other kind."""
    if prior.kind != "siren":
        raise PriorError(
            f"{prior.name}: a {prior.kind} prior is more than a SIREN's; give a siren one"
        )
    need_torch()
    from bayesinr.codecs.siren.exchange import modules_of

    return modules_of(prior)


def siren_file_of(modules: Sequence[SirenPrior], tile: int, overlap: int) -> bytes:
    """Return the file of a `siren` prior that has one rate for each of these torch modules."""
    need_torch()
    from bayesinr.codecs.siren.exchange import file_of

    return file_of(modules, tile, overlap)
