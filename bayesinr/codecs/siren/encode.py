"""The `siren` encoder: every tile's posterior under one beta, then a count of blocks for each."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.siren.config import SirenConfig, SirenPosteriorSettings, network_of, rate_of
from bayesinr.codecs.siren.counts import pack_counts
from bayesinr.codecs.siren.decode import SirenDecoder
from bayesinr.codecs.siren.payload import BLOCK_BYTES, SirenPayload
from bayesinr.codecs.siren.tiles import OUTPUT_LEVELS, Tiling
from bayesinr.entropy.blocks import Blocks, most_blocks
from bayesinr.errors import TargetError
from bayesinr.image.planes import planes_of
from bayesinr.inr.budget import Coded, code_posteriors, pace_at, steered
from bayesinr.inr.coders import Candidates, Coder, Trellises
from bayesinr.inr.fit import Points, Posteriors, is_faster_on_gpu
from bayesinr.inr.history import History, curve_of
from bayesinr.inr.shape import WeightPrior
from bayesinr.priors.prior import Prior
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine, batch_bytes, seeded
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort
from bayesinr.step_size import STEP_PER_NOISE, step_of

_STEP_SHARES = {Effort.FAST: 0.25, Effort.DEFAULT: 1.0, Effort.MAX: 3.0}
_STATE_BITS = {Effort.FAST: 12, Effort.DEFAULT: 14, Effort.MAX: 16}
# A trellis loses less than blocks do, which pays for a shorter and bolder fit. Its stages are few,
# so each is followed by more steps. These are factors on the config's values.
_WITH_TRELLIS = {"steps": 0.7, "refine_steps": 2, "learning_rate": 1.55}
_FREE_SHARE = 0.75  # Of the steps: those before the weights are cut into blocks.
_CPU_POINTS = 240_000  # In a batch. More would leave the cache.
_DEVICE_BYTES = 16  # For each point of a step, and each unit of the network.
_CODING_GAIN_DB = 0.6  # The chosen candidates beat a sample of the posterior by about this much.
_SPARE_DB = 0.4  # A picture that passes its PSNR by more is fitted again.
_MOST_SPARE = 1.6  # Times its KL before coding, in which that still grows: a budget's most bits.
_PSNR_TRIES, _UTMOST_PSNR = 5, 80
_MOST_DRAWS, _STEADY_PIXELS = 8, 64  # Over fewer pixels, a sample's error is largely luck.


@dataclass(eq=False)
class _Picture:
    job: Job
    tiling: Tiling
    planes: np.ndarray
    rate: int
    state_bits: int
    beta: float
    wanted_psnr: float | None
    is_utmost: bool
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    coded: dict[int, Coded] = field(default_factory=dict)

    def payload(self, counts: np.ndarray, most: int, blocks: bytes = b"") -> bytes:
        packed = pack_counts(counts.reshape(self.tiling.grid), most)
        return SirenPayload(self.rate, self.state_bits, packed, blocks).pack()


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    """Fit the pictures together. One that is far from its PSNR is fitted again, for another."""
    assert isinstance(prior.config, SirenConfig)
    most, settings = most_blocks(network_of(prior).shape.size), prior.config.posterior
    results: dict[Job, Payload | TargetError] = {}
    waiting, best = [], dict.fromkeys(jobs, 0.0)
    for job in jobs:
        picture = _plan(job, prior, effort)
        smallest = len(picture.payload(np.zeros(picture.tiling.count, int), most))
        if job.payload_budget is not None and job.payload_budget < smallest:
            results[job] = TooSmall(smallest)
        else:
            waiting += [replace(picture) for _ in range(_draws(job))]
    for attempt in range(_PSNR_TRIES):
        groups = defaultdict(list)
        for picture in waiting:
            groups[picture.rate, picture.tiling.sides].append(picture)
        for number, ((rate, _), group) in enumerate(groups.items()):
            part = within(progress, number / len(groups), (number + 1) / len(groups))
            weight_prior = rate_of(prior, rate)
            points = settings.pixel_share * sum(x.job.picture.area for x in group)
            chosen = machine.for_work(is_faster_on_gpu=is_faster_on_gpu(weight_prior.shape, points))
            with chosen.turn(), chosen.torch() as device, Threads(machine.threads) as threads:
                _Fit(group, weight_prior, settings, effort, device, threads).run(part)
        fitted, waiting = waiting, []
        for picture in fitted:
            job, coded = picture.job, [picture.coded[k] for k in sorted(picture.coded)]
            blocks = b"".join(x.data for x in coded)
            data = picture.payload(picture.counts, most, blocks)
            file = replace(job.container, payload=data)
            psnr = job.psnr(SirenDecoder(prior).decode(file, job.picture, file.size, Threads()))
            made = Payload(data, psnr, sum(x.kl_bits for x in coded), 8 * len(blocks))
            kept, spare = results.get(job), psnr - (job.target.psnr or 0)
            if not isinstance(kept, Payload):
                results[job] = made if spare >= 0 else job.too_fine(psnr)
            elif spare >= 0 and (
                len(data) < len(kept.data) if job.target.psnr else psnr > kept.psnr
            ):
                results[job] = made
            if not picture.wanted_psnr or picture.is_utmost or 0 <= spare <= _SPARE_DB:
                continue
            improved, best[job] = psnr > best[job] + 0.05, max(best[job], psnr)
            is_met = isinstance(results[job], Payload)
            # Once it is met, the steps shrink: a small file's PSNR is noisy.
            picture.wanted_psnr += (0.1 - spare) * (0.65 if is_met else 1.3)
            if attempt < _PSNR_TRIES - 2 and (blocks if is_met else improved):
                waiting.append(picture)
            elif not is_met:
                # The last try is the same for any target, so that the PSNR it names can be had.
                waiting.append(_plan(job, prior, effort, utmost=True))
    return [results[job] for job in jobs]


def _draws(job: Job) -> int:
    """How many fits run side by side, to keep the best. A PSNR has its own tries, in turn."""
    draws = min(_STEADY_PIXELS // job.picture.area, _MOST_DRAWS)
    return 1 if job.target.psnr else max(draws, 1)


def _plan(job: Job, prior: Prior, effort: Effort, utmost: bool = False) -> _Picture:
    """Take the prior's rate that was fitted nearest to what this picture needs."""
    assert isinstance(prior.config, SirenConfig)
    tiling, psnr = Tiling(*job.container.size, network_of(prior)), job.target.psnr
    psnr = _UTMOST_PSNR if utmost else psnr and min(psnr, _UTMOST_PSNR)
    betas = prior.tensors["beta"]
    if (
        bits := job.kl_budget if job.payload_budget is None else 8 * job.payload_budget
    ) is not None:
        bpp = max(bits, 8) / (tiling.count * math.prod(tiling.sides))
        rate = int(np.abs(np.log(np.resize(prior.config.fit.rates_bpp, len(betas)) / bpp)).argmin())
        beta = float(betas[rate])
    else:
        noise = step_of(job.target.step_index) / STEP_PER_NOISE
        noise = 1.5 * 255 * 10 ** (-psnr / 20) if psnr else noise
        beta = 2 * (noise / OUTPUT_LEVELS) ** 2
        rate = int(np.abs(np.log(betas / beta)).argmin())
    planes = planes_of(job.picture.with_hidden_filled())
    state_bits = _STATE_BITS[effort] * prior.config.posterior.takes_trellis
    wanted = psnr and psnr - _CODING_GAIN_DB
    return _Picture(job, tiling, planes, rate, state_bits, beta, wanted, utmost)


