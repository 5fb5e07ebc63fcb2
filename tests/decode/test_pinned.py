"""Files that a release wrote must open in every later one. Never change what is in `pinned/`."""

import hashlib
import json
import math
import shutil

import conformance
import numpy as np
import pytest
from helpers import PINNED, ROOT, python
from judging import largest_error, tiff_tags
from PIL import Image

import bayesinr
from bayesinr.bitstream.container import Section
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.source import Packing
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_array
from bayesinr.priors.store import SHIPPED

FILES = sorted(PINNED.glob("*.bin"))
ARRAYS = PINNED / "arrays"
WORKER = ROOT / "tests" / "support" / "pinned_worker.py"


def assert_pinned_pixels(folder):
    for path in FILES:
        back, pinned = (Image.open(x / f"{path.stem}.png") for x in (folder, PINNED))
        assert (back.mode, back.size, back.info) == (pinned.mode, pinned.size, pinned.info)
        moved = np.abs(np.asarray(back, int) - np.asarray(pinned, int))
        # Only a value within float32's error of a tie may move. 16 bits have 257 times as many.
        share = 0.02 if back.mode == "I;16" else 0.001
        assert moved.max() <= 1 and moved.sum() <= math.ceil(share * moved.size), path.name
        assert "A" not in back.mode or back.getchannel("A") == pinned.getchannel("A")


everywhere = pytest.mark.parametrize(
    "environment",
    [
        {"OMP_NUM_THREADS": "1"},
        {"OMP_NUM_THREADS": "3"},
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_BOUNDSCHECK": "1"},
    ],
    ids=["one thread", "three threads", "a generic CPU", "bounds checked"],
)


@pytest.mark.slow
@everywhere
def test_arrays_are_the_same_to_the_bit_everywhere(tmp_path, environment):
    """The network learns as it decodes, so one rounding that differs would change all the rest."""
    given = "decompress", ARRAYS, "-o", tmp_path, "--format", "npy"
    ran = python("-m", "bayesinr", *given, **environment)
    assert ran.returncode == 0, ran.stderr.decode()
    back = {f"{path.stem}.bin": np.load(path) for path in tmp_path.glob("*.npy")}
    lossy = np.load(ARRAYS / "scaled.npy")
    step = (np.nanmax(lossy) - np.nanmin(lossy)) / 60000
    np.testing.assert_allclose(back.pop("scaled.bin"), lossy, rtol=0, atol=step)
    digests = {name: hashlib.sha256(x.tobytes()).hexdigest() for name, x in back.items()}
    assert digests == json.loads((ARRAYS / "samples.json").read_text())


@pytest.mark.slow
@everywhere
def test_the_same_latents_and_pixels_everywhere(tmp_path, environment):
    ran = python(WORKER, PINNED, tmp_path, **environment)
    assert ran.returncode == 0, ran.stderr.decode()
    assert json.loads(ran.stdout) == sorted(
        x for path in PINNED.glob("latents*.json") for x in json.loads(path.read_text())
    )
    assert_pinned_pixels(tmp_path)


@pytest.mark.slow
@everywhere
def test_references_tiles_and_skipped_blocks_are_the_same_everywhere(tmp_path, environment):
    given = "decompress", PINNED / "sequence", "-o", tmp_path, "--format", "npy"
    ran = python("-m", "bayesinr", *given, **environment)
    assert ran.returncode == 0, ran.stderr.decode()
    for path in PINNED.glob("sequence/*.bin"):
        samples = np.load(tmp_path / f"{path.stem}.npy")
        conformance.assert_conforms(path.read_bytes(), samples, conformance.samples_of(path))


@pytest.mark.slow
@everywhere
def test_jpegs_come_back_byte_for_byte_everywhere(environment):
    """Each is restored alone, since in a batch it would get only one thread."""
    program = (
        "import bayesinr, hashlib, sys\n"
        "for path in sys.argv[1:]:\n"
        "    print(hashlib.sha256(bayesinr.decompress_file(path)).hexdigest())"
    )
    ran = python("-c", program, *conformance.JPEG_FILES, **environment)
    assert ran.returncode == 0, ran.stderr.decode()
    sources = [path.with_suffix(".jpg").read_bytes() for path in conformance.JPEG_FILES]
    assert len(sources) >= 3
    assert ran.stdout.decode().split() == [hashlib.sha256(jpeg).hexdigest() for jpeg in sources]


def test_info_shows_the_bits_of_a_jpegs_posterior(cli):
    facts = json.loads(cli("info", PINNED / "jpeg" / "posterior.bin", "--json").out)
    assert 0 < facts["kl_budget_bits"] <= 8 * facts["posterior_bytes"]


@pytest.mark.slow
def test_the_conformance_files():
    for path in conformance.FILES:
        samples, _ = decode_array(open_file(path.read_bytes(), None, path.parent, DecodeOptions()))
        conformance.assert_conforms(path.read_bytes(), samples, conformance.samples_of(path))


def test_every_shipped_prior_and_every_section_is_pinned():
    paths = [*conformance.FILES, *conformance.JPEG_FILES]
    ids = {path.read_bytes()[3:5].hex() for path in paths}
    priors = [*SHIPPED.glob("*.safetensors"), *PINNED.glob("*.safetensors")]
    assert sorted(ids) == sorted(bayesinr.load_prior(path).id for path in priors)
    files = [unpack(path.read_bytes(), 10**7) for path in paths]
    assert any(x.lossy_tiles for x in files)
    assert any(x.tiles and x.source for x in files) and any(x.tiles and x.exact for x in files)
    assert any(x.bands for x in files) and any(x.pages for x in files)
    assert {x.source.packing for x in files if x.source} == set(Packing)
    kinds = {kind for file in files for kind in file.sections}
    assert kinds == set(Section) - {Section.BANDS, Section.PAGES}


def test_copies_and_their_bands_and_pages_are_the_same_to_the_bit():
    for name, digest in json.loads((PINNED / "copies.json").read_text()).items():
        samples = bayesinr.decompress_array((PINNED / name).read_bytes())
        assert hashlib.sha256(samples.tobytes()).hexdigest() == digest, name


def test_kept_sources_and_calibration_come_back():
    """Each has the file that it was made from beside it."""
    for source in PINNED.glob("sources/*"):
        data = (PINNED / f"small-{source.stem}.bin").read_bytes()
        restored, kept = bayesinr.decompress_file(data), unpack(data, 10**6).source
        if kept:
            assert largest_error(source.read_bytes(), restored) == kept.max_error, source.name
        else:
            theirs, ours = tiff_tags(source.read_bytes())[0], tiff_tags(restored)[0]
            assert all(ours[code] == theirs[code] for code in (33550, 42113))


def test_a_measurement_that_an_earlier_release_made_lossy_is_a_fault(cli):
    given = "verify", PINNED / "small-grey16.bin", "--against", "small-grey16.png", "--allow=lossy"
    pixels = np.asarray(Image.open(PINNED / "small-grey16.png"))
    Image.fromarray(pixels ^ 2).save("small-grey16.png")
    assert cli(*given).status == 1 and cli(*given, "--allow", "samples").status == 0


@pytest.mark.slow
def test_a_pinned_prior_can_be_fitted_further(cli):
    shutil.copy(PINNED / "user.safetensors", "prior.safetensors")
    assert cli("fit-prior", PINNED, "--resume", "--minutes", 0.001).status == 0
    before = bayesinr.load_prior(PINNED / "user.safetensors").history.steps
    assert bayesinr.load_prior("prior.safetensors").history.steps > before
