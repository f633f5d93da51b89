import io
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.sample_files import photo, write_photo
from tests.systems import needs
from tidl import TidlError, TidlWarning
from tidl.vision.extras import optional_imports
from tidl.vision.images import find_files, read_image, read_photo

BGR = photo()
GREY = np.repeat(BGR[..., :1], 3, axis=2)
ORIENTATION_TAG = 274


@pytest.mark.parametrize(
    ("name", "stored", "expected"),
    [
        ("clean.png", BGR, BGR),
        ("été à Zürich (1).PNG", BGR, BGR),
        ("clean.bmp", BGR, BGR),
        ("grey.png", BGR[..., 0], GREY),
        ("deep.png", BGR.astype(np.uint16) * 257, BGR),
        ("deep.tif", BGR.astype(np.uint16) * 257, BGR),
        ("deep grey.png", BGR[..., 0].astype(np.uint16) * 257, GREY),
        ("float.tif", BGR / np.float32(255), BGR),
        ("alpha.png", np.dstack([BGR, BGR[..., 1]]), BGR),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_photo_gives_8_bit_bgr(tmp_path, name, stored, expected):
    path = write_photo(tmp_path / name, stored)
    for given in (path, path.read_bytes()):
        np.testing.assert_array_equal(read_photo(given), expected, strict=True)


@pytest.mark.parametrize("white", [15, 255, 1023, 4095, 65535])
@pytest.mark.parametrize("kind", [2, 5, 6])
def test_a_pnm_header_says_what_white_is(kind, white):
    values = np.repeat([0, white // 3, white], 3 if kind == 6 else 1)
    binary = values.astype(">u2" if white > 255 else "u1").tobytes()
    pixels = " ".join(map(str, values)).encode() + b"\n" if kind == 2 else binary
    image = read_photo(b"P%d\n# 7 7\n3 1\n%d\n" % (kind, white) + pixels)
    assert image.tolist() == [[[0] * 3, [85] * 3, [255] * 3]]


def test_deep_pixels_of_an_unstated_range_are_not_misread_in_silence(tmp_path):
    with pytest.warns(TidlWarning, match="a.png is nearly black.*1023"):
        read_image(write_photo(tmp_path / "a.png", np.full((4, 4), 1023, np.uint16)))
    with pytest.raises(TidlError, match=r"a\.tif.*span 200 to 200"):
        read_image(write_photo(tmp_path / "a.tif", np.full((4, 4, 3), 200, np.float32)))


def test_pillows_images_and_rgb_arrays():
    rgb, deep = BGR[..., ::-1], BGR[..., 0].astype(np.uint16) * 257
    np.testing.assert_array_equal(read_photo(rgb, "rgb"), BGR)
    np.testing.assert_array_equal(read_photo(Image.fromarray(rgb).convert("RGBA")), BGR)
    np.testing.assert_array_equal(read_photo(Image.fromarray(deep)), GREY)
    with pytest.raises(TidlError, match="order is 'YUV'"):
        read_photo(rgb, "YUV")
    with pytest.raises(TypeError, match="not list"):
        read_photo([1])


@pytest.mark.parametrize(
    "kind",
    [
        "GIF",
        pytest.param("AVIF", marks=needs("AVIF in OpenCV's wheel")),
        "JPEG2000",
        "WEBP",
        "TIFF",
    ],
)
def test_other_formats_match_pillow(kind):
    Image.fromarray(BGR).save(file := io.BytesIO(), kind)
    with Image.open(file) as stored:
        expected = np.asarray(stored.convert("RGB"))[..., ::-1]
    assert np.abs(read_photo(file.getvalue()) - expected.astype(int)).mean() < 2


@pytest.mark.parametrize("mode", ["P", "LA", "1", "CMYK"])
def test_palettes_and_other_modes_match_pillow(tmp_path, mode):
    path = tmp_path / ("a.jpg" if mode == "CMYK" else "a.png")
    Image.fromarray(BGR).convert(mode).save(path)
    with Image.open(path) as stored:
        np.testing.assert_allclose(read_image(path)[..., ::-1], stored.convert("RGB"), atol=2)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_the_photo_upright_as_pillow_does(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a{suffix}"
    exif[ORIENTATION_TAG] = orientation
    Image.fromarray(BGR).save(path, exif=exif)
    with Image.open(path) as stored:
        upright = np.asarray(ImageOps.exif_transpose(stored))
        np.testing.assert_array_equal(read_photo(stored)[..., ::-1], upright)
    assert upright.shape[:2] == ((64, 48) if orientation > 4 else (48, 64))
    np.testing.assert_allclose(read_image(path)[..., ::-1], upright, atol=2)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("kept", [0, 0.05, 0.7])
def test_a_cut_file_is_refused(tmp_path, suffix, kept):
    path = write_photo(tmp_path / f"cut{suffix}", photo(width=200, height=200))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(TidlError, match=f"cut{suffix}: it is damaged"):
        read_image(path)


def test_folders_are_searched_in_order_without_hidden_files(tmp_path):
    root = tmp_path / ".cache [1]"
    wanted = [root / name for name in ("B.JPEG", "a.png", "sub.png/c.Jpg")]
    for path in [*wanted, root / "._a.png", root / ".thumbnails/a.png", root / "notes.txt"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert find_files(root) == wanted
    with pytest.raises(TidlError, match="absent is not a folder"):
        find_files(root / "absent")


def test_photos_that_are_left_out_are_named(tmp_path):
    content = write_photo(tmp_path / "a.png", BGR).read_bytes()
    for name in ("b.jfif", "c.HEIC", "d.CR2", "download"):
        (tmp_path / name).write_bytes(content)
    (tmp_path / "LICENSE").write_text("No photo")
    with pytest.warns(TidlWarning, match=r"c\.HEIC and 2 more \(\.cr2 \.heic no suffix\)"):
        assert [path.name for path in find_files(tmp_path)] == ["a.png", "b.jfif"]


def test_a_missing_extra_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(TidlError, match=r"pip install 'tidl\[vision\]'"):
        read_image(tmp_path / "a.png")
    with pytest.raises(ModuleNotFoundError), optional_imports():
        __import__("no_extra_of_tidl")