class _Fit:
    """Pictures with one rate and one shape of tile. Their tiles are numbered end to end."""

    def __init__(
        self,
        pictures: list[_Picture],
        prior: WeightPrior,
        settings: SirenPosteriorSettings,
        effort: Effort,
        device: torch.device,
        threads: Threads,
    ) -> None:
        self.pictures, self.prior, self.settings = pictures, prior, settings
        self.device, self.share, self.threads = device, _STEP_SHARES[effort], threads
        if settings.takes_trellis:
            scaled = {key: factor * getattr(settings, key) for key, factor in _WITH_TRELLIS.items()}
            self.settings = settings.model_copy(update=scaled)
        self.generator = seeded(self.device)
        self.sizes = np.array([picture.tiling.count for picture in pictures])
        self.owner = np.repeat(np.arange(len(pictures)), self.sizes)
        self.tile = np.concatenate([np.arange(size) for size in self.sizes])
        self.inputs = torch.from_numpy(pictures[0].tiling.inputs()).to(device)
        points, shape = len(self.inputs), prior.shape
        units = shape.dim_emb + shape.num_layers * shape.dim_hid
        tile_bytes = points * (24 + _DEVICE_BYTES * units * settings.pixel_share) + 200 * shape.size
        is_cpu = device.type == "cpu"
        self.at_once = max(
            int(_CPU_POINTS / points if is_cpu else batch_bytes(device) / tile_bytes), 1
        )
        self.block_nats = self.settings.block_kl_bits * math.log(2)
        self.most = most_blocks(prior.shape.size)
        # Between the two stages, each tile's results wait on the host.
        self.values = torch.empty(2, len(self.tile), prior.shape.size, dtype=torch.float32)
        self.beta, self.nats = self.values.new_empty(2, len(self.tile))

    def run(self, progress: Progress) -> None:
        # Dealt at random, so that each batch is a fair sample of a picture and finds its beta.
        dealt = np.random.default_rng(0).permutation(len(self.tile))
        for tiles, part in self._batches(dealt, within(progress, 0, 0.4)):
            self._fit_freely(tiles, part)
        for number, picture in enumerate(self.pictures):
            wanted = self.nats.numpy()[self.owner == number] / self.block_nats
            picture.counts, picture.coded = self._count_blocks(picture, wanted), {}
        counts = np.concatenate([picture.counts for picture in self.pictures])
        for tiles, part in self._batches(dealt[counts[dealt] > 0], within(progress, 0.4, 1)):
            self._code(tiles[np.argsort(-counts[tiles], kind="stable")], counts, part)

    def _batches(
        self, tiles: np.ndarray, progress: Progress
    ) -> Iterator[tuple[np.ndarray, Progress]]:
        count = -(-len(tiles) // self.at_once)
        for number in range(count):
            yield tiles[number::count], within(progress, number / count, (number + 1) / count)

    def _points(self, tiles: np.ndarray) -> Points:
        targets, counts = np.empty((2, len(tiles), len(self.inputs), 3), np.float32)
        for number in np.unique(self.owner[tiles]):
            picture, rows = self.pictures[number], np.flatnonzero(self.owner[tiles] == number)
            own = self.tile[tiles[rows]]
            targets[rows], counts[rows] = picture.tiling.cut(
                picture.planes, own, picture.job.container.has_colour
            )
        return Points.on(self.device, self.inputs, targets, counts)

    def _posteriors(
        self, tiles: np.ndarray, points: Points, start: Tensor | None = None
    ) -> Posteriors:
        posteriors = Posteriors(self.prior, points, self.settings, self.generator, start)
        if start is None and not self.settings.relative:
            posteriors.take_usual_deviations()
        if any(x.job.log is not None for x in self.pictures):
            owners = torch.from_numpy(self.owner[tiles]).to(self.device)
            posteriors.history = History(self.prior.shape, owners, len(self.pictures))
        return posteriors

    def _log(self, posteriors: Posteriors, tiles: np.ndarray, stage: str) -> None:
        """A batch is a random sample of a picture's tiles, so its sums are scaled to all."""
        if not posteriors.history:
            return
        sums = posteriors.history.take()
        for number, count in zip(*np.unique(self.owner[tiles], return_counts=True), strict=True):
            picture = self.pictures[number]
            # Tiles with no blocks are not coded, so that stage's error is only of the others.
            whole = np.count_nonzero(picture.counts) if stage == "coding" else self.sizes[number]
            samples = 3 * picture.job.picture.area * whole / self.sizes[number]
            if (log := picture.job.log) is not None:
                log += curve_of(
                    sums[:, number] * (whole / count), stage, OUTPUT_LEVELS**2 / samples
                )

    def _steps(self, share: float) -> int:
        return math.ceil(self.settings.steps * self.share * share)

    def _targets(self, picture: _Picture) -> tuple[float, float, float]:
        """The first beta, the nats for a tile, and the error for a pixel. NaN where it is free."""
        budget, tiles = picture.job.payload_budget, picture.tiling.count
        nats = error = math.nan
        if budget is not None:
            blocks = (budget - 1) / BLOCK_BYTES / tiles
            nats = self.block_nats * min(
                max(blocks - 0.35 * (tiles > 1), blocks / 2, 0.01), self.most
            )
        elif (kl_bits := picture.job.kl_budget) is not None:
            nats = min(max(kl_bits, 1) * math.log(2) / tiles, self.block_nats * self.most)
        elif picture.wanted_psnr:
            error = 3 * (255 / OUTPUT_LEVELS) ** 2 * 10 ** (-picture.wanted_psnr / 10)
        return picture.beta, nats, error

    def _fit_freely(self, tiles: np.ndarray, progress: Progress) -> None:
        points, owner = self._points(tiles), torch.from_numpy(self.owner[tiles]).to(self.device)
        first_beta, wanted_nats, wanted_error = self.inputs.new_tensor(
            [self._targets(picture) for picture in self.pictures]
        ).T

        def by_picture(values: Tensor) -> Tensor:
            return torch.zeros_like(first_beta).index_add_(0, owner, values)

        wanted_nats = wanted_nats * by_picture(torch.ones_like(points.counts[:, 0, 0]))
        wanted_error = wanted_error * by_picture(points.counts[..., 0].sum(1))
        posteriors = self._posteriors(tiles, points)
        adjustment, steps = torch.zeros_like(first_beta), self._steps(_FREE_SHARE)
        for step in range(steps):
            beta = (first_beta * adjustment.exp())[owner]
            error, kl = posteriors.step(beta[:, None], pace_at(step / steps))
            ratios = torch.stack(
                [by_picture(kl.sum(1)) / wanted_nats, wanted_error / by_picture(error)]
            )
            if step > steps // 12:  # Before that, the posterior is far from what its beta gives.
                adjustment += steered(ratios).nansum(0)
                adjustment.clamp_(-9, 9)
            progress(step / steps)
        self._log(posteriors, tiles, "posterior")
        self.values[:, tiles] = posteriors.values.cpu()
        self.beta[tiles], self.nats[tiles] = beta.cpu(), kl.sum(1).nan_to_num(0, 0).cpu()

    def _count_blocks(self, picture: _Picture, wanted: np.ndarray) -> np.ndarray:
        """Round each tile's KL to whole blocks. Under a budget, as many in all as fit."""
        budget, kl_bits = picture.job.payload_budget, picture.job.kl_budget
        if budget is None and kl_bits is None:
            return np.rint(wanted).clip(0, self.most).astype(int)

        def fits(counts: np.ndarray) -> bool:
            if budget is None:
                return bool(counts.sum() <= round((kl_bits or 0) / self.settings.block_kl_bits))
            room = budget - BLOCK_BYTES * int(counts.sum())
            return room > 0 and len(picture.payload(counts, self.most)) <= room

        wanted = wanted.astype(float) + 1e-3 * (1 + np.arange(len(wanted)) / len(wanted))
        counts, low, high = np.zeros(len(wanted), int), -20.0, 20.0
        if budget is None:  # Bits that the KL did not come near would be wasted.
            high = math.log(_MOST_SPARE + 1 / wanted.sum())
        for _ in range(32):
            scale = (low + high) / 2
            tried = np.rint(wanted * math.exp(scale)).clip(0, self.most).astype(int)
            if fits(tried):
                counts, low = tried, scale
            else:
                high = scale
        return counts

    def _code(self, tiles: np.ndarray, counts: np.ndarray, progress: Progress) -> None:
        start = self.values[:, tiles].to(self.device)
        shares, own = self.prior.kl_shares, counts[tiles]
        coder: Coder
        if state_bits := self.pictures[0].state_bits:
            stages, sizes = self.settings.stages, BLOCK_BYTES * own
            coder = Trellises(shares, sizes, state_bits, stages, self.device, self.threads)
        else:
            coder = Candidates(Blocks(shares, own), self.device)
        coded = code_posteriors(
            posteriors := self._posteriors(tiles, self._points(tiles), start),
            coder,
            self.beta[tiles].to(self.device),
            settle_steps=self._steps(1 - _FREE_SHARE),
            refine_steps=math.ceil(self.settings.refine_steps * self.share),
            progress=progress,
        )
        self._log(posteriors, tiles, "coding")
        for tile, chosen in zip(tiles, coded, strict=True):
            self.pictures[self.owner[tile]].coded[self.tile[tile]] = chosen
