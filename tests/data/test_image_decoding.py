"""Each file gives its true pixels or is unreadable, and files of other kinds are explained."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import CLASSES, Logits, brightest_channel

import freqaudit
from freqaudit import InputError
from freqaudit.base import limits
from freqaudit.data import decode as decoding
from freqaudit.data.decode import Conversion, UnreadableImage, decode
from freqaudit.data.other_formats import explain_other_files

RANDOM = np.random.default_rng(0)
LEVELS = RANDOM.integers(0, 256, (8, 12, 3), np.uint8)
DEEP = RANDOM.integers(0, 65536, (8, 12, 4), np.uint16)


def decoded(content):
    return decode({"bytes": content, "path": None})


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png16(values):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def tiff16(values, order, *, deflated, orientation=1):
    height, width, channels = values.shape
    strip = values.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflated else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 256, 274: orientation}
    tags |= {277: channels, 278: height, 279: len(strip)}
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (header + entries).ljust(256, b"\0") + strip


def ppm16(values):
    return b"P6 %d %d 65535\n" % values.shape[1::-1] + values.astype(">u2").tobytes()


def test_all_16_bits_of_a_colour_png_are_read():
    np.testing.assert_array_equal(decoded(png16(DEEP[..., :3])).values, DEEP[..., :3])
    with_alpha = decoded(png16(DEEP))
    np.testing.assert_array_equal(with_alpha.values, DEEP[..., :3])
    np.testing.assert_array_equal(with_alpha.alpha, DEEP[..., 3] >> 8)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflated", [False, True])
def test_all_16_bits_of_a_colour_tiff_are_read(order, deflated):
    values = DEEP[..., :3]
    np.testing.assert_array_equal(decoded(tiff16(values, order, deflated=deflated)).values, values)
    upside_down = tiff16(values, order, deflated=deflated, orientation=3)
    np.testing.assert_array_equal(decoded(upside_down).values, values[::-1, ::-1])


@pytest.mark.parametrize("content", [png16(DEEP), png16(DEEP[..., :3]), png16(DEEP[..., :2]), ppm16(DEEP[..., :3])])
@pytest.mark.parametrize("background", [None, "white"])
def test_a_file_that_fills_16_bits_gives_the_pixels_that_pillow_gives(content, background):
    conversion = Conversion({"integer": (0, 65535)}, background)
    expected = conversion.apply(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(conversion.apply(decoded(content)), expected)


@pytest.mark.parametrize("content", [png16(DEEP[..., :2] >> 4), ppm16(DEEP[..., :3] >> 2)])
def test_fewer_bits_are_unreadable_where_pillow_cannot_give_the_low_ones(content):
    with pytest.raises(UnreadableImage, match="only the top 8"):
        decoded(content)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM", "JPEG2000"])
def test_8_bit_colour_is_left_alone(kind):
    np.testing.assert_array_equal(decoded(encoded(Image.fromarray(LEVELS // 8), kind)), LEVELS // 8)


def audit_files(folder, contents, **options):
    for index, content in enumerate(contents):
        (folder / CLASSES[index % 3]).mkdir(parents=True, exist_ok=True)
        (folder / CLASSES[index % 3] / f"{index}.png").write_bytes(content)
    options |= {"preprocessing": freqaudit.Preprocessing(16, (0,) * 3, (1,) * 3), "class_names": CLASSES}
    return freqaudit.audit(brightest_channel(), folder, probes=[Logits()], **options).results.dataset


@pytest.fixture
def photos():
    noise = np.random.default_rng(1).integers(0, 156, (24, 16, 16, 3))
    return (noise + 100 * np.eye(3)[np.arange(24) % 3, None, None]).astype(np.uint8)


@pytest.mark.parametrize("white", [4095, 16383])
def test_12_or_14_bits_of_colour_need_their_range_as_grey_ones_do(tmp_path, photos, white):
    plain = audit_files(tmp_path / "plain", [encoded(Image.fromarray(photo), "PNG") for photo in photos])
    deep = [png16(np.round(photo * (white / 255))) for photo in photos]
    with pytest.raises(InputError, match="--pixel-range LOW,HIGH"):
        audit_files(tmp_path / "deep", deep)
    assert audit_files(tmp_path / "deep", deep, pixel_range=(0, white)).content_hash == plain.content_hash


def test_one_dark_16_bit_photo_among_ordinary_ones_is_read(tmp_path, photos):
    files = [encoded(Image.fromarray(photo), "PNG") for photo in photos[:-1]]
    assert audit_files(tmp_path, [*files, png16(photos[-1] * 90.0)]).images == 24


def test_a_jpeg_with_an_odd_exif_tag_is_read_upright():
    orientation, resolution_as_text = struct.pack("<HHIHH", 274, 3, 1, 6, 0), struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    image = decoded(encoded(Image.fromarray(LEVELS), "JPEG", exif=exif))
    np.testing.assert_array_equal(image, np.rot90(decoded(encoded(Image.fromarray(LEVELS), "JPEG")), -1))
    assert 274 not in image.copy().getexif()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["GIF", "TIFF", "PNG", "WEBP", "JPEG", "BMP", "PPM", "JPEG2000"])
def test_a_cut_or_damaged_file_is_read_or_unreadable(kind, monkeypatch):
    monkeypatch.setattr(limits, "MOST_IMAGE_PIXELS", 10_000)
    frames = {"save_all": True, "append_images": [Image.fromarray(~LEVELS)]} if kind in ("GIF", "TIFF", "PNG") else {}
    whole = encoded(Image.fromarray(LEVELS), kind, **frames)
    outcomes = set()
    for at in range(0, len(whole), 3):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            try:
                outcomes.add(Conversion().apply(decoded(content)).mode)
            except UnreadableImage:
                outcomes.add("unreadable")
    assert outcomes == {"RGB", "unreadable"}


def test_a_file_past_the_limit_is_unreadable(monkeypatch):
    monkeypatch.setattr(limits, "MOST_IMAGE_BYTES", 100)
    with pytest.raises(UnreadableImage, match="over 100 bytes"):
        decoded(encoded(Image.fromarray(LEVELS), "PNG"))


def with_general_brand(content):
    return content[:8] + b"mif1" + content[12:]


def test_heic_under_the_general_brand_of_heif(monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(LEVELS)).save(file)
    np.testing.assert_array_equal(decoded(with_general_brand(file.getvalue())), decoded(file.getvalue()))
    monkeypatch.setattr(decoding, "_can_read_heic", lambda: False)
    with pytest.raises(UnreadableImage, match="pip install pillow-heif"):
        decoded(with_general_brand(file.getvalue()))


def test_avif_under_that_brand_needs_no_package(monkeypatch):
    monkeypatch.setattr(decoding, "_can_read_heic", lambda: False)
    assert decoded(with_general_brand(encoded(Image.fromarray(LEVELS), "AVIF"))).size == (12, 8)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a/secret.dcm", "a/2.DCM", "x.foo"], "2 .dcm files, and freqaudit does not read DICOM. Convert them to PNG"),
        (["secret.jxl", "1.foo", "2.foo"], "1 .jxl file, and freqaudit does not read JPEG XL. Convert them to PNG"),
        (["secret.nii.gz"], "1 .nii.gz file, and freqaudit does not read medical volumes"),
        (["a.b/secret", "IM2"], "2 files without a suffix, which Pillow can't open. Convert"),
    ],
)
def test_other_files_are_explained_without_their_names(files, expected):
    assert expected in explain_other_files(files)
    assert "secret" not in explain_other_files(files)


def test_no_files_need_no_explanation():
    assert explain_other_files([]) == ""
