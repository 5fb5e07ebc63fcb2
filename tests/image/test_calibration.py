"""What gives samples their meaning is kept under a lossy target, and is right at any size."""

import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import deep, photo, png, psnr, quick, save
from judging import png_parts
from PIL import Image

import bayesinr

GREY = deep(1, 48, 64)[..., 0]
STACK = np.stack([GREY + 9 * n for n in range(6)]).reshape(3, 2, 48, 64)
TARGETS = [{"quality": 60}, {"bytes": 4000, "strip_metadata": True}]


def trip(path, size=None, **target):
    data = quick(path, **target or {"quality": 60})
    return tifffile.TiffFile(io.BytesIO(bayesinr.decompress_file(data, size=size)))


@pytest.mark.slow
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_imagejs_axes_scale_and_colour_tables(tmp_path, target, order):
    tables = [np.outer(x, np.arange(256)).astype("u1") for x in ([1, 0, 0], [0, 1, 1])]
    fields = {"axes": "ZCYX", "unit": "um", "spacing": 1.5, "LUTs": tables, "xorigin": 8}
    options = {"imagej": True, "resolution": (1 / 0.65,) * 2, "byteorder": order}
    tifffile.imwrite(path := tmp_path / "a.tif", STACK, metadata=fields, **options)
    original, back = tifffile.TiffFile(path), trip(path, **target)
    np.testing.assert_equal(back.imagej_metadata, original.imagej_metadata)
    assert back.series[0].axes == "ZCYX" and psnr(back.asarray(), STACK, 4096) > 30
    assert back.pages[0].resolution == original.pages[0].resolution
    half = trip(path, 32, **target)
    assert half.pages[0].resolution == pytest.approx((1 / 1.3,) * 2)
    assert (half.imagej_metadata["spacing"], half.imagej_metadata["xorigin"]) == (1.5, 4)


@pytest.mark.slow
@pytest.mark.parametrize("target", [*TARGETS, {"lossless": True}], ids=str)
def test_an_ome_description_fits_the_size(tmp_path, target):
    fields = {"axes": "TCYX", "PhysicalSizeX": 0.65, "PhysicalSizeY": 0.65}
    tifffile.imwrite(path := tmp_path / "a.ome.tif", STACK, metadata=fields)
    assert trip(path, **target).ome_metadata == tifffile.TiffFile(path).ome_metadata
    small = trip(path, (32, 12), **target)
    pixels = tifffile.xml2dict(small.ome_metadata)["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeY"]) == pytest.approx((1.3, 2.6))
    assert (small.series[0].axes, small.asarray().shape) == ("TCYX", (3, 2, 12, 32))


def test_an_ome_description_loses_only_its_serial_numbers(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", GREY)
    scope = '<Instrument ID="Instrument:0"><Microscope Model="M" SerialNumber="S123"/></Instrument>'
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("<Image", scope + "<Image"))
    with pytest.warns(bayesinr.LossWarning, match="serial numbers"):
        text = trip(path).ome_metadata
    assert 'Model="M"' in text and "S123" not in text
    assert "S123" in trip(path, quality=60, keep_metadata=True).ome_metadata


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"planarconfig": "separate"}], ids=str)
def test_tifffiles_shape_and_axes(tmp_path, options):
    path, fields = tmp_path / "a.tif", {"axes": "TCYX"}
    tifffile.imwrite(path, STACK, photometric="minisblack", metadata=fields, **options)
    assert psnr(trip(path).asarray(), STACK, 4096) > 30
    assert (trip(path, 32).series[0].axes, trip(path, 32).asarray().shape) == (
        "TCYX",
        (3, 2, 24, 32),
    )


