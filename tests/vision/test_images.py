import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.sample_files import photo, write_photo
from tidl import TidlError
from tidl.vision.extras import optional_imports
from tidl.vision.images import find_files, read_image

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
        ("alpha.png", np.dstack([BGR, BGR[..., 1]]), BGR),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_photo_gives_8_bit_bgr(tmp_path, name, stored, expected):
    image = read_image(write_photo(tmp_path / name, stored))
    np.testing.assert_array_equal(image, expected, strict=True)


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


def test_a_missing_extra_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(TidlError, match=r"pip install 'tidl\[vision\]'"):
        read_image(tmp_path / "a.png")
    with pytest.raises(ModuleNotFoundError), optional_imports():
        __import__("no_extra_of_tidl")
