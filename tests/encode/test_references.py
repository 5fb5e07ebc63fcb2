"""Coding a picture against the one before: in another file, in a folder, and within one file."""

import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import film, photo, psnr, quick, save
from PIL import Image

import bayesinr
from bayesinr.bitstream.reader import unpack
from bayesinr.codecs.description import Referred
from bayesinr.codecs.photo.payload import PhotoPayload

FAST = "--effort", "fast"


def referred(data):
    return [PhotoPayload.unpack(x.payload).referred for x in unpack(data, 10**9).parts()]


def saved_film(count, folder="film"):
    for number, frame in enumerate(frames := film(count, 48, 64)):
        save(f"{folder}/{number + 8}.png", frame)
    return frames


@pytest.mark.parametrize("effort", ["fast", "default"])
def test_a_reference_saves_most_of_the_bytes_at_one_psnr(effort):
    first, second = film(2)
    before, alone = (quick(x, psnr=33, effort=effort) for x in (first, second))
    data = quick(second, psnr=33, effort=effort, reference=before)
    assert psnr(second, bayesinr.decompress(data, reference=before)) >= 33
    assert len(data) < 0.3 * len(alone)


@pytest.mark.parametrize("gain", [0.6, 1.25])
def test_a_change_of_light_keeps_most_of_the_saving(gain):
    first, second = film(2) * 0.8
    first, second = first.astype(np.uint8), (second * gain).astype(np.uint8)
    assert len(quick(second, reference=quick(first))) < 0.6 * len(quick(second))


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [
        (photo(96, 128, 380, 10), {}, "smaller"),
        (photo(90, 128), {}, "another size"),
        (film(1)[0], {"lossless": True}, "not a lossy photo file"),
        (film(1)[0], {"prior": "bayes"}, "not a lossy photo file"),
    ],
)
def test_a_reference_of_no_use_costs_nothing_and_is_not_needed(other, options, cause):
    with pytest.warns(RuntimeWarning, match=f"the reference is not used: .*{cause}"):
        assert quick(film(1)[0], reference=quick(other, **options)) == quick(film(1)[0])


def test_a_still_scene_does_not_drift():
    frames = np.stack([photo(96, 128)] * 24)
    data = quick(frames, layout="pages", quality=55)
    back = bayesinr.decompress_array(data)
    assert psnr(frames[-1], back[-1]) > psnr(frames[0], back[0]) - 0.25
    assert len(data) < 2 * len(quick(frames[0], quality=55))


def test_a_reference_may_have_another_prior_step_map_and_colour():
    first, second = film(2)
    before = quick(first, prior="photo2", tune="eye", quality=70)
    for picture in (second, np.asarray(Image.fromarray(second).convert("L"))):
        data = quick(picture, reference=before, focus=(0, 0, 32, 32))
        assert len(data) < 0.6 * len(quick(picture, focus=(0, 0, 32, 32)))
        assert psnr(picture, bayesinr.decompress(data, reference=before)) > 30


def test_a_missing_wrong_or_damaged_reference_is_named(cli):
    saved_film(3)
    cli("compress", "film/8.png", "-o", "keys/a.bin", *FAST)
    cli("compress", "film/10.png", "-o", "keys/other.bin", *FAST)
    row = cli("compress", "film/9.png", "-o", "new/b.bin", "--reference", "keys/a.bin", "--json")
    wanted = row.rows[0]["reference_id"]
    assert cli("info", "new/b.bin", "--json").rows[0]["reference_id"] == wanted
    assert cli("decompress", "new/b.bin").refused("new/b.bin", wanted, "--reference")
    assert cli("verify", "new/b.bin", "--quiet").refused("new/b.bin", wanted)
    shutil.move("keys/other.bin", "new")
    wrong = cli("decompress", "new/b.bin", "--reference", "new/other.bin")
    assert wrong.refused(wanted, "new/other.bin has id")
    assert cli("decompress", "new/b.bin", "--reference", "film/8.png").refused("not a bayesinr")
    for number, place in enumerate(["keys/a.bin", "keys"]):
        assert not cli(
            "decompress", "new/b.bin", "--reference", place, "-o", f"{number}.png"
        ).status
    assert psnr(Image.open("film/9.png"), Image.open("0.png")) == pytest.approx(row.rows[0]["psnr"])

    shutil.move("keys/a.bin", "new/renamed")
    assert "reference new/renamed" in cli("verify", "new/b.bin").out
    assert not cli("info", "new/b.bin", "--bits-map", "bits.png").status
    data = bytearray(Path("new/renamed").read_bytes())
    data[40] ^= 1
    Path("new/renamed").write_bytes(data)
    assert cli("decompress", "new/b.bin").refused(wanted, "missing or damaged")
    assert not Path("new/b.decoded.png").exists()


