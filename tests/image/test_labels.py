"""A map of classes or objects stays exact with no target and under a bound. Other pictures move."""

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import bayesinr
from bayesinr.cli.app import run
from bayesinr.image.labels import is_label_map
from bayesinr.io.labels import with_labels_exact
from bayesinr.io.layout import Samples

RNG = np.random.default_rng(0)
COLOURS = RNG.integers(0, 256, (4096, 3), np.uint8)


def smooth(shape=(96, 96), reach=6):
    """Return a smooth random field from 0 to 1."""
    squares = sum(x**2 for x in np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij"))
    spectrum = np.fft.fftn(RNG.normal(size=shape)) * np.exp(-8 * reach**2 * squares)
    field = np.fft.ifftn(spectrum).real
    return (field - field.min()) / np.ptp(field)


def cells(shape, count, radius=np.inf):
    """Return touching objects, numbered consecutively from the top."""
    centres = RNG.random((count, len(shape))) * shape
    centres = centres[np.argsort(centres[:, 0])]
    places = np.moveaxis(np.indices(shape), 0, -1)
    nearest = np.full(shape, radius**2, float)
    labels = np.zeros(shape, np.uint16)
    for number, centre in enumerate(centres, 1):
        distances = np.square(places - centre).sum(-1)
        labels[distances < nearest] = number
        nearest = np.minimum(nearest, distances)
    return labels


def enlarged(samples, factor):
    return samples.repeat(factor, 0).repeat(factor, 1)


def speckled(classes, share):
    noise = RNG.integers(0, classes.max() + 1, classes.shape, classes.dtype)
    return np.where(RNG.random(classes.shape) < share, noise, classes)


CLASSES = (smooth() * 6).astype("u1")
OBJECTS = cells((96, 96), 120, 5)
PHOTO = (255 * np.dstack([smooth(), smooth(), smooth()]) * RNG.uniform(0.9, 1, (96, 96, 3))).astype(
    "u1"
)
SCAN = RNG.poisson(200 + 900 * smooth()).astype("u2")
MAPS = {
    "ordered classes": CLASSES,
    "speckled classes": speckled((cells((96, 96), 40) % 12).astype("u1"), 0.3),
    "many classes": (cells((96, 96), 300) % 90).astype("u1"),
    "touching objects": cells((96, 96), 600),
    "small objects": cells((160, 160), 700, 1.8),
    "tiny objects": cells((160, 160), 700, 1.1),
    "points": np.kron(np.arange(1, 401).reshape(20, 20), np.pad([[1]], 2)),
    "squares": enlarged(np.arange(900, dtype="u2").reshape(30, 30), 3),
    "spaced squares": np.kron(np.arange(1, 401).reshape(20, 20), np.pad(np.ones((2, 2), int), 1)),
    "enlarged objects": enlarged(OBJECTS, 3),
    "a few objects far off": np.pad(OBJECTS[:20, :20], ((900, 300), (70, 700))),
    "floats": np.where(OBJECTS, OBJECTS, np.nan).astype("f4"),
    "big-endian": OBJECTS.astype(">i4"),
    "colours": COLOURS[OBJECTS],
    "coloured squares": enlarged(COLOURS[:144].reshape(12, 12, 3), 8),
    "numbers as colours": np.dstack([OBJECTS % 256, OBJECTS // 256, 0 * OBJECTS]).astype("u1"),
}
PICTURES = {
    "photo": PHOTO,
    "photo on white": np.pad(PHOTO[:40, :40], ((60, 60), (60, 60), (0, 0)), constant_values=255),
    "enlarged photo": enlarged(PHOTO[:40, :40], 3),
    "scan": SCAN,
    "padded scan": np.pad(SCAN, 100),
    "enlarged band": enlarged(SCAN[:40, :40], 6),
    "gentle terrain": (smooth((200, 200), 30) * 90).astype("i2"),
    "ramp": np.tile(np.arange(200, dtype="u1"), (50, 1)),
    "few photons": RNG.poisson(3 * smooth()).astype("u2"),
    "fractions": (CLASSES / 7).astype("f4"),
}


def exact_channels(volume, period=1):
    return with_labels_exact(Samples(volume, period=period)).exact


@pytest.mark.parametrize("name", MAPS)
def test_a_map_is_taken_for_labels(name):
    volume = np.atleast_3d(MAPS[name])[None]
    assert exact_channels(volume) == tuple(range(volume.shape[3]))


@pytest.mark.parametrize("name", PICTURES)
def test_a_continuous_tone_picture_is_not(name):
    assert exact_channels(np.atleast_3d(PICTURES[name])[None]) == ()


def test_labels_are_found_beside_intensities():
    assert exact_channels(np.dstack([SCAN, OBJECTS])[None]) == (1,)
    assert exact_channels(np.stack([SCAN, OBJECTS] * 2)[..., None], period=2) == (0,)


@pytest.mark.parametrize(
    "options", [{}, {"max_error": 2}, {"max_error": 2, "strip_metadata": True}]
)
@pytest.mark.parametrize("name", ["ordered classes", "colours", "touching objects"])
def test_files_arrays_and_images_of_labels_stay_exact(tmp_path, name, options):
    image = Image.fromarray(MAPS[name])
    image.save(tmp_path / "map.png")
    tifffile.imwrite(tmp_path / "map.tif", MAPS[name])
    for source in (MAPS[name], image, tmp_path / "map.png", tmp_path / "map.tif"):
        data = bayesinr.compress(source, effort="fast", **options)
        np.testing.assert_array_equal(bayesinr.decompress_array(data), MAPS[name])


def test_a_palette_file_keeps_its_indices(tmp_path):
    image = Image.fromarray(CLASSES)
    image.putpalette(COLOURS[:256].tobytes())
    image.save(tmp_path / "map.png")
    (tmp_path / "back.png").write_bytes(
        bayesinr.decompress_file(bayesinr.compress(tmp_path / "map.png", effort="fast"))
    )
    np.testing.assert_array_equal(Image.open(tmp_path / "back.png"), CLASSES)


def test_a_stack_of_labels_stays_exact_in_an_array_and_in_zarr():
    stack = cells((12, 48, 48), 150, 4)
    data = bayesinr.compress(stack, max_error=3, effort="fast")
    np.testing.assert_array_equal(bayesinr.decompress_array(data), stack)
    codec = {"name": "bayesinr", "configuration": {"max_error": 3, "effort": "fast"}}
    store = zarr.create_array(
        {}, shape=stack.shape, chunks=(5, 20, 20), dtype=stack.dtype, serializer=codec
    )
    store[:] = stack
    np.testing.assert_array_equal(store[:], stack)


def test_any_grey_tiff_is_lossless_by_default(tmp_path):
    Image.fromarray(PHOTO[..., 0]).save(path := tmp_path / "grey.tif")
    loaded = Image.open(path)
    loaded.load()
    for source in (path, Image.open(path), loaded):
        data = bayesinr.compress(source, effort="fast")
        np.testing.assert_array_equal(bayesinr.decompress_array(data), PHOTO[..., 0])


def test_the_result_line_says_that_labels_are_exact(tmp_path, capsys):
    tifffile.imwrite(tmp_path / "objects.tif", OBJECTS)
    with pytest.raises(SystemExit):
        run(["compress", str(tmp_path / "objects.tif"), "--max-error", "2", "--effort", "fast"])
    printed = capsys.readouterr()
    assert "exact, lossless (the bound does not move labels)" in printed.out + printed.err


@pytest.mark.parametrize("picture", [PHOTO, PHOTO[..., :1], SCAN[..., None]])
def test_a_photo_is_ruled_out_without_sorting_its_pixels(monkeypatch, picture):
    large = np.pad(picture, ((0, 400), (0, 400), (0, 0)), "symmetric")
    sizes, unique = [], np.unique
    monkeypatch.setattr(np, "unique", lambda x, **named: sizes.append(x.size) or unique(x, **named))
    assert not is_label_map(large)
    assert sum(sizes) < large.size / 50


@pytest.mark.parametrize("shift", range(8))
def test_a_lattice_is_labels_wherever_the_sparse_look_meets_it(shift):
    dots = np.kron(np.arange(1, 401).reshape(20, 20), np.pad([[1]], (0, 7)))[..., None]
    assert is_label_map(dots[shift:, shift:])
    assert is_label_map(MAPS["coloured squares"][shift:, shift:])
