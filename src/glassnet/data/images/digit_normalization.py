"""Conversion of a photo or drawing of a digit to MNIST's format."""

from functools import partial
from typing import Any

import numpy as np
import scipy  # it imports ndimage on first use, which an image in MNIST's format never reaches
from numpy.typing import NDArray
from PIL import Image

from glassnet.data.images.decoding import resize_to_array
from glassnet.data.images.mnist_format import is_normalized_digit

MAX_INPUT_SIDE = 400
_MIN_CONTRAST = 0.06
_LINE_SLOPES = np.linspace(-0.2, 0.2, 81)
_STROKE_WIDTH_RATIO = 0.11
"""The width of a typical MNIST stroke, as a fraction of the bounding box."""


def normalize_digit(image: Image.Image, side: int, digit_box_size: int) -> tuple[NDArray[Any], list[str]]:
    """Returns the pixels (side, side, 1), and a description of each step that was applied."""
    if image.size == (side, side):
        pixels = resize_to_array(image, (side, side, 1))
        if is_normalized_digit(pixels[None, :, :, 0], digit_box_size)[0]:
            return pixels, []
    scale = min(1, MAX_INPUT_SIDE / max(image.size))
    height, width = (max(1, round(length * scale)) for length in image.size[::-1])
    gray = resize_to_array(image, (height, width, 1))[..., 0] / (1 if image.mode == "F" else 255)

    # A drawing has a uniform background, which is visible in its corners however tightly it is cropped.
    background = np.median(gray[[0, 0, -1, -1], [0, -1, 0, -1]])
    is_drawing = bool(np.mean(np.abs(gray - background) < 0.002) > 0.2)
    is_dark_on_light = bool(background > gray.mean()) if is_drawing else _is_dark_on_light(gray)
    smoothed = scipy.ndimage.gaussian_filter(1 - gray if is_dark_on_light else gray, max(gray.shape) / MAX_INPUT_SIDE)
    foreground = _segment_foreground(smoothed if is_drawing else _subtract_background(smoothed))
    if not foreground.any():
        return np.zeros((side, side, 1), np.uint8), ["found to be blank, so their predictions are meaningless"]
    steps = ["inverted", "cropped"] if is_dark_on_light else ["cropped"]

    foreground = _crop_to_foreground(foreground)
    radius = int((_STROKE_WIDTH_RATIO * max(foreground.shape) - _estimate_stroke_width(foreground)) / 2)
    if radius >= 1:
        foreground = (
            scipy.ndimage.distance_transform_edt(np.pad(foreground <= 0.5, radius, constant_values=True)) <= radius
        )
        steps.append("thickened")
    steps.append(f"scaled to {digit_box_size} pixels and centered")
    return _resize_and_center(foreground, side, digit_box_size), steps


def _is_dark_on_light(gray: NDArray[Any]) -> bool:
    """The foreground has the highest local contrast; shadows and gradients have little."""
    thumbnail = resize_to_array(Image.fromarray(gray.astype(np.float32)), (48, 48, 1))[..., 0]
    median_filter = partial(scipy.ndimage.median_filter, mode="nearest")
    square_residual = thumbnail - median_filter(thumbnail, 25)
    # A separable median preserves the paper's corners, which the square one rounds.
    separable_residual = thumbnail - median_filter(median_filter(thumbnail, (1, 25)), (25, 1))
    contrast = np.where(np.abs(square_residual) < np.abs(separable_residual), square_residual, separable_residual)
    window = np.hanning(len(thumbnail))
    return bool((np.outer(window, window) * contrast**3).sum() < 0)


def _subtract_background(gray: NDArray[Any]) -> NDArray[Any]:
    """A top-hat transform: the opening removes structures narrower than its window, and keeps shadows."""
    window_size = max(gray.shape) // 4 | 1
    margin = window_size // 2
    background = scipy.ndimage.grey_opening(np.pad(gray, margin, mode="edge"), window_size)
    return np.asarray(gray - background[margin : margin + len(gray), margin : margin + gray.shape[1]])


def _segment_foreground(gray: NDArray[Any]) -> NDArray[Any]:
    """Maps light strokes on a uniform background to a mask from 0 to 1, without ruled lines or small components."""
    contrast = _remove_horizontal_lines(gray - np.quantile(gray, 0.2))
    contrast = _remove_horizontal_lines(contrast.T).T
    contrast = _remove_border_components(contrast)
    if contrast.max() < _MIN_CONTRAST:
        return np.zeros_like(gray)
    peak = np.quantile(contrast[contrast > contrast.max() / 2], 0.5)
    foreground = np.clip((contrast / peak - 0.25) / 0.6, 0, 1)

    components, _ = scipy.ndimage.label(foreground > 0, np.ones((3, 3)))
    masses = np.bincount(components.ravel(), foreground.ravel())
    return np.asarray(foreground * (masses >= 0.1 * masses.max())[components])


