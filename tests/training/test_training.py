import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CPU,
    PINNED,
    QUICK_BAYES,
    QUICK_PHOTO,
    QUICK_SIREN,
    ROOT,
    photo,
    psnr,
    python,
    quick,
    save,
    save_several,
)
from PIL import Image

import bayesinr
from bayesinr.codecs.loading import load_config
from bayesinr.codecs.registry.trainers import trainer_class
from bayesinr.image.picture import Picture
from bayesinr.inr.prior import PriorFit
from bayesinr.prior_fitting import gain
from bayesinr.priors.families import stems_by_name
from bayesinr.priors.prior import prior_bytes
from bayesinr.priors.store import write_prior
from bayesinr.training import deviations, pool
from bayesinr.training.pool import Pool
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup


def config(text):
    Path("quick.toml").write_text(text)
    return "quick.toml"


@pytest.mark.parametrize(
    "name",
    ["photo1", "photo2", "photo3", "bayes1", "bayes-cifar10", "siren", "siren-cifar10", "paper"],
)
def test_shipped_configs_are_found_by_name(name):
    assert load_config(name) == load_config(ROOT / "configs" / f"{name}.toml")


@pytest.mark.parametrize(("family", "newest"), [("photo", "photo3"), ("bayes", "bayes2")])
def test_a_family_means_its_newest_config_as_it_does_its_newest_prior(family, newest):
    assert load_config(family) == load_config(newest) != load_config(f"{family}1")
    assert load_config(family).network == bayesinr.load_prior(family).network


def test_versions_are_ordered_by_number_and_a_data_sets_number_is_no_version():
    names = stems_by_name(["photo10", "photo9", "siren", "siren-cifar10"])
    assert names.pop("photo") == "photo10"
    assert names == {stem: stem for stem in ("photo10", "photo9", "siren", "siren-cifar10")}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('kind = "siren"\n[network]\nhiden = 3', "network.hiden"),
        ('kind = "siren"\n[network]\nembedding = 30', "network.embedding"),
        ('kind = "photo"\n[posterior]\nselection = "best"', "posterior.selection"),
        ('kind = "bayes"\n[posterior]\nselection = "sample"', "no sample"),
        (
            'kind = "photo"\n[network]\nweight_trellis = true\n[posterior]\nselection = "sample"',
            "no sample",
        ),
        ('kind = "photo"\n[fit]\nminutes = "ten"', "fit.minutes"),
        ('kind = "photo"\n[fit]\nlearning_rate = nan', "fit.learning_rate"),
        ("[network]", "kind"),
        ("kind = ", "TOML"),
    ],
)
def test_a_wrong_key_or_value_is_refused_by_name(cli, text, named):
    assert cli("fit-prior", "--config", config(text)).refused("quick.toml", named)


def test_a_config_as_windows_saves_it(tmp_path):
    (tmp_path / "a.toml").write_text(QUICK_SIREN)
    (tmp_path / "b.toml").write_text(QUICK_SIREN, encoding="utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "a.toml") == load_config(tmp_path / "b.toml")


def few_steps_of_paper():
    text = (ROOT / "configs" / "paper.toml").read_text().replace("steps = 25000", "steps = 20")
    return text.replace("minutes = 60.0", "steps = 2")


@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO, few_steps_of_paper()])
def test_a_fitted_prior_is_ready_and_is_found_by_its_id(cli, data_folder, text):
    save_several("in", 3)
    save("in/deep/er/grey.png", photo(40, 9)[..., 0])
    save("in/deep/16.png", photo().sum(2).astype(np.uint16))
    Path("in/bad.jpg").write_text("no image")
    ran = cli("fit-prior", "in", "--config", config(text))
    assert ran.status == 0 and "cannot be opened without it" in ran.err
    assert ran.err.count("bad.jpg") == 1 and "from 5 images" in ran.out
    options = (
        "--prior",
        "prior.safetensors",
        "--bytes",
        600 if text == QUICK_PHOTO else 40,
        "-o",
        "a.bin",
        "--json",
    )
    (row,) = cli("compress", "in/0.png", *options).rows
    assert cli("decompress", "a.bin", "-o", "beside.png").status == 0
    assert psnr(Image.open("beside.png"), Image.open("in/0.png")) == pytest.approx(row["psnr"])
    identity = bayesinr.load_prior("prior.safetensors").id
    Path("prior.safetensors").rename("in/prior")
    (copy,) = Path().glob("prior-*.safetensors")
    copy.unlink()
    assert cli("decompress", "a.bin").refused("a.bin", identity)
    shutil.move("in/prior", data_folder / "mine.safetensors")
    assert cli("decompress", "a.bin").status == 0


