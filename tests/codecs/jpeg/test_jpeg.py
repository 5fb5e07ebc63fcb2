"""The `jpeg` codec gives back any coefficients, and its kernels agree with its model in torch."""

import io

import numpy as np
import pytest
import torch
from helpers import photo, save
from PIL import Image

import bayesinr
from bayesinr.bitstream.coefficients import POSITIONS, Component
from bayesinr.codecs.jpeg import posterior as posterior_module
from bayesinr.codecs.jpeg import quadratic as quadratic_module
from bayesinr.codecs.jpeg import strips
from bayesinr.codecs.jpeg.backprop import Batch, add_gradients
from bayesinr.codecs.jpeg.config import LAYERS
from bayesinr.codecs.jpeg.expert_learner import ExpertLearner
from bayesinr.codecs.jpeg.gradient import Moments, measure
from bayesinr.codecs.jpeg.layout import (
    ACTIVATION_UNIT,
    DIRECT_TERMS,
    HAS_VALUE,
    NETWORKS,
    OUTPUTS,
    VALUE,
    WEIGHT_UNIT,
)
from bayesinr.codecs.jpeg.likelihood import _LARGEST_GRADIENT
from bayesinr.codecs.jpeg.model import nats_of, outputs_of
from bayesinr.codecs.jpeg.payload import Sample, read_payload
from bayesinr.codecs.jpeg.posterior import fit_posterior
from bayesinr.codecs.jpeg.quadratic import quadratic_of
from bayesinr.codecs.jpeg.wavefront import Wavefront, network_of, write_strip
from bayesinr.codecs.jpeg.weights import weights_of
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.decoders import coefficient_decoder
from bayesinr.codecs.registry.descriptions import describe_coefficients
from bayesinr.codecs.registry.encoders import coefficient_encoder
from bayesinr.errors import FormatError
from bayesinr.io.formats.jpeg.cutting import components_of
from bayesinr.priors.prior import prior_bytes
from bayesinr.runtime.threads import Threads
from bayesinr.training.frames import mirrored, transposed
from bayesinr.training.ranks import Ranks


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


def samples_of(frame, networks):
    """Yield each group of a frame with the inputs and the outcomes of some of its samples."""
    for index in range(len(frame)):
        for survey in Wavefront(frame, index, networks).input_surveys():
            for position, count in enumerate(survey.counts):
                group = network_of(index) * POSITIONS + position
                yield group, survey.inputs[position, :count], survey.outcomes[position, :count]


def shipped_layers():
    """Return the shipped prior's layers in torch, as (groups, inputs + 1, units)."""
    tensors = as_prior("jpeg").tensors
    layers = [torch.tensor(tensors[name] / WEIGHT_UNIT).float().flatten(0, 1) for name in LAYERS]
    return [layer.requires_grad_() for layer in layers]


def test_the_kernels_give_the_length_and_the_gradient_of_the_model_in_torch():
    tensors = as_prior("jpeg").tensors
    networks = weights_of(tensors)
    layers = shipped_layers()
    frame = components_of(jpeg_of(photo(128, 256), quality=90))
    nats = 0
    by_last_layer = np.zeros(layers[-1].shape)
    for group, inputs, outcomes in samples_of(frame, networks):
        chosen = [layer[group, None].detach().requires_grad_() for layer in layers]
        outputs = outputs_of(torch.tensor(inputs)[None], chosen)
        group_nats = nats_of(outputs, torch.tensor(outcomes)[None]).sum()
        nats += group_nats.item()
        by_last_layer[group] += torch.autograd.grad(group_nats, chosen[-1])[0][0].numpy()

    directions = tensors["directions"]
    measured = measure(frame, networks, directions)
    assert measured.nats == pytest.approx(nats, rel=0.002)
    assert len(write_strip(frame, networks)) == pytest.approx(nats / np.log(256), rel=0.002)
    by_last_layer = by_last_layer.reshape(NETWORKS, POSITIONS, -1, OUTPUTS)
    expected = directions.swapaxes(-1, -2)[:, None] @ by_last_layer
    assert np.linalg.norm(measured.moments.gradient - expected) < 0.1 * np.linalg.norm(expected)


def test_the_kernel_that_fits_gives_the_gradient_of_every_layer_in_torch():
    frame = components_of(jpeg_of(photo(128, 256), quality=90))
    runs = [
        (group, inputs[:32].copy(), outcomes[:32].copy())
        for group, inputs, outcomes in samples_of(frame, weights_of(as_prior("jpeg").tensors))
        if len(inputs) >= 32
    ]
    batch = Batch(*map(np.array, zip(*runs, strict=True)))
    assert batch.groups.min() < POSITIONS <= batch.groups.max()
    layers = shipped_layers()
    outputs = outputs_of(torch.tensor(batch.inputs), [layer[batch.groups] for layer in layers])
    nats = nats_of(outputs, torch.tensor(batch.outcomes))
    nats.sum().backward()

    gradients = [np.zeros(layer.shape, np.float32) for layer in layers]
    mean_nats = add_gradients(batch, [layer.detach().numpy() for layer in layers], gradients)
    assert mean_nats == pytest.approx(nats.mean().item(), rel=0.001)
    for gradient, layer in zip(gradients, layers, strict=True):
        assert np.linalg.norm(gradient - layer.grad.numpy()) < 0.05 * layer.grad.norm()


