"""The `jpeg` codec gives back any coefficients, and its kernels agree with its model in torch."""

import io

import numpy as np
import pytest
import torch
from helpers import photo, save
from PIL import Image

import bayesinr
from bayesinr.bitstream.coefficients import Component
from bayesinr.codecs.jpeg import strips
from bayesinr.codecs.jpeg.config import LAYERS, WEIGHT_UNIT
from bayesinr.codecs.jpeg.gradient import Quadratic, quadratic_of, write_and_measure
from bayesinr.codecs.jpeg.layout import AT_OUTPUTS, NETWORKS, OUTPUTS, POSITIONS
from bayesinr.codecs.jpeg.model import nats_of, outputs_of
from bayesinr.codecs.jpeg.payload import Sample, read_payload
from bayesinr.codecs.jpeg.posterior import fit_posterior
from bayesinr.codecs.jpeg.wavefront import Wavefront, network_of
from bayesinr.codecs.jpeg.weights import weights_of
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.decoders import coefficient_decoder
from bayesinr.codecs.registry.descriptions import describe_coefficients
from bayesinr.codecs.registry.encoders import coefficient_encoder
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import FormatError
from bayesinr.io.formats.jpeg.cutting import components_of
from bayesinr.priors.prior import prior_bytes
from bayesinr.runtime.threads import Threads