def _remove_horizontal_lines(contrast: NDArray[Any]) -> NDArray[Any]:
    """Removes the lines of ruled paper: four or more thin, nearly horizontal lines that span the image."""
    height, width = contrast.shape
    rows, columns = np.meshgrid(np.arange(height), np.arange(width), indexing="ij")
    is_visible = contrast > _MIN_CONTRAST / 2
    visible_points = rows[is_visible], columns[is_visible]

    def shear_rows(slope: float, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.intp]:
        return np.asarray(rows + width + np.rint(slope * columns).astype(int))

    slope = max(_LINE_SLOPES, key=lambda slope: (np.bincount(shear_rows(slope, *visible_points)) ** 2).sum())
    sheared_rows = shear_rows(slope, rows, columns)
    deskewed = np.full((sheared_rows.max() + 1, width), np.inf)
    deskewed[sheared_rows, columns] = scipy.ndimage.maximum_filter1d(contrast, 3, axis=0)
    # Quantiles are taken over the part of each row that lies inside the image.
    lengths = np.isfinite(deskewed).sum(axis=1)
    sorted_values, row_indices = np.sort(deskewed, axis=1), np.arange(len(deskewed))
    is_line = (sorted_values[row_indices, lengths // 8] > _MIN_CONTRAST / 2) & (lengths > 0)
    _, line_count = scipy.ndimage.label(is_line & (lengths > width / 2))
    if line_count < 4 or is_line.sum() > 0.6 * height:
        return contrast

    # A vertical opening erases the lines. Strokes that cross a line, or have more contrast than it, are preserved.
    thickness = int(np.median(np.bincount(scipy.ndimage.label(is_line)[0])[1:])) + 2
    crossing_strokes = scipy.ndimage.grey_opening(contrast, (thickness, 1))
    line_contrast = np.where(is_line, sorted_values[row_indices, lengths // 2], 0)
    high_contrast_strokes = (contrast - line_contrast[sheared_rows]) * is_line[sheared_rows]
    is_near_line = scipy.ndimage.binary_dilation(is_line)[sheared_rows]
    return np.where(is_near_line, np.maximum(crossing_strokes, high_contrast_strokes), contrast)


def _remove_border_components(contrast: NDArray[Any]) -> NDArray[Any]:
    """Removes off-center components that touch the border, such as the desk beside the paper."""
    components, _ = scipy.ndimage.label(contrast > _MIN_CONTRAST)
    height, width = components.shape
    border_counts = np.bincount(np.concatenate([components[0], components[-1], components[:, 0], components[:, -1]]))
    central_region = components[height // 4 : -height // 4, width // 4 : -width // 4]
    filtered = contrast.copy()
    for component in np.flatnonzero(border_counts[1:] > 0.1 * min(height, width)) + 1:
        # A tightly cropped digit also touches the border, but it crosses or surrounds the center.
        offset = np.abs(np.divide(scipy.ndimage.center_of_mass(components == component), components.shape) - 0.5).max()
        if offset > 0.15 and component not in central_region:
            filtered[components == component] = 0
    return filtered if (filtered > 2 * _MIN_CONTRAST).mean() > 0.0005 else contrast


def _crop_to_foreground(foreground: NDArray[Any]) -> NDArray[Any]:
    rows, columns = np.nonzero(foreground > 0.1)
    return foreground[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def _estimate_stroke_width(foreground: NDArray[Any]) -> float:
    """Returns twice the area divided by the perimeter, in pixels."""
    mask = np.pad(foreground > 0.5, 1)
    perimeter = np.hypot(*np.gradient(mask.astype(float))).sum()
    return float(2 * mask.sum() / perimeter)


def _resize_and_center(foreground: NDArray[Any], side: int, digit_box_size: int) -> NDArray[np.uint8]:
    height, width = (max(1, round(length * digit_box_size / max(foreground.shape))) for length in foreground.shape)
    image = Image.fromarray(foreground.astype(np.float32))
    digit = np.asarray(image.resize((width, height), Image.Resampling.LANCZOS))
    digit = np.clip(digit / min(1, digit.max()), 0, 1)
    # MNIST has the center of mass on pixel 14 of 0–27; a format with no margin has it at the geometric center.
    target_center = side / 2 if digit_box_size < side else (side - 1) / 2
    top, left = (
        min(max(0, round(target_center - center)), side - length)
        for center, length in zip(scipy.ndimage.center_of_mass(digit), digit.shape, strict=True)
    )
    pixels = np.zeros((side, side, 1), np.uint8)
    pixels[top : top + height, left : left + width, 0] = np.rint(255 * digit)
    return pixels