def test_a_reference_is_not_overwritten_by_what_needs_it(cli):
    saved_film(3)
    cli("compress", "film/8.png", "-o", "a.bin", *FAST)
    cli("compress", "film/9.png", "-o", "b.bin", "--reference", "a.bin", *FAST)
    for name in ("a.bin", "b.bin"):
        before, given = Path(name).read_bytes(), ("-o", name, "--reference", "b.bin", "--force")
        assert cli("compress", "film/10.png", *given).refused(name, "reference")
        assert Path(name).read_bytes() == before


def test_originals_that_hold_a_reference_cannot_be_deleted(cli):
    saved_film(2)
    cli("compress", "film/8.png", "-o", "film/key.bin", *FAST)
    cli("compress", "film/9.png", "-o", "out/9.bin", "--reference", "film/key.bin", *FAST)
    ran = cli("verify", "out", "--against", "film", "--reference", "film/key.bin")
    assert ran.status == 1 and "would go with the originals" in ran.err


def test_a_sequence_has_key_pictures_so_a_lost_file_costs_a_bounded_run(cli):
    frames, given = saved_film(7), ("film", "-o", "out", "--sequence", "--key-interval", 3, *FAST)
    rows = cli("compress", *given, "--json").rows
    assert [Path(x["input"]).stem for x in rows] == [str(n) for n in range(8, 15)]
    assert [x["reference_id"] is None for x in rows] == [n % 3 == 0 for n in range(7)]
    assert cli("verify", "out", "--against", "film", "--allow=lossy").status == 0
    assert cli("decompress", "out", "-o", "back").status == 0
    for number, (frame, row) in enumerate(zip(frames, rows, strict=True), 8):
        assert psnr(frame, Image.open(f"back/{number}.png")) == pytest.approx(row["psnr"])

    lost = Path("out/9.bin").read_bytes()
    Path("out/9.bin").unlink()
    faults = [x["input"] for x in cli("verify", "out", "--json").rows if not x["ok"]]
    assert sorted(faults) == [str(Path("out/10.bin")), str(Path("out/9.bin"))]
    assert cli("compress", *given).status == 0 and Path("out/9.bin").read_bytes() == lost

    Path("out/9.bin").unlink()
    save("film/9.png", frames[4])
    ran = cli("compress", *given)
    assert ran.status == 1 and "10.png" in ran.err and "delete it" in ran.err
    Path("out/10.bin").unlink()
    assert cli("compress", *given).status == cli("verify", "out").status == 0


def test_a_rerun_tells_of_a_broken_file_whose_frame_is_deleted(cli):
    given = "compress", "film", "-o", "out", "--sequence", *FAST
    frames, _ = saved_film(4), cli(*given)
    for name in ("out/9.bin", "film/10.png", "film/11.png"):
        Path(name).unlink()
    Path("out/12.bin").write_text("another program's")
    save("film/9.png", frames[3])
    ran = cli(*given)
    assert ran.status == 1 and "10.bin" in ran.err and "2 failed" in ran.err
    save("film/13.png", frames[3])
    assert cli(*given).status == 0