def jpeg_of(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", **options)
    return file.getvalue()


def unusual_frame():
    """Return a frame whose odd frequencies are all missing, which no prior expects."""
    frame = components_of(jpeg_of(photo(384, 384, 0, 64), quality=92))
    for component in frame:
        component.coefficients[..., 1::2] = 0
    return frame


def encoded(frame, *, prior=None, is_fast=False, threads=1):
    with Threads(threads) as pool:
        return coefficient_encoder(prior, is_fast=is_fast).encode(frame, pool)


def decoded(data, like, *, prior=None, threads=1):
    frame = [part._replace(coefficients=np.zeros_like(part.coefficients)) for part in like]
    with Threads(threads) as pool:
        coefficient_decoder(prior).decode(data, frame, pool)
    return frame


def assert_same(frame, other):
    for component, other_component in zip(frame, other, strict=True):
        np.testing.assert_array_equal(component.coefficients, other_component.coefficients)


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_a_photo_comes_back_and_is_a_fifth_smaller(subsampling):
    jpeg = jpeg_of(photo(200, 330, 30, 100), quality=85, subsampling=subsampling, optimize=True)
    frame = components_of(jpeg)
    data = encoded(frame, is_fast=True)
    assert len(data) < 0.8 * len(jpeg)
    assert_same(decoded(data, frame), frame)


@pytest.mark.parametrize(
    "shapes",
    [[(1, 1)], [(35, 1)], [(2, 40), (1, 20)], [(6, 3), (2, 3), (3, 1), (6, 6)], [(17, 33)] * 3],
)
@pytest.mark.parametrize(
    "values", [[0], [0, 0, 0, 1, -1], [-32768, 32767, 0], range(-32768, 32768)]
)
def test_any_coefficients_come_back(shapes, values):
    rng = np.random.default_rng(0)
    frame = [
        Component(
            rng.choice(values, (*shape, POSITIONS)).astype(np.int16),
            rng.choice([0, 1, 16, 65535], POSITIONS).astype(np.uint16),
            (1, 1),
        )
        for shape in shapes
    ]
    assert_same(decoded(encoded(frame), frame), frame)


def test_a_posterior_repays_its_bits_and_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(strips, "_STRIP_BLOCKS", 1000)
    frame = unusual_frame()
    data = encoded(frame)
    fast = encoded(frame, is_fast=True)
    description = describe_coefficients(data)
    assert description.facts["strips"] == 2
    assert description.posterior_bits["last_layer"] == 8 * description.sizes["posterior"] > 0
    assert describe_coefficients(fast).posterior_bits == {}
    assert len(data) < 0.97 * len(fast)
    assert encoded(frame, threads=3) == data
    assert_same(decoded(data, frame, threads=3), frame)


def test_a_damaged_payload_is_refused():
    frame = components_of(jpeg_of(photo(), quality=80))
    data = encoded(frame)
    payload = read_payload(data)
    (stream,) = payload.streams
    wrong_payloads = [
        payload._replace(streams=[]),
        payload._replace(streams=[stream, stream]),
        payload._replace(streams=[stream[:-20]]),
        payload._replace(streams=[stream + bytes(9)]),
        payload._replace(strip_units=0),
        payload._replace(sample=Sample(0, b"message")),
    ]
    for wrong in [b"", data[:-1], *(wrong.to_bytes() for wrong in wrong_payloads)]:
        with pytest.raises(FormatError):
            decoded(wrong, frame)


def test_the_kernels_give_the_length_and_the_gradient_of_the_model_in_torch():
    tensors = as_prior("jpeg").tensors
    networks = weights_of(tensors)
    layers = [torch.tensor(tensors[name] / WEIGHT_UNIT).float() for name in LAYERS]
    layers[-1].requires_grad_()
    frame = components_of(jpeg_of(photo(128, 256), quality=90))
    nats = torch.zeros(())
    for index in range(len(frame)):
        for survey in Wavefront(frame, index, networks).surveys(RangeCoder(), range(AT_OUTPUTS)):
            is_filled = np.arange(survey.samples.shape[2]) < survey.counts[:, None, None]
            samples = torch.from_numpy(survey.samples * is_filled).mT
            outputs = outputs_of(samples, [layer[network_of(index)] for layer in layers])
            nats = nats + nats_of(outputs, samples).sum()
    nats.backward()

    directions = tensors["directions"]
    stream, moments = write_and_measure(frame, networks, directions)
    assert len(stream) == pytest.approx(nats.item() / np.log(256), rel=0.002)
    expected = directions.swapaxes(-1, -2) @ layers[-1].grad.numpy()
    gradient = quadratic_of(moments, directions.shape[-1]).gradient
    assert np.linalg.norm(gradient - expected) < 0.1 * np.linalg.norm(expected)


def test_the_posterior_is_that_of_a_dense_solve():
    rng = np.random.default_rng(0)
    shape = (NETWORKS, POSITIONS, 3, OUTPUTS)
    units = np.corrcoef(rng.normal(size=(3, 20)))
    outputs = np.corrcoef(rng.normal(size=(OUTPUTS, 100)))
    quadratic = Quadratic(rng.normal(size=shape), rng.uniform(1, 9, shape), units, outputs)
    deviations = rng.uniform(0.1, 1, shape)
    posterior = fit_posterior(quadratic, deviations)

    scale = (quadratic.root_curvature * deviations)[1, 5].ravel()
    precision = np.eye(len(scale)) + np.outer(scale, scale) * np.kron(units, outputs)
    mean = np.linalg.solve(precision, -(quadratic.gradient * deviations)[1, 5].ravel())
    np.testing.assert_allclose(posterior.mean[1, 5].ravel(), mean, atol=1e-3)
    fitted = torch.distributions.Normal(*map(torch.tensor, (mean, np.diag(precision) ** -0.5)))
    kl_nats = torch.distributions.kl_divergence(fitted, torch.distributions.Normal(0, 1))
    np.testing.assert_allclose(posterior.kl_nats[1, 5].ravel(), kl_nats, atol=1e-3)


def test_tuning_learns_a_collection(tmp_path):
    def grained(number):
        """Return a photo whose pixels are doubled both ways, as no camera's are."""
        return photo(64, 128, 40 * number, 30 * number).repeat(2, 0).repeat(2, 1)

    for number in range(6):
        save(tmp_path / "photos" / f"{number}.jpg", grained(number), quality=95)
    output = tmp_path / "tuned.safetensors"
    shipped = as_prior("jpeg")
    short_fit = shipped.config.fit.model_copy(update={"steps": 80, "samples": 4096})
    config = shipped.config.model_copy(update={"fit": short_fit})
    start = tmp_path / "start.safetensors"
    start.write_bytes(prior_bytes(config, shipped.history, shipped.tensors))
    bayesinr.fit_prior(tmp_path / "photos", output, start=start)
    prior = as_prior(output)
    frame = components_of(jpeg_of(grained(7), quality=95))
    data = encoded(frame, prior=prior, is_fast=True)
    assert len(data) < 0.98 * len(encoded(frame, is_fast=True))
    assert_same(decoded(data, frame, prior=prior), frame)


def test_a_prior_is_fitted_from_nothing_to_any_pictures(tmp_path):
    config = tmp_path / "small.toml"
    config.write_text(
        'kind = "jpeg"\n[network]\nfirst_hidden = 16\nsecond_hidden = 8\ndirections = 2\n'
        "[fit]\nsteps = 60\nsamples = 2048\nlearning_rate = 0.02\n"
    )
    pictures = [photo(128, 256, 60 * number, 50 * number) for number in range(4)]
    bayesinr.fit_prior(pictures, tmp_path / "small.safetensors", config=config)
    prior = as_prior(tmp_path / "small.safetensors")
    jpeg = jpeg_of(photo(256, 256, 250, 250), quality=75)
    frame = components_of(jpeg)
    data = encoded(frame, prior=prior)
    assert len(data) < 0.9 * len(jpeg)
    assert_same(decoded(data, frame, prior=prior), frame)
