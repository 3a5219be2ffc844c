import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from glassnet.data import DataError, load_data
from glassnet.data.images.formats import FORMAT_SUFFIXES

# Four uniform quadrants, which survive lossy compression and reveal any rotation or flip.
QUADRANTS = np.kron([[0, 85], [170, 255]], np.ones((16, 24))).astype(np.uint8)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *(("png", mode) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        *(("jpg", mode) for mode in ("L", "RGB", "CMYK")),
        *(("tiff", mode) for mode in ("L", "CMYK", "YCbCr", "I", "F")),
        *((suffix, "RGB") for suffix in ("webp", "bmp", "avif", "jp2", "tga", "pcx", "sgi", "qoi", "dds", "pnm")),
        *(("webp", "RGBA"), ("avif", "RGBA"), ("bmp", "P"), ("gif", "P"), ("pfm", "F")),
    ],
)
@pytest.mark.parametrize("channel_count", [1, 3])
def test_every_format_and_mode_gives_the_same_pixels(write_image, read_images, suffix, mode, channel_count):
    options = {"quality": 100} if suffix in ("jpg", "webp", "avif") else {}
    path = write_image(Image.fromarray(QUADRANTS).convert(mode), f"image.{suffix}", **options)
    (pixels,) = read_images(path, (32, 48, channel_count)).x
    pixels = pixels / 255 if pixels.dtype == np.uint8 else pixels
    np.testing.assert_allclose(pixels, np.broadcast_to(QUADRANTS[..., None] / 255, pixels.shape), atol=0.02)


def test_every_listed_format_has_a_pillow_decoder():
    Image.init()
    assert FORMAT_SUFFIXES.keys() <= Image.OPEN.keys()


def test_postscript_with_an_image_suffix_starts_no_program(write_image, read_images, monkeypatch):
    path = write_image(QUADRANTS, "image.png", format="EPS")
    monkeypatch.setattr(subprocess, "Popen", lambda *arguments, **options: pytest.fail("A program was started."))
    with pytest.raises(DataError, match="not in a supported format"):
        read_images(path, (8, 8, 1))


@pytest.mark.parametrize("suffix", ["tiff", "gif", "png", "webp", "avif"])
def test_a_multi_frame_file_gives_its_first_frame_and_a_notice(write_image, read_images, suffix):
    frames = [Image.new("RGB", (16, 16), color) for color in ("white", "black")]
    paths = [write_image(frames[0], f"stack.{suffix}", save_all=True, append_images=frames[1:])]
    paths.append(write_image(frames[0], f"single.{suffix}"))
    inputs = read_images(paths, (4, 4, 1))
    assert inputs.x.min() > 250
    (notice,) = inputs.notices
    assert "first of several pages or frames" in notice
    assert "stack." in notice
    assert "single." not in notice


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif"])
def test_exif_orientation_is_applied(tmp_path, write_image, suffix):
    for label in ("cat", "dog"):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        write_image(np.rot90(QUADRANTS), f"{label}/rotated.{suffix}", exif=exif)
    x = load_data(tmp_path).train.x
    assert x.shape[1:3] == QUADRANTS.shape
    assert np.abs(x[0, ..., 0].astype(int) - QUADRANTS).mean() < 2


@pytest.mark.parametrize(("foreground", "expected_background"), [(0, 255), (255, 0)])
def test_a_drawing_on_a_transparent_background_stays_visible(write_image, read_images, foreground, expected_background):
    path = write_image(np.array([[[foreground, 255], [foreground, 0]]], np.uint8), "drawing.png")
    assert read_images(path, (1, 2, 1)).x.ravel().tolist() == [foreground, expected_background]


@pytest.mark.parametrize("suffix", ["jpg", "avif", "jp2", "qoi"])
def test_a_truncated_file_is_named(tmp_path, write_image, suffix):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    paths = [write_image(pixels, f"{label}/{index}.{suffix}") for label in ("cat", "dog") for index in range(2)]
    paths[-1].write_bytes(paths[-1].read_bytes()[: paths[-1].stat().st_size // 2])
    with pytest.raises(DataError, match=rf"dog.1\.{suffix} (cannot be read as an image|is corrupt)"):
        load_data(tmp_path)


def test_a_decompression_bomb_is_rejected_from_its_header(write_image, read_images):
    path = write_image(QUADRANTS, "huge.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 40_000, 25_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(DataError, match=r"huge\.png has more pixels than the limit of 178 million"):
        read_images(path, (8, 8, 3))