def test_a_reference_that_a_decoder_would_not_find_is_told_of(cli):
    saved_film(2), cli("compress", "film/8.png", "-o", "key/", *FAST)
    for folder, is_found in (("key", True), ("key/below", True), ("other", False)):
        ran = cli("compress", "film/9.png", "-o", f"{folder}/", "--reference", "key/8.bin", *FAST)
        assert ("--reference" not in ran.err) == is_found == (cli("verify", folder).status == 0)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (np.zeros((8, 8), "u2"), {}),
        (photo(8, 8)[..., 0].repeat(2, 0).reshape(2, 8, 8), {"layout": "pages"}),
        (np.zeros((96, 128, 3), "u1"), {"bytes": 1000}),
    ],
)
def test_a_picture_that_is_kept_exactly_leaves_its_reference_unused(samples, options):
    with pytest.warns(RuntimeWarning, match="the reference is not used"):
        data = quick(samples, reference=quick(film(1)[0]), **options)
    assert (bayesinr.decompress_array(data) == samples).all()


@pytest.mark.parametrize("effort", ["fast", "default"])
def test_a_small_budget_is_filled_after_a_reference_of_that_size(effort):
    first, second = film(2, 192, 256)
    before = quick(first, bytes=170)
    assert 0.95 * 170 <= len(quick(second, bytes=170, reference=before, effort=effort)) <= 170


@pytest.mark.parametrize("mishap", ["none", "deleted", "damaged", "one file"])
def test_force_loses_no_frame_by_replacing_its_reference(cli, mishap):
    given = "compress", "film", "-o", "out", "--sequence", *FAST
    saved_film(4), cli(*given), cli("decompress", "out", "-o", "before")
    if mishap == "deleted":
        Path("film/11.png").unlink()
    elif mishap == "damaged":
        Path("film/11.png").write_bytes(Path("film/11.png").read_bytes()[:200])
    elif mishap == "one file":
        given = "compress", "film/9.png", "-o", "out/9.bin", *FAST
    ran, kept = cli(*given, "--force", "--quality", 70), [*Path("out").glob("replaced-*")]
    assert len(kept) == ran.err.count("keeps") == {"none": 0, "one file": 1}.get(mishap, 3)
    assert cli("decompress", "out", "-o", "after").status == 0
    is_same = Path("after/11.png").read_bytes() == Path("before/11.png").read_bytes()
    assert is_same == (mishap != "none")


def test_force_keeps_a_reference_for_a_file_in_a_folder_below(cli):
    saved_film(2), cli("compress", "film/8.png", "-o", "key.bin", *FAST)
    Path("day/hour").mkdir(parents=True), shutil.copy("key.bin", "film/same.bin")
    cli("compress", "film/9.png", "-o", "day/hour/9.bin", "--reference", "key.bin", *FAST)
    assert "keeps" in cli("compress", "film/9.png", "-o", "key.bin", "--force", *FAST).err
    assert cli("verify", "day/hour/9.bin").status == 0


def test_frames_may_be_deleted_once_they_are_coded(cli):
    given = "compress", "film", "--sequence", *FAST
    saved_film(4), cli(*given, "-o", "whole")
    shutil.move("film", "waiting"), Path("film").mkdir()
    for name in ("8", "9", "10", "11"):
        shutil.move(f"waiting/{name}.png", "film"), cli(*given, "-o", "out")
        Path(f"film/{name}.png").unlink()
        assert Path(f"out/{name}.bin").read_bytes() == Path(f"whole/{name}.bin").read_bytes()


def test_a_sequence_that_is_made_again_does_not_rest_on_the_old_one(cli):
    given = "compress", "film", "-o", "out", "--sequence", *FAST
    saved_film(4), cli(*given), Path("film/10.png").unlink()
    assert cli(*given, "--force", "--quality", 50).status == 0
    for path in (Path("out/10.bin"), *Path("out").glob("replaced-*")):
        path.unlink()
    assert cli("verify", "out", "--quiet").refused("10.bin", "missing")
    assert cli("forget", "out").status == cli("verify", "out").status == 0


