"""A folder of frames is coded as a sequence, and no file loses the one that it refers to."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FAST, film, psnr, save
from PIL import Image

import bayesinr


def saved_film(count, folder="film"):
    for number, frame in enumerate(frames := film(count, 48, 64)):
        save(f"{folder}/{number + 8}.png", frame)
    return frames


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_frames_may_be_deleted_once_they_are_coded(cli):
    given = "compress", "film", "--sequence", *FAST
    saved_film(4), cli(*given, "-o", "whole")
    shutil.move("film", "waiting"), Path("film").mkdir()
    for name in ("8", "9", "10", "11"):
        shutil.move(f"waiting/{name}.png", "film"), cli(*given, "-o", "out")
        Path(f"film/{name}.png").unlink()
        assert Path(f"out/{name}.bin").read_bytes() == Path(f"whole/{name}.bin").read_bytes()


@pytest.mark.slow
def test_a_sequence_that_is_made_again_does_not_rest_on_the_old_one(cli):
    given = "compress", "film", "-o", "out", "--sequence", *FAST
    saved_film(4), cli(*given), Path("film/10.png").unlink()
    assert cli(*given, "--force", "--quality", 50).status == 0
    for path in (Path("out/10.bin"), *Path("out").glob("replaced-*")):
        path.unlink()
    assert cli("verify", "out", "--quiet").refused("10.bin", "missing")
    assert cli("forget", "out").status == cli("verify", "out").status == 0


@pytest.mark.slow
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


@pytest.mark.slow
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
