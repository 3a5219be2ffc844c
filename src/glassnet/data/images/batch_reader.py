"""Parallel reading of image files into one array."""

import math
import warnings
from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from glassnet.data.config import ResizeMode
from glassnet.data.dataset import Progress
from glassnet.data.disk_array import DiskArray
from glassnet.data.errors import DataError, validate_array_size
from glassnet.data.images.decoding import DecodedImage, decode_image, resize_to_array
from glassnet.data.intensity import IntensityRange, find_nominal_range, fit_intensity_ranges
from glassnet.utils.cores import count_usable_cores
from glassnet.utils.memory_limits import get_available_memory
from glassnet.utils.text import format_count, format_list

_CHUNK_SIZE, _MAX_PENDING_CHUNKS = 16, 64
_MAX_SMALL_ARRAY_BYTES = 2**28
_MAX_LISTED_ERRORS = 10
_SCALED_LIMITS = (-2, 3)
"""A model rejects pixels beyond these, so an image that exceeds them is clipped to 0–1."""
_MIN_RANGE_FRACTION = 0.01


def allocate_images(shape: tuple[int, ...], dtype: DTypeLike, resize: ResizeMode) -> NDArray[Any]:
    """Returns a `DiskArray` if the images, and the copies that their splits need, could exhaust the memory."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    # Cropped photos are for a backbone, which reads each of them once, so the disk costs them little time.
    if byte_count > _MAX_SMALL_ARRAY_BYTES and (resize == "crop" or byte_count > get_available_memory() / 3):
        validate_array_size("One image", shape[1:], np.dtype(dtype).itemsize * _CHUNK_SIZE)
        return cast(NDArray[Any], DiskArray(shape, dtype))
    return np.zeros(shape, dtype)


class _ImageResult(NamedTuple):
    pixels: NDArray[Any]
    sample_range: IntensityRange | None
    """Set if `pixels` still has to be scaled."""
    notices: list[str]


class ImageBatchReader:
    """Reads images with the `shape`, `intensity_ranges`, `digit_box_size` and `resize` of a `Preprocessing`.

    With `fit`, the images are training data, and `read_images` sets `intensity_ranges` from them.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        intensity_ranges: tuple[IntensityRange, ...] | None,
        digit_box_size: int | None = None,
        resize: ResizeMode = "stretch",
        *,
        fit: bool = False,
    ) -> None:
        self.shape = shape
        self.intensity_ranges = intensity_ranges
        self._digit_box_size = digit_box_size
        self.resize = resize
        self._fit = fit
        self._paths_by_notice: dict[str, list[Path]] = defaultdict(list)

    def read_images(self, paths: Sequence[Path], progress: Progress | None, notices: list[str]) -> NDArray[Any]:
        """Returns (len(paths), *shape): uint8 if every file has 8 bits, and otherwise float32 scaled to 0–1."""
        x = allocate_images((len(paths), *self.shape), np.uint8, self.resize)
        sample_ranges: dict[int, IntensityRange] = {}
        errors: list[str] = []
        with closing(self._read_in_parallel(paths, progress)) as results:
            for index, result in enumerate(results):
                if isinstance(result, str):
                    errors.append(result)
                    continue
                if result.pixels.dtype != np.uint8 and x.dtype == np.uint8:
                    previous_images, x = x[:index], allocate_images(x.shape, np.float32, self.resize)
                    for previous_index, pixels in enumerate(previous_images):
                        x[previous_index] = pixels / np.float32(255)
                x[index] = result.pixels if result.pixels.dtype == x.dtype else result.pixels / np.float32(255)
                if result.sample_range:
                    sample_ranges[index] = result.sample_range
                for notice in result.notices:
                    self._paths_by_notice[notice].append(paths[index])
        if (unlisted_count := len(errors) - _MAX_LISTED_ERRORS) > 0:
            errors[_MAX_LISTED_ERRORS:] = [f"{format_count(unlisted_count, 'more file')} cannot be read."]
        if errors:
            raise DataError("\n".join([*errors, "Replace or remove these files, and try again."]))
        if sample_ranges:
            self._scale_batch(x, sample_ranges, paths)
        notices += [
            f"{notice}: {format_list(notice_paths, 3)}." for notice, notice_paths in self._paths_by_notice.items()
        ]
        return x

    def _scale_batch(self, x: NDArray[Any], sample_ranges: dict[int, IntensityRange], paths: Sequence[Path]) -> None:
        """Scales `x[index]` in place for each index in `sample_ranges`."""
        stored_ranges = self.intensity_ranges or ()
        prefer_nominal = not self._fit or len(sample_ranges) < len(x)
        ranges = fit_intensity_ranges(list(sample_ranges.values()), stored_ranges, prefer_nominal=prefer_nominal)
        if self._fit:
            self.intensity_ranges = tuple(ranges.values())
        for index, sample_range in sample_ranges.items():
            intensity_range = ranges[sample_range.sample_type]
            pixels = intensity_range.scale_pixels(x[index])
            is_outlier = pixels.min() < _SCALED_LIMITS[0] or pixels.max() > _SCALED_LIMITS[1]
            x[index] = np.clip(pixels, 0, 1) if is_outlier else pixels

            description = f"{sample_range.sample_type} range {intensity_range.low:g} to {intensity_range.high:g}"
            if intensity_range not in stored_ranges:
                self._paths_by_notice[f"The {description} was scaled to 0–1"].append(paths[index])
            if is_outlier:
                self._paths_by_notice[f"Pixels far outside the {description} were clipped"].append(paths[index])
            elif 0 < sample_range.magnitude < _MIN_RANGE_FRACTION * intensity_range.magnitude:
                notice = f"These images use under {_MIN_RANGE_FRACTION:.0%} of the {description}; check their unit"
                self._paths_by_notice[notice].append(paths[index])

    def _read_in_parallel(self, paths: Sequence[Path], progress: Progress | None) -> Generator[_ImageResult | str]:
        """Yields the result or the error message for each path, in order."""
        chunks = [paths[start : start + _CHUNK_SIZE] for start in range(0, len(paths), _CHUNK_SIZE)]
        thread_count = count_usable_cores() if len(chunks) > 1 else 1
        # Pillow warns about large images and invalid metadata, neither of which affects the pixels.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(thread_count) as executor:
            try:
                # Few chunks are submitted ahead, or decoded images would accumulate while a slow disk is written.
                futures = (executor.submit(list, map(self._read_file, chunk)) for chunk in chunks)
                pending = deque(islice(futures, _MAX_PENDING_CHUNKS))
                for index, chunk in enumerate(chunks):
                    pending.extend(islice(futures, 1))
                    yield from pending.popleft().result()
                    if progress:
                        progress("Reading images", index * _CHUNK_SIZE + len(chunk), len(paths))
            finally:
                # Otherwise Ctrl-C would wait for every pending chunk.
                executor.shutdown(cancel_futures=True)

    def _read_file(self, path: Path) -> _ImageResult | str:
        try:
            return self._read_digit(path, self._digit_box_size) if self._digit_box_size else self._read_image(path)
        except DataError as error:
            return str(error)

    def _read_image(self, path: Path) -> _ImageResult:
        decoded = decode_image(path, max(self.shape[:2]) * (1 if self.resize == "crop" else 2))
        if self.intensity_ranges is None:
            return _ImageResult(resize_to_array(self._scale_image(decoded, path), self.shape), None, decoded.notices)
        pixels = resize_to_array(decoded.image, self.shape, self.resize)
        return _ImageResult(pixels, decoded.sample_range, decoded.notices)

    def _read_digit(self, path: Path, digit_box_size: int) -> _ImageResult:
        from glassnet.data.images.digit_normalization import MAX_INPUT_SIDE, normalize_digit

        decoded = decode_image(path, 2 * MAX_INPUT_SIDE)
        pixels, steps = normalize_digit(self._scale_image(decoded, path), self.shape[0], digit_box_size)
        notices = [f"To match the training digits, these images were {', '.join(steps)}"] if steps else []
        return _ImageResult(pixels, None, decoded.notices + notices)

    def _scale_image(self, decoded: DecodedImage, path: Path) -> Image.Image:
        """Scales one image regardless of the others: for version-1 models, and for digits, whose contrast is reset."""
        if (sample_range := decoded.sample_range) is None:
            return decoded.image
        intensity_range: IntensityRange | None
        if self.intensity_ranges is None:
            intensity_range = find_nominal_range(sample_range)
        else:
            ranges = fit_intensity_ranges([sample_range], self.intensity_ranges, prefer_nominal=True)
            intensity_range = ranges[sample_range.sample_type]
        if intensity_range is None:
            raise DataError(
                f"{path} has pixels from {sample_range.low:g} to {sample_range.high:g}, and the model has no stored "
                "intensity range. Save the image with pixels from 0 to 1, or train the model again."
            )
        return Image.fromarray(intensity_range.scale_pixels(np.asarray(decoded.image)))