@pytest.mark.parametrize(
    ("text", "steps", "size"), [(QUICK_SIREN, 25, 140), (QUICK_PHOTO, 40, 500)]
)
def test_fitting_helps(cli, text, steps, size):
    images, pixels, psnrs = save_several("in", 8), photo(32, 32), []
    for count in (1, steps):
        path = config(re.sub(r"\[fit\]\nsteps = \d+", f"[fit]\nsteps = {count}", text))
        prior = bayesinr.fit_prior(images, f"{count}.safetensors", config=path)
        psnrs.append(
            psnr(bayesinr.decompress(quick(pixels, prior=prior, bytes=size), prior=prior), pixels)
        )
    assert psnrs[1] > psnrs[0] + 0.3


def test_ctrl_c_keeps_the_work_and_resume_goes_on(cli):
    calls = iter(range(3))

    def stop_soon(_):
        if next(calls, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bayesinr.fit_prior(save_several("in", 5), config=config(QUICK_SIREN), progress=stop_soon)
    stopped = bayesinr.load_prior("prior.safetensors")
    assert stopped.history.steps == 2 and stopped.history.seconds_left > 500
    Path("old.bin").write_bytes(quick(photo(8, 8), prior=stopped))
    assert cli("fit-prior", "in").refused("prior.safetensors", "--force")
    assert cli("fit-prior", "in", "--resume").status == 0
    assert bayesinr.load_prior("prior.safetensors").history.steps == 2 + 6
    assert cli("decompress", "old.bin").status == 0  # The prior that it needs was kept.
    assert cli("fit-prior", "in", "--resume", "--config", "photo").refused("another network")
    assert cli("fit-prior", "in", "--resume", "-o", "new").refused("nothing to resume")


def test_fine_tuning_learns_a_collection_and_says_what_it_gained(cli):
    rng, shipped = np.random.default_rng(0), bayesinr.load_prior()
    for number in range(5):  # Green is noise, and red and blue are flat: nothing like a photo.
        pixels = np.full((32, 32, 3), 100, np.uint8)
        pixels[..., 1] = rng.integers(60, 200, (32, 32))
        save(f"in/{number}.png", pixels)
    fit = shipped.config.fit.model_copy(update={"steps": 30, "crop": 32, "crops": 2})
    short = shipped.config.model_copy(update={"fit": fit})
    Path("short").write_bytes(prior_bytes(short, shipped.history, shipped.tensors))
    ran = cli("fit-prior", "in", "--from", "short")
    saved, repay = re.search(r"(\d+\.\d)% smaller.* ([\d,]+) images repay", ran.out).groups()
    assert float(saved) > 2 and int(repay.replace(",", "")) > 100


def test_the_default_is_to_fine_tune_photo_and_no_gain_is_said(cli):
    save_several(".", 5, 16, 16)
    ran = cli("fit-prior", "--minutes", 1e-6)
    assert "Nothing was gained" in ran.out
    assert (
        bayesinr.load_prior("prior.safetensors").history.parent == bayesinr.load_prior().hash.hex()
    )


def test_the_gain_is_taken_at_equal_psnr():
    before = np.array([[30, 33, 36], np.log([1000, 2000, 4000])])
    after = before + [[1], [0]]  # One dB better, where three dB double the bytes.
    result = gain.gain_between(before, after, images=2, area_scale=3, prior_size=60000)
    assert result.saved_share == pytest.approx(1 - 2 ** (-1 / 3))
    assert result.images_to_repay == np.ceil(60000 / (result.saved_share * 1000 * 3))


def test_the_pool_is_bounded_and_reaches_every_image(monkeypatch):
    monkeypatch.setattr(pool, "_POOL_PIXELS", 20 * 64**2)
    seen = set()

    def read(number):
        seen.add(number)
        return [Picture(pixels=np.zeros((64, 64, 3), np.uint8))]

    held = pool.Pool(list(range(2000)), read, np.random.default_rng(0))
    for _ in range(100):
        assert len(held.crops(64, 4 * 64**2, 8)) == 4 and len(held.pieces) <= 20
    assert len(seen) == 2000


def torchrun(*arguments, cwd):
    local = ("--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
    ran = python(
        "-m", "torch.distributed.run", *local, "--local-addr=127.0.0.1", *arguments, cwd=cwd
    )
    assert ran.returncode == 0, ran.stderr.decode()
    return ran.stdout.decode()


def test_two_processes_reduce_to_the_result_of_one(tmp_path):
    from ranks_worker import results

    from bayesinr.training.ranks import Ranks

    torchrun(ROOT / "tests" / "support" / "ranks_worker.py", cwd=tmp_path)
    for rank in (0, 1):
        shared = np.load(tmp_path / f"{rank}.npz")
        for name, alone in results(Ranks(CPU)).items():
            np.testing.assert_allclose(shared[name], alone, atol=2e-5, rtol=1e-2)


@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO, QUICK_BAYES])
def test_torchrun_writes_one_usable_prior(cli, tmp_path, text):
    save_several("in", 6)
    said = torchrun("-m", "bayesinr", "fit-prior", "in", "--config", config(text), cwd=tmp_path)
    assert said.count("prior with id") == 1
    prior = bayesinr.load_prior("prior.safetensors")
    assert bayesinr.decompress(quick(photo(9, 9), prior=prior), prior=prior).size == (9, 9)