def geotiff(path, placing, raster_type=1, no_data=65535):
    cells = np.where(np.tri(48, 64, -20), no_data, GREY).astype(np.uint16)
    keys = (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster_type), False)
    gdal = [(42112, "s", 0, '<GDALMetadata><Item role="scale">0.1</Item></GDALMetadata>', False)]
    gdal.append((42113, "s", 0, str(no_data), False))
    tags = [(code, "d", len(x), x, False) for code, x in placing.items()]
    tifffile.imwrite(path, cells, extratags=[*tags, keys, *gdal], metadata=None)
    return cells


@pytest.mark.parametrize("no_data", [0, 3000, 65535])
@pytest.mark.parametrize("target", [*TARGETS, {"quality": 60, "prior": "bayes"}], ids=str)
def test_no_data_stays_where_it_was_and_harms_no_neighbour(tmp_path, target, no_data):
    cells = geotiff(path := tmp_path / "a.tif", {33550: (10, 10, 0)}, no_data=no_data)
    back, valid = trip(path, **target), cells != no_data
    assert ((back.asarray() != no_data) == valid).all()
    assert psnr(back.asarray()[valid], cells[valid], int(np.ptp(cells[valid]))) > 32
    for code in (33550, 34735, 42112, 42113):
        assert back.pages[0].tags[code].value == tifffile.TiffFile(path).pages[0].tags[code].value
    for small in (trip(path, 40, **x).asarray() for x in (target, {"lossless": True})):
        assert abs((small == no_data).mean() - (1 - valid.mean())) < 0.01
        assert small[small != no_data].max() < 1.1 * GREY.max()


@pytest.mark.parametrize("raster_type", [1, 2], ids=["pixel is area", "pixel is point"])
@pytest.mark.parametrize(
    "placing",
    [
        {33550: (10, 20, 0), 33922: (4, 2, 0, 5000, 9000, 0)},
        {34264: (10, 3, 0, 5000, 2, -20, 0, 9000, 0, 0, 0, 0, 0, 0, 0, 1)},
    ],
    ids=["a tie point", "a matrix"],
)
def test_a_smaller_map_has_the_same_corners(tmp_path, placing, raster_type):
    def corners(tiff):
        tags, (height, width) = tiff.pages[0].tags, tiff.pages[0].shape
        places = np.array([(0, 0), (width, height)]) - 0.5 * (raster_type - 1)
        if 34264 in tags:
            matrix = np.reshape(tags[34264].value, (4, 4))
            return places @ matrix[:2, :2].T + matrix[:2, 3]
        tie, (across, down, _) = np.array(tags[33922].value), tags[33550].value
        return (places - tie[:2]) * (across, -down) + tie[3:5]

    geotiff(path := tmp_path / "a.tif", placing | {50844: (1.0,) * 92}, raster_type)
    with pytest.warns(bayesinr.LossWarning) as said:
        small = trip(path, (16, 24))
    np.testing.assert_allclose(corners(small), corners(tifffile.TiffFile(path)))
    assert 50844 not in small.pages[0].tags and any("RPC" in str(x.message) for x in said)


@pytest.mark.parametrize(
    "options",
    [
        {"bitspersample": 12},
        {"photometric": "miniswhite"},
        {"extratags": [(274, "H", 1, 6, False)]},
    ],
    ids=str,
)
def test_calibrated_values_stay_stored_and_convert_as_they_look(tmp_path, options):
    tifffile.imwrite(plain := tmp_path / "plain.tif", GREY, **options)
    tags = [(42112, "s", 0, "<GDALMetadata/>", False), *options.get("extratags", ())]
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, **options | {"extratags": tags})
    assert psnr(trip(path, psnr=50).asarray(), GREY, int(np.ptp(GREY))) >= 50
    looks = [bayesinr.decompress_array(quick(x, psnr=50)) for x in (plain, path)]
    assert psnr(*looks, int(np.ptp(looks[0]))) > 45


def test_an_imagej_colour_table_stays_a_view(tmp_path):
    table = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(path := tmp_path / "a.tif", photo()[..., 0], imagej=True, colormap=table)
    back = trip(path)
    assert (back.pages[0].colormap == table).all() and psnr(back.asarray(), photo()[..., 0]) > 30
    assert not bayesinr.decompress_array(quick(path, quality=60))[..., ::2].any()


