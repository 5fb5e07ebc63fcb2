"""`eval` measures codecs, resumes its report, and gives the published BD-rates."""

import csv
import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import ROOT, photo, quick, save
from PIL import Image

from bayesinr.evaluation import sweep
from bayesinr.evaluation.bd_rates import bd_rate, mean_bd_rate, smoothed
from bayesinr.evaluation.points import Point, load_points, save_points


def test_bd_rate_of_a_known_shift():
    anchor = [(0.1 * 2**n, 26 + 3 * n) for n in range(6)]
    assert bd_rate(
        [(0.8 * bpp, psnr) for bpp, psnr in anchor[1:]], anchor, (28, 38)
    ) == pytest.approx(-20)
    assert bd_rate(anchor[:2], anchor[3:], (28, 38)) is None


def test_by_eye_each_image_has_its_own_bd_rate():
    anchors = {"a": [(0.1, 45), (0.4, 85)], "b": [(1, 45), (4, 85)], "c": [(1, 90), (2, 95)]}
    curves = {
        x: [(bpp * k, y) for bpp, y in anchors[x]]
        for x, k in zip("abc", (0.5, 0.9, 9), strict=True)
    }
    assert mean_bd_rate(curves, anchors, (50, 80)) == (pytest.approx(-30), 2)


def test_a_plotted_line_follows_the_log_of_the_rate():
    line = smoothed([(0.1, 30), (0.4, 36), (1.6, 42)])
    assert [bpp for bpp, _ in line] == pytest.approx([0.1 * 4 ** (x / 6 - 5) for _, x in line])


def test_bd_rate_matches_the_published_anchors(shared):
    curves = {}
    with (shared / "anchors" / "kodak.csv").open() as file:
        for row in csv.DictReader(file):
            curves.setdefault(row["codec"].lower(), []).append(
                (float(row["bpp"]), float(row["psnr"]))
            )
    assert bd_rate(curves["c3"], curves["avif"], (28, 38)) == pytest.approx(-22.8, abs=0.06)


def test_the_benchmark_script_uses_only_the_images_measured(tmp_path, capsys):
    rates = {28: 0.1, 33: 0.4, 38: 1.2}
    save_points(
        tmp_path / "points.csv",
        [
            Point("a.png", "photo (1234) max", x, 1, 0.75 * bpp, x, None, 0, 0, f"k{x}")
            for x, bpp in rates.items()
        ],
    )
    rows = [
        f"avif,{x},{image},{scale * bpp},{x}"
        for x, bpp in rates.items()
        for image, scale in (("a", 1), ("b", 5))
    ]
    (tmp_path / "anchors.csv").write_text("\n".join(["codec,setting,image,bpp,psnr", *rows]))
    main = runpy.run_path(str(ROOT / "scripts" / "benchmark.py"))["main"]
    main(tmp_path / "points.csv", tmp_path / "anchors.csv")
    assert "-25.0%" in capsys.readouterr().out


@pytest.mark.slow
def test_eval_writes_its_report_and_resumes(cli, monkeypatch):
    save("in/=1+1 $\\bad{$.png", photo(170, 170))
    arguments = ("eval", "in", "-o", "in/out", "--effort", "fast", "--quality", 30, "--quality", 70)
    ran = cli(*arguments)
    assert ran.status == 0 and Path("in/out/bd-rates.md").read_text() in ran.out
    assert all(name in ran.out for name in ("photo", "AVIF", "WebP", "JPEG 2000", "JPEG XL"))
    by_eye = ran.out[ran.out.index("SSIMULACRA2") :]
    assert re.search(r"AVIF for looks *\| \+0.0%", by_eye) and re.search(
        r"JPEG *\| \+[1-9]", by_eye
    )
    assert all(Image.open(f"in/out/{x}.png").width > 600 for x in ("rate-distortion", "crops-1"))
    table = Path("in/out/points.csv").read_text("utf-8-sig")
    first = next(csv.DictReader(table.splitlines()))
    assert first["image"] == "'=1+1 $\\bad{$.png" and 0.8 < float(first["ms_ssim"]) < 1
    assert int(first["bytes"]) == len(quick(photo(170, 170), quality=30))

    measured, measure = [], sweep._measure
    monkeypatch.setattr(sweep, "_measure", lambda *x: measured.append(x[3]) or measure(*x))
    Path("in/bad.png").write_text("no image")
    again = cli(*arguments, "--quality", 50)
    assert again.status == 1 and "bad.png" in again.err and measured == [50]
    assert Path("in/out/points.csv").read_text("utf-8-sig").startswith(table)

    save("in/=1+1 $\\bad{$.png", photo(170, 170, top=200))
    cli(*arguments)
    points = load_points(Path("in/out/points.csv")).values()
    assert len({point[:3] for point in points}) == len(points) and 30 in measured

    measured.clear()
    monkeypatch.setattr("bayesinr.evaluation.prior_codec._source_digest", lambda: "another encoder")
    assert cli(*arguments).status == 1 and measured == [30, 70]


@pytest.mark.slow
def test_eval_adds_the_new_measure_to_an_older_table(cli):
    save("in/a.png", photo(40, 40))
    arguments = ("eval", "in", "-o", "out", "--effort", "fast", "--quality", 30, "--tune", "eye")
    assert "fast eye" in cli(*arguments).out
    table, before = Path("out/points.csv"), load_points(Path("out/points.csv"))
    lines = table.read_text("utf-8-sig").splitlines()
    table.write_text("\n".join(line.rpartition(",")[0] for line in lines))
    assert cli(*arguments).status == 0
    scores = [[x.ssimulacra2 for x in y.values()] for y in (before, load_points(table))]
    assert scores[0] == scores[1] and None not in scores[0]
    assert cli(*arguments, "--prior", "photo1").refused("tune eye", "photo1")


def test_eval_names_its_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_msssim", None)
    assert cli("eval", ".").refused("[eval]")