def test_even_a_short_fit_trains_the_head_for_its_error(tmp_path):
    (tmp_path / "c.toml").write_text(QUICK_PHOTO)
    prior = bayesinr.fit_prior([photo()], tmp_path / "p", config=tmp_path / "c.toml", minutes=1e-4)
    assert prior.tensors["synthesis.errors.project.bias"].all()


def test_thumbnails_among_photos_do_not_set_the_size_of_a_large_crop():
    pictures = [Picture(pixels=photo(side, side)) for side in (200, *[16] * 30)]
    pool = Pool(pictures, lambda x: [x], np.random.default_rng(0))
    assert {pool.crops(256, 1, 1, least_area=128**2)[0].area for _ in range(20)} == {200**2}
    assert pool.crops(256, 1, 1, least_area=256**2)[0].area < 256**2


def test_a_prior_that_is_named_from_the_data_folder_has_its_earlier_versions(data_folder):
    path = data_folder / "mine.safetensors"
    write_prior(path, (PINNED / "user.safetensors").read_bytes())
    write_prior(path, (PINNED / "user-mapped.safetensors").read_bytes())
    data = (PINNED / "small-user.bin").read_bytes()
    assert (
        bayesinr.decompress(data, prior="mine").size == Image.open(PINNED / "small-user.png").size
    )


@pytest.mark.parametrize("name", ["photo", "bayes"])
def test_a_fast_machine_does_not_widen_the_sirens_prior_without_end(monkeypatch, name):
    prior, rounds = bayesinr.load_prior(name), []
    pictures = Pool([Picture(pixels=photo(128, 128))], lambda x: [x], np.random.default_rng(0))
    setup = Setup(prior.config, prior, True, pictures, [], Ranks(CPU), 1, False, None)
    monkeypatch.setattr(deviations, "_CROP_COUNT", 1)
    monkeypatch.setattr(PriorFit, "run_round", lambda _, steps: rounds.append(steps))
    trainer_class(name)(setup).finish(prior.tensors, lambda: len(rounds) < 1000)
    assert 0 < len(rounds) <= 250