def test_a_format_that_cannot_hold_the_calibration_says_so(cli):
    geotiff("a.tif", {33550: (10, 10, 0)})
    assert cli("compress", "a.tif", "--quality", 60, "--effort", "fast").status == 0
    assert cli("decompress", "a.bin").err == "" and Path("a.decoded.tif").exists()
    assert "calibration" in cli("decompress", "a.bin", "-o", "a.png").err
    assert cli("verify", "a.bin", "--against", "a.tif", "--allow=lossy").status == 0
    geotiff("a.tif", {33550: (10, 11, 0)})
    assert (
        "--allow calibration" in cli("verify", "a.bin", "--against", "a.tif", "--allow=lossy").err
    )


def test_a_pngs_light_levels_and_scale(tmp_path):
    tags = {"cICP": bytes([9, 16, 0, 1]), "mDCV": bytes(range(24)), "cLLI": bytes(range(8))}
    rows = [row.tobytes() for row in photo()]
    (path := tmp_path / "a.png").write_bytes(
        png(64, 48, 8, 2, rows, **tags, sCAL=b"\x011e-6\x002e-6")
    )
    data = quick(path, strip_metadata=True)
    chunks = {
        x[4:8].decode(): x[8:-4] for x in png_parts(bayesinr.decompress_file(data, size=32))[0]
    }
    assert tags.items() <= chunks.items()
    assert [*map(float, chunks["sCAL"][1:].split(b"\0"))] == pytest.approx([2e-6, 4e-6])


@pytest.mark.parametrize("target", [{"strip_metadata": True}, {"bytes": 300}], ids=str)
def test_a_colour_space_that_only_exif_names(tmp_path, target):
    exif = Image.Exif()
    exif.update({271: "Maker" * 40, 0x8769: {40961: 65535, 40965: {1: "R03"}}})
    back = bayesinr.decompress(quick(save(tmp_path / "a.jpg", exif=exif), **target)).getexif()
    assert back.get_ifd(0x8769)[40961] == 65535 and back.get_ifd(40965)[1] == "R03"


@pytest.mark.parametrize("odd", ["a hot pixel", "a hidden one"])
def test_the_psnr_refers_to_the_usual_range(odd):
    pixels, alpha = GREY.copy(), np.full_like(GREY, 65535)
    pixels[9, 9], alpha[9, 9] = 65535, 65535 * (odd == "a hot pixel")
    back = bayesinr.decompress_array(quick(np.dstack([pixels, alpha]), psnr=40))[..., 0]
    usual = pixels < 65535
    assert 40 <= psnr(back[usual], pixels[usual], int(np.ptp(pixels[usual]))) < 40.5