def test_the_products_of_pairs_are_those_of_the_samples():
    """So few samples are all used for correlations, and then the triangles' diagonals are exact."""
    tensors = as_prior("jpeg").tensors
    networks = weights_of(tensors)
    frame = components_of(jpeg_of(photo(64, 64)[..., 1], quality=90))
    directions = tensors["directions"]
    moments = measure(frame, networks, directions).moments
    rows, columns = np.tril_indices(directions.shape[-1])
    diagonals = moments.pair_products[:, :, rows == columns]
    np.testing.assert_allclose(diagonals, moments.curvature, rtol=1e-3, atol=1e-6)

    (survey,) = Wavefront(frame, 0, networks).output_surveys()
    along = survey.hidden[0, :64] / ACTIVATION_UNIT @ directions[0, :-1] + directions[0, -1]
    np.testing.assert_allclose(moments.unit_products[0, 0], along.T @ along, rtol=1e-3, atol=1e-2)
    outputs = torch.tensor(survey.outputs[0, :64].T[None], requires_grad=True)
    nats_of(outputs, torch.tensor(survey.outcomes[0, :64][None])).sum().backward()
    gradients = outputs.grad[0].T.clamp(-_LARGEST_GRADIENT, _LARGEST_GRADIENT)
    expected = (along[:, rows] * along[:, columns]).T @ gradients.square().numpy()
    # The kernel's tails are approximate, which shows in the few sums that one outlier decides.
    is_used = expected != 0
    assert np.median(abs(moments.pair_products[0, 0][is_used] / expected[is_used] - 1)) < 0.05


def test_the_posterior_is_that_of_a_dense_solve(monkeypatch):
    monkeypatch.setattr(posterior_module, "_ITERATIONS", 12)
    rng = np.random.default_rng(0)
    shape = (NETWORKS, POSITIONS, 3, OUTPUTS)
    units = np.array([np.corrcoef(rng.normal(size=(3, 20))) for _ in range(OUTPUTS)])
    outputs = np.corrcoef(rng.normal(size=(OUTPUTS, 200)))
    pairs = units[:, *np.tril_indices(3)].T
    fields = rng.normal(size=shape), rng.uniform(1, 60, shape), np.eye(3), 5 * outputs, 7 * pairs
    arrays = (np.broadcast_to(field, (*shape[:2], *field.shape[-2:])) for field in fields)
    quadratic = quadratic_of(Moments(*(array.astype(np.float32, "C") for array in arrays)))
    deviations = rng.uniform(0.1, 1, shape).astype(np.float32)
    posterior = fit_posterior(quadratic, deviations)

    def shrunk(correlations):
        identity = np.eye(correlations.shape[-1])
        return correlations + (identity - correlations) * quadratic_module._SHRINKAGE

    factors = np.linalg.cholesky(shrunk(units))
    correlations = np.einsum("oik,op,pjk->iojp", factors, shrunk(outputs), factors)
    scale = (quadratic.root_curvature * deviations)[1, 5].ravel()
    precision = np.eye(len(scale)) + np.outer(scale, scale) * correlations.reshape(len(scale), -1)
    mean = np.linalg.solve(precision, -(quadratic.gradient * deviations)[1, 5].ravel())
    np.testing.assert_allclose(posterior.mean[1, 5].ravel(), mean, atol=1e-3)
    fitted = torch.distributions.Normal(*map(torch.tensor, (mean, np.diag(precision) ** -0.5)))
    kl_nats = torch.distributions.kl_divergence(fitted, torch.distributions.Normal(0, 1))
    np.testing.assert_allclose(posterior.kl_nats[1, 5].ravel(), kl_nats, atol=1e-3)


def test_new_experts_learn_to_continue_stripes_at_any_angle():
    def stripes(angle):
        """Return the grey frame of a wave at this angle."""
        rows, columns = np.indices((128, 256))
        wave = np.sin(0.5 * (rows * np.sin(angle) + columns * np.cos(angle)))
        return components_of(jpeg_of((128 + 90 * wave).astype(np.uint8), quality=90))

    components = [stripes(angle)[0] for angle in (0.3, 1, 2, 2.7)]
    learner = ExpertLearner(components, np.random.default_rng(0), Ranks(torch.device("cpu")))
    for step in range(20):
        learner.step(step / 20)
    tensors = dict(as_prior("jpeg").tensors)
    tensors |= {name: np.stack([part] * NETWORKS) for name, part in learner.tensors().items()}
    samples = samples_of(components[1:2], weights_of(tensors))
    outcomes = np.concatenate([outcomes.copy() for group, _, outcomes in samples if group < 10])
    outcomes = outcomes[outcomes[:, HAS_VALUE] > 0]
    edge_errors = outcomes[:, VALUE] - outcomes[:, 0]
    expert_errors = edge_errors - outcomes[:, DIRECT_TERMS - 1]
    assert np.median(abs(expert_errors)) < 0.25 * np.median(abs(edge_errors))


def test_a_varied_frame_is_that_of_the_varied_picture():
    pixels = photo(32, 48)[..., 1]

    def dequantised(component):
        return component.coefficients * component.table.astype(int)

    def component_of(samples):
        return components_of(jpeg_of(samples.copy(), quality=100))[0]

    original = component_of(pixels)
    for varied, samples in (
        (mirrored(original, 0), pixels[::-1]),
        (mirrored(original, 1), pixels[:, ::-1]),
        (transposed(original), pixels.T),
    ):
        assert abs(dequantised(varied) - dequantised(component_of(samples))).max() <= 1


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
        'kind = "jpeg"\n[network]\nfirst_hidden = 16\nsecond_hidden = 16\ndirections = 2\n'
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
