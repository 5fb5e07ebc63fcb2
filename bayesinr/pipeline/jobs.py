"""The job that a codec gets for each band and page of a picture."""

import math
from dataclasses import replace

from bayesinr.bitstream.container import Container, Exact, Section
from bayesinr.codecs.encoder import SampleEncoder
from bayesinr.codecs.job import Job
from bayesinr.image.metrics import hides_picture
from bayesinr.image.picture import Picture
from bayesinr.pipeline import overrides
from bayesinr.pipeline.budget import kl_budgets, payload_budgets
from bayesinr.pipeline.sections import header_of
from bayesinr.settings import Target

_BACKGROUND_BPP = 0.02  # The most that a background may cost under a PSNR floor.


def lossless_job_within(part: Picture, limit: int) -> Job:
    """For `exact` in place of a lossy codec. A picture under zero alpha is not worth its bytes."""
    if part.alpha is not None and hides_picture(part):
        part = replace(part, pixels=part.pixels * (part.alpha[..., None] > 0))
    exact = {Section.EXACT: Exact(0, part.alpha is not None).pack()}
    return Job(part, header_of(part, is_exact=True).adding(exact), Target(max_error=0), limit)


def _size(sections: dict[Section, bytes]) -> int:
    return sum(map(len, sections.values()))


def _with_sections(
    part: Picture, target: Target, room: float, with_backgrounds: bool, encoder: SampleEncoder
) -> tuple[Picture, Container]:
    """`room` is the most bytes that its extremes may take, and its backgrounds."""
    if _size(extremes := overrides.extremes_of(part)) > room:
        seen = replace(part, used=(0, 65535)).with_hidden_filled().pixels
        part, extremes = replace(part, used=(int(seen.min()), int(seen.max()))), {}
    pure = overrides.backgrounds_of(part) if with_backgrounds else {}
    most = max(_BACKGROUND_BPP * part.area / 8, 32) if target.psnr else room
    sections = alpha_section(part, encoder) | overrides.no_data_of(part) | extremes
    return part, header_of(part).adding(sections | (pure if _size(pure) <= most else {}))


def lossy_jobs(
    picture: Picture,
    target: Target,
    *,
    override_share: float,
    with_backgrounds: bool,
    is_logged: bool,
    encoder: SampleEncoder,
) -> list[Job]:
    """`override_share` is the most of a budget that extremes or backgrounds may take."""
    whole = [*picture.parts()]
    budget = target.budget_bytes(sum(part.area for part in whole))
    room = math.inf if budget is None else override_share * budget / len(whole)
    described = [_with_sections(part, target, room, with_backgrounds, encoder) for part in whole]
    containers = [container for _, container in described]
    shares = [None] * len(whole) if budget is None else payload_budgets(picture, containers, budget)
    bits = [None] * len(whole) if target.kl_bits is None else kl_budgets(whole, target.kl_bits)
    return [
        Job(
            part,
            container,
            target,
            share,
            overrides.Overrides(container, part).apply,
            kl_budget,
            [] if is_logged else None,
        )
        for (part, container), share, kl_budget in zip(described, shares, bits, strict=True)
    ]


def alpha_section(picture: Picture, encoder: SampleEncoder) -> dict[Section, bytes]:
    alpha = picture.alpha
    return {} if alpha is None else {Section.ALPHA: encoder.encode(alpha[..., None])}