def test_each_band_has_a_range_of_its_own():
    cube = np.dstack([GREY * 15, GREY // 16])
    back = bayesinr.decompress_array(quick(cube, layout="bands", psnr=40))
    for band in range(2):
        assert psnr(back[..., band], cube[..., band], int(np.ptp(cube[..., band]))) >= 40


def test_the_shared_geotiff_meets_its_error(shared):
    cells = tifffile.imread(path := shared / "inputs/archival/nodata.tif")
    error = (trip(path).asarray().astype(float) - cells)[cells != 65535]
    assert np.sqrt(np.mean(error**2)) < 25


@pytest.mark.slow
def test_a_stack_pays_once_for_what_its_pages_share(tmp_path):
    sizes = []
    for note in (b"", np.random.default_rng(0).bytes(500).hex()):
        tags = [(34737, "s", 0, f"A map{note}", False)]
        tifffile.imwrite(
            path := tmp_path / "a.tif", STACK, extratags=tags, metadata=None, photometric=1
        )
        sizes.append(len(quick(path, quality=60)))
    assert sizes[1] - sizes[0] < 700 and 34737 in trip(path).pages[5].tags


@pytest.mark.parametrize("per_centimetre", [1e8, 1e-3])
def test_a_pixel_size_that_a_png_cannot_hold_is_never_written_wrong(cli, per_centimetre):
    tifffile.imwrite("a.tif", photo(), resolution=(per_centimetre,) * 2, resolutionunit=3)
    assert (
        cli("compress", "a.tif", "--effort", "fast").status
        == cli("decompress", "a.bin").status
        == 0
    )
    assert tifffile.TiffFile("a.decoded.tif").pages[0].resolution == (per_centimetre,) * 2
    for name in ("b.png", "b.jpg"):
        assert "cannot hold" in cli("decompress", "a.bin", "-o", name).err
        assert "dpi" not in Image.open(name).info


@pytest.mark.parametrize("target", [{"max_error": 3}, {"quality": 50}], ids=str)
def test_gdals_no_data_colour_stays(tmp_path, target):
    pixels, item = (
        photo(),
        '<GDALMetadata><Item name="NODATA_VALUES">99 99 99</Item></GDALMetadata>',
    )
    pixels[5:15, 5:15] = 99
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, extratags=[(42112, "s", 0, item, False)])
    assert ((trip(path, **target).asarray() == 99).all(2) == (pixels == 99).all(2)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"description": "Aperio Image Library\n64x48 |AppMag = 20|MPP = 0.5", "metadata": None},
        {"extratags": [(34682, "s", 0, "[Scan]\nPixelWidth=5e-7\nPixelHeight=5e-7", False)]},
    ],
    ids=["Aperio", "FEI"],
)
def test_a_vendors_pixel_size_becomes_the_resolution(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", photo(), **options)
    assert (trip(path, effort="fast").asarray() == photo()).all()
    data = quick(path, quality=60, keep_metadata=True)
    half = tifffile.TiffFile(
        io.BytesIO(bayesinr.decompress_file(data, size=32, format="tif"))
    ).pages[0]
    assert half.resolution == pytest.approx((1e4, 1e4)) and "MPP" not in half.description


ITEMS = '<GDALMetadata><Item name="OWNER">SECRET</Item><Item name="TITLE">CAPTION</Item>'
NOTED = {
    "ImageJ": {
        "imagej": True,
        "metadata": {"Info": "SECRET", "Labels": ["CAPTION"], "Ranges": (1, 2.5)},
    },
    "OME": {"ome": True, "metadata": {"Description": "CAPTION", "CommentAnnotation": "SECRET"}},
    "GDAL": {"extratags": [(42112, "s", 0, ITEMS + "</GDALMetadata>", False)]},
    "tifffile": {"metadata": {"operator": "SECRET", "note": "CAPTION"}},
}


@pytest.mark.parametrize("kind", NOTED)
def test_the_notes_inside_calibration_are_metadata(cli, kind):
    tifffile.imwrite("a.tif", GREY, **NOTED[kind])
    cases = {
        "--keep-metadata": ({"SECRET", "CAPTION"}, "colour"),
        "--quiet": ({"CAPTION"}, "private"),
    }
    for option, (kept, allowed) in (cases | {"--strip-metadata": (set(), "metadata")}).items():
        assert (
            cli("compress", "a.tif", "--quality=60", "--effort=fast", "--force", option).status == 0
        )
        data = bayesinr.decompress_file(Path("a.bin").read_bytes(), format="tif")
        assert {x for x in ("SECRET", "CAPTION") if x.encode() in data.replace(b"\0", b"")} == kept
        assert (
            cli("verify", "a.bin", "--against", "a.tif", "--allow=lossy", "--allow", allowed).status
            == 0
        )
        assert cli("verify", "a.bin", "--against", "a.tif", "--allow=lossy").status == (
            len(kept) < 2
        )
        if kind == "ImageJ":
            assert tifffile.TiffFile(io.BytesIO(data)).imagej_metadata["Ranges"] == (1, 2.5)
