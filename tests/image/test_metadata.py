"""A lossy file keeps the EXIF, XMP, IPTC and text that it should, and no more."""

import io
import struct
import zlib
from pathlib import Path

import pytest
import tifffile
from helpers import FAST, photo, png, quick, save, with_segment
from PIL import Image, IptcImagePlugin, PngImagePlugin

import bayesinr

EXIF, GPS, NOTE = 0x8769, 0x8825, 37500
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" tiff:Orientation="6"
 xmlns:e="http://ns.adobe.com/exif/1.0/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/"
 xmlns:aux="http://ns.adobe.com/exif/1.0/aux/" xmlns:drone="http://example.com/drone/"
 e:GPSLatitude="SECRET1" drone:Lat="SECRET2">
<dc:title>A title</dc:title><aux:SerialNumber>SECRET3</aux:SerialNumber>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def tagged(name, pixels=None, **options):
    exif = Image.Exif()
    inner = {0x9003: "2001:02:03 04:05:06", 42032: "SECRET4", 42033: "SECRET5", NOTE: b"SECRET6 .."}
    exif.update({274: 6, 271: "Maker", 315: "An artist", EXIF: inner, GPS: {18: "SECRET7"}})
    text = PngImagePlugin.PngInfo()
    for key, value in (("Title", "été =1+1"), ("exif:GPSLatitude", "SECRET8")):
        text.add_text(key, value)
    text.add_itxt("XML:com.adobe.xmp", XMP.decode())
    return save(name, pixels, exif=exif, xmp=XMP, pnginfo=text, dpi=(300, 300), **options)


@pytest.mark.parametrize("keeps_all", [False, True])
@pytest.mark.parametrize("output", ["b.png", "b.jpg", "b.tif", "b.webp", "b.avif"])
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_metadata_is_kept_upright_and_private_only_if_asked(cli, name, output, keeps_all):
    said = cli("compress", tagged(name), *["--keep-metadata"] * keeps_all, *FAST).err
    assert not said if keeps_all else "maker notes, owner, place, serial numbers" in said
    ran, back = cli("decompress", "a.bin", "-o", output), Image.open(output)
    exif = back.getexif()
    assert back.size == (48, 64) and exif.get(274, 1) == 1
    assert (exif[271], exif[315]) == ("Maker", "An artist")
    assert exif.get_ifd(EXIF)[0x9003] == "2001:02:03 04:05:06"
    assert b'Orientation="1"' in back.info["xmp"] and b"A title" in back.info["xmp"]
    assert "resolution" in ran.err or back.info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert (name, output) != ("a.png", "b.png") or back.info["Title"] == "été =1+1"
    written = Path(output).read_bytes()
    assert (
        all(b"SECRET%d" % n in written for n in range(1, 8))
        if keeps_all
        else b"SECRET" not in written
    )


def test_verify_counts_what_was_left_out(cli):
    def status(*allowed):
        return cli(
            "verify",
            "a.bin",
            "--against",
            "a.jpg",
            "--allow=lossy",
            *(f"--allow={x}" for x in allowed),
        ).status

    exif = Image.Exif()
    exif.update({271: "Maker", GPS: {18: "WGS-84"}})
    command = "compress", save("a.jpg", exif=exif), "--force", *FAST
    assert cli(*command, "--keep-metadata").status == status() == 0
    assert cli(*command).status == status("private") == status("metadata") == 0 != status()
    assert cli(*command, "--strip-metadata").err == "" and status("private") == 1
    assert (
        status("metadata") == 0
        and "exif" not in bayesinr.decompress(Path("a.bin").read_bytes()).info
    )
    assert cli(*command, "--strip-metadata", "--keep-metadata").status == 2