def test_a_rerun_counts_each_frame_once_and_deleting_a_damaged_file_mends_it(cli):
    given = "compress", "film", "-o", "out", "--sequence", *FAST
    saved_film(4), cli(*given)
    Path("out/9.bin").write_bytes(Path("out/9.bin").read_bytes()[:-1] + b"damage")
    ran = cli(*given)
    assert "3 failed, 1 done before" in ran.err and "any damaged file" in ran.err
    Path("out/9.bin").unlink()
    assert cli(*given).status == 0 and cli("verify", "out").status == 0


def test_a_sequence_of_measurements_says_that_it_needs_a_target(cli):
    for number, frame in enumerate(film(2, 24, 32)):
        save(f"film/{number}.png", frame.sum(2).astype(np.uint16))
    assert "lossless unless a target" in cli("compress", "film", "--sequence", *FAST).err


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [((3, 24, 32, 3), "u1", "TYXS"), ((24, 32, 6), "u2", "YXC"), ((3, 24, 32), "f4", "ZYX")],
)
def test_a_cut_stack_gives_its_first_picture_and_says_so(cli, shape, dtype, axes):
    samples = np.resize(photo(24, 32), shape).astype(dtype)
    kind, planar = "rgb" if "S" in axes else "minisblack", None if axes == "ZYX" else "contig"
    tifffile.imwrite(
        "a.tif", samples, metadata={"axes": axes}, photometric=kind, planarconfig=planar
    )
    assert cli("compress", "a.tif", "--psnr", 30, *FAST).status == 0
    data, first = Path("a.bin").read_bytes(), shape[1:] if axes != "YXC" else shape[:2]
    for length in (len(data) // 2, len(data) - 6, len(data) - 1):
        Path("cut.bin").write_bytes(data[:length])
        ran = cli("decompress", "cut.bin", "--partial", "-o", "cut.tif", "--force")
        assert "bands and pages are left out" in ran.err
        with tifffile.TiffFile("cut.tif") as file:
            assert file.asarray().shape == first
            assert all(x["shape"] == [*first] for x in file.shaped_metadata or ())
        with pytest.warns(bayesinr.LossWarning):
            assert bayesinr.decompress_array("cut.bin", partial=True).shape == first


def test_a_bad_file_does_not_break_a_sequence_and_no_file_depends_unasked(cli):
    saved_film(3)
    Path("film/9.png").write_bytes(Path("film/9.png").read_bytes()[:200])
    rows = cli("compress", "film", "-o", "out", "--sequence", "--json", *FAST).rows
    assert "error" in rows[1] and rows[2]["reference_id"] and not cli("verify", "out").status
    rows = cli("compress", "film", "-o", "plain", "--json", *FAST).rows
    assert not any(x.get("reference_id") for x in rows)


def test_a_path_is_decompressed_with_the_reference_beside_it(cli):
    frames = saved_film(2)
    _, row = cli("compress", "film", "--sequence", "--json", *FAST).rows
    assert psnr(frames[1], bayesinr.decompress("film/9.bin")) == pytest.approx(row["psnr"])
    with pytest.raises(bayesinr.FormatError, match="10.bin"):
        bayesinr.decompress_file(Path("film/10.bin"))


def test_a_sequence_from_python_takes_no_frame_ahead():
    frames, taken, files = film(4, 48, 64), [], []
    source = (taken.append(n) or frame for n, frame in enumerate(frames))
    for data in bayesinr.compress_many(source, sequence=True, effort="fast"):
        files.append(data)
        assert len(taken) == len(files)
    assert [bool(unpack(x, 10**9).reference) for x in files] == [False, True, True, True]
    back = [*map(np.asarray, bayesinr.decompress_many(files))]
    assert min(map(psnr, frames, back)) > 31
    assert (bayesinr.decompress_array(files[3], reference=files[2::-1]) == back[3]).all()
    lazy = pickle.loads(pickle.dumps(bayesinr.open(files[3], reference=files[:3])))
    assert (lazy[...] == back[3]).all()
    assert quick(frames[3], reference=files[:3]) == files[3]
    with pytest.raises(bayesinr.FormatError, match="needs the reference"):
        quick(frames[3], reference=files[2])
    with pytest.warns(RuntimeWarning, match="a key picture is due"):
        assert quick(frames[3], reference=files[:3], key_interval=3) == quick(frames[3])


def test_a_cut_file_or_a_thumbnail_is_drawn_on_its_reference():
    first, second = film(2)
    data = quick(second, reference=(before := quick(first)))
    with pytest.warns(bayesinr.LossWarning):
        cut = bayesinr.decompress(data[: len(data) // 2], reference=before, partial=True)
        small = bayesinr.decompress(data, reference=before, size=32)
    assert psnr(second, cut) > 24
    assert psnr(Image.fromarray(second).resize((32, 24), Image.Resampling.LANCZOS), small) > 27


def test_pages_refer_to_the_page_before_up_to_a_key_picture():
    frames = film(6)
    data, alone = (quick(frames, layout="pages", psnr=33, key_interval=n) for n in (4, 1))
    assert referred(data) == [Referred(n % 4 > 0) for n in range(6)] and not any(referred(alone))
    assert len(data) < 0.55 * len(alone) and not unpack(data, 10**9).reference
    back = bayesinr.decompress_array(data)
    assert min(map(psnr, frames, back)) >= 33
    assert (bayesinr.decompress_array(data, page=4) == back[3]).all()


def test_bands_refer_to_the_band_before_whatever_their_ranges():
    scene = photo(96, 128).astype(float).sum(2)
    cube = np.dstack([scene * 9 + 100, 60000 - scene * 50, scene * 2, scene * 3, scene])
    cube = cube.astype(np.uint16)
    data, alone = (quick(cube, layout="bands", psnr=38, key_interval=n) for n in (32, 1))
    assert referred(data) == [Referred.NOTHING, *[Referred.BAND] * 4] and len(data) < len(alone) / 2
    for band, back in zip(cube.T, bayesinr.decompress_array(data).T, strict=True):
        assert psnr(band, back, int(np.ptp(band))) >= 37.99


@pytest.mark.parametrize("effort", ["fast", "default"])
def test_a_budget_goes_to_the_pages_that_need_it(effort):
    frames = film(5)
    data = quick(frames, layout="pages", bytes=4000, effort=effort)
    each = [*map(psnr, frames, bayesinr.decompress_array(data))]
    assert 0.95 * 4000 <= len(data) <= 4000 and max(each) - min(each) < 1.2
    alone = quick(frames, layout="pages", bytes=4000, key_interval=1)
    assert min(each) > psnr(frames, bayesinr.decompress_array(alone)) + 4


def test_the_smallest_stack_that_is_named_can_be_had():
    with pytest.raises(bayesinr.TargetError, match=r"(\d+) bytes; allow") as error:
        quick(film(3, 32, 32), layout="pages", bytes=20)
    least = int(str(error.value).split(", ")[-1].split()[0])
    assert len(quick(film(3, 32, 32), layout="pages", bytes=least)) <= least


def test_a_page_that_is_kept_exactly_is_no_reference():
    frames = film(4, 48, 64)
    frames[1] = 0
    frames[1, ::4, ::5] = 255
    data = quick(frames, layout="pages", quality=70)
    assert [bool(x.exact) for x in unpack(data, 10**9).parts()] == [False, True, False, False]
    assert min(map(psnr, frames, bayesinr.decompress_array(data))) > 34


@pytest.mark.parametrize(
    "options",
    [{"lossless": True}, {"prior": "photo2"}, {"prior": "bayes"}, {"key_interval": 0}],
    ids=str,
)
def test_options_that_cannot_go_with_a_reference_are_refused(options):
    with warnings.catch_warnings(action="error"), pytest.raises(bayesinr.ConfigError):
        quick(photo(), reference=quick(photo()), **options)