def test_the_default_set_takes_under_a_tenth_of_a_budget(tmp_path):
    path = tagged(tmp_path / "a.jpg", photo(128, 128), quality=95)  # No lossless copy fits.
    cost = len(quick(path)) - len(quick(path, strip_metadata=True))
    for budget, is_kept in ((10 * cost + 50, True), (10 * cost - 50, False)):
        with pytest.warns(bayesinr.LossWarning) as said:
            data = quick(path, bytes=budget)
        assert len(data) <= budget and ("exif" in bayesinr.decompress(data).info) == is_kept
        assert any("EXIF" in str(x.message) for x in said) != is_kept


def test_a_batch_tells_of_it_once(cli):
    tagged("in/a.jpg"), tagged("in/b.png")
    ran = cli("compress", "in", "-o", "out", *FAST, "--json")
    assert ran.err.count("private metadata") == 1
    assert all("private" in row["loss_kinds"] for row in ran.rows)


def camera_exif(order):
    """Its maker note is a directory whose one value lies at an offset from the block's start."""

    def directory(*entries):
        return (
            struct.pack(f"{order}H", len(entries))
            + b"".join(struct.pack(f"{order}HHII", *x) for x in entries)
            + bytes(4)
        )

    header = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8)
    first = directory((274, 4, 1, 1), (EXIF, 4, 1, 138)).ljust(130, b"\0")
    return (
        header + first + directory((NOTE, 7, 28, 156)) + directory((6, 2, 10, 174)) + b"The lens.\0"
    )


def lens_in(data):
    """As a maker's own reader finds it."""
    block = data[min(n for x in (b"II*\0", b"MM\0*") if (n := data.find(x)) >= 0) :]
    order = "<" if block[:1] == b"I" else ">"
    note = block.index(struct.pack(f"{order}HHHI", 1, 6, 2, 10))
    (start,) = struct.unpack_from(f"{order}I", block, note + 10)
    return block[start : start + 9]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "webp", "avif"])
def test_a_maker_note_keeps_its_offsets_there_and_back(cli, suffix, order):
    Path("0.jpg").write_bytes(
        with_segment(save("0.jpg").read_bytes(), 0xE1, b"Exif\0\0" + camera_exif(order))
    )
    for source, output in (("0.jpg", f"1.{suffix}"), (f"1.{suffix}", "2.jpg")):
        assert (
            cli("compress", source, "-o", "a.bin", "--keep-metadata", "--force", *FAST).status == 0
        )
        assert cli("decompress", "a.bin", "-o", output).status == 0
        assert lens_in(Path(output).read_bytes()) == b"The lens."


def _clear_gps(image):
    del image.getexif()[GPS]
    image.info.pop("xmp"), image.info.pop("XML:com.adobe.xmp", 0)


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize(
    "remove",
    [
        lambda image: image.info.clear(),
        lambda image: image.info.pop("exif"),
        lambda image: (image.getexif(), image.info.pop("exif")),
        lambda image: image.getexif().clear(),
        lambda image: image.getexif().get_ifd(GPS).clear(),
        _clear_gps,
    ],
)
def test_what_a_caller_removed_stays_removed(tmp_path, name, remove, is_loaded):
    def written(image):
        return bayesinr.decompress_file(quick(image, keep_metadata=True))

    image = Image.open(path := tagged(tmp_path / name))
    if is_loaded:
        image.load()
    remove(image)
    assert b"SECRET7" not in written(image) and b"SECRET7" in written(Image.open(path))
    assert (b"SECRET1" in written(image)) == ("xmp" in image.info)


def test_what_a_caller_removed_from_a_tiff_stays_removed(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", photo(), description="SECRET", metadata=None)
    for tags in (lambda image: image.tag_v2, lambda image: image.getexif()):
        del tags(image := Image.open(path))[270]
        assert b"SECRET" not in bayesinr.decompress_file(quick(image, keep_metadata=True))
    assert b"SECRET" in bayesinr.decompress_file(quick(Image.open(path)))


def test_the_embedded_thumbnail_is_dropped():
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, x) for tag, x in ((0x201, 44), (0x202, 9)))
    exif = b"II*\0" + struct.pack("<IHIH", 8, 0, 14, 2) + entries + bytes(4) + b"thumbnail"
    Image.fromarray(photo()).save(file := io.BytesIO(), "JPEG", exif=b"Exif\0\0" + exif)
    kept = bayesinr.decompress(quick(Image.open(file), keep_metadata=True)).info["exif"]
    assert b"thumbnail" not in kept and kept[16:20] == bytes(4)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_iptc_fields_stay_iptc_or_become_text(cli, name):
    fields = [(1, 90, b"\x1b%G"), (2, 0, b"\0\4"), (2, 120, "Café".encode()), (2, 90, b"Oslo")]
    iptc = b"".join(bytes([0x1C, a, b, 0, len(x)]) + x for a, b, x in fields)
    if name == "a.tif":
        tifffile.imwrite(name, photo(), extratags=[(33723, "B", len(iptc), iptc, False)])
    else:
        block = b"Photoshop 3.0\08BIM\4\4\0\0" + len(iptc).to_bytes(4) + iptc
        Path(name).write_bytes(with_segment(save(name).read_bytes(), 0xED, block))
    assert "place" in cli("compress", name, *FAST).err
    assert cli("decompress", "a.bin", "-o", f"b{name}").status == 0
    back = IptcImagePlugin.getiptcinfo(Image.open(f"b{name}"))
    assert back[2, 120] == "Café".encode() and (2, 90) not in back
    assert cli("compress", name, *FAST, "--keep-metadata", "--force").status == 0
    assert cli("decompress", "a.bin").status == 0
    assert Image.open("a.decoded.png").text == {"Description": "Café", "IPTC 2:90": "Oslo"}


def test_unread_tags_are_carried_when_all_is_kept(cli):
    Path("a.png").write_bytes(png(64, 48, 8, 2, [x.tobytes() for x in photo()], prVt=b"VENDOR"))
    tifffile.imwrite("b.tif", photo(), extratags=[(65000, "s", 0, "VENDOR", False)])
    for path in map(Path, ("a.png", "b.tif")):
        assert cli("compress", path, "--json", *FAST).rows[0]["loss_kinds"] == ["metadata"]
        data = quick(path, keep_metadata=True)
        assert b"VENDOR" in bayesinr.decompress_file(data, format=path.suffix)


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_an_orientation_in_xmp_is_not_applied(tmp_path, name, is_loaded):
    path = save(tmp_path / name, xmp=XMP)
    (image := Image.open(path)).getexif()
    assert bayesinr.decompress(quick(image.copy() if is_loaded else path)).size == (64, 48)
    assert bayesinr.decompress(quick(image)).size == (64, 48)


def test_xml_that_defines_entities_is_not_parsed(tmp_path):
    bomb = b'<!DOCTYPE x [<!ENTITY a "aaaa">]>' + XMP.replace(b"A title", b"&a;")
    chunk = b"XML:com.adobe.xmp\0\0" + zlib.compress(bomb)
    (path := tmp_path / "a.png").write_bytes(png(1, 1, 8, 0, [b"a"], zTXt=chunk))
    with pytest.warns(bayesinr.LossWarning, match="XMP"):
        assert "xmp" not in bayesinr.decompress(quick(path)).info


def test_languages_comments_and_a_pngs_iptc_are_kept(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("Title", "été", "fr", "Titre")
    text.add_text("Raw profile type iptc", "\nIPTC profile\n 8\n" + b"\x1c\2\x78\0\3Cat".hex())
    data = quick(save(tmp_path / "a.png", pnginfo=text))
    back = Image.open(io.BytesIO(bayesinr.decompress_file(data))).text
    assert (back["Title"].lang, back["Title"].tkey, back["Description"]) == ("fr", "Titre", "Cat")
    data = quick(save(tmp_path / "a.jp2", comment="A caption"))
    assert bayesinr.decompress(data).info["text"] == [("Comment", "A caption")]
