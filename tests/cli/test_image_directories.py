"""Training on images and using the model, through the command."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import glassnet as gn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("work_directory")]


def make_image(label, seed=0):
    """A cat is bright above, and a dog on the left."""
    pixels = np.random.default_rng(seed).integers(0, 60, (12, 16, 3), np.uint8)
    pixels[np.s_[:6] if label == "cat" else np.s_[:, :8]] += 180
    return Image.fromarray(pixels)


def write_dataset(directory):
    for label in ("cat", "dog"):
        (directory / label).mkdir(parents=True)
        for index in range(10):
            suffix = ("jpg", "png", "webp", "bmp", "tiff")[index % 5]
            make_image(label, index).save(directory / label / f"{index}.{suffix}")
    (directory / ".ipynb_checkpoints").mkdir()
    make_image("cat").save(directory / ".ipynb_checkpoints" / "0-checkpoint.png")
    (directory / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    return directory


@pytest.fixture(scope="module")
def trained_run(command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pets")
    return command.run_json(
        "train", write_dataset(directory / "photos"), "--hidden", 8, "--epochs", 30, "--out", directory / "run"
    )


def test_a_directory_for_each_class_trains_and_predicts(command, trained_run):
    assert trained_run["test_accuracy"] == 1
    make_image("dog", 99).resize((640, 480)).save("large.png")
    result = command.run_json("predict", trained_run["run"], "large.png", Path(trained_run["data"]) / "cat")
    assert result["classes"] == ["cat", "dog"]
    assert result["predictions"] == ["dog"] + ["cat"] * 10
    assert command.run_text("predict", trained_run["run"], "large.png").stdout.startswith("large.png  dog ")
    assert command.run_json("evaluate", trained_run["run"], write_dataset(Path("more")))["accuracy"] == 1


def test_a_rotated_jpeg_gives_the_upright_prediction(command, trained_run):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    make_image("cat").transpose(Image.Transpose.ROTATE_90).save("rotated.jpg", exif=exif)
    with Image.open("rotated.jpg") as rotated:
        ImageOps.exif_transpose(rotated).save("upright.png")
    result = command.run_json("predict", trained_run["run"], "rotated.jpg", "upright.png")
    assert result["predictions"] == ["cat", "cat"]
    assert result["probabilities"][0] == result["probabilities"][1]


def test_bit_depth_and_file_type_do_not_change_the_prediction(command, trained_run):
    gray = np.asarray(make_image("dog").convert("L"))
    Image.fromarray(gray).save("8.png")
    Image.fromarray(gray * np.uint16(257)).save("16.png")
    np.save("integers.npy", np.dstack([gray] * 3))
    np.save("floats.npy", np.dstack([gray] * 3) / 255)
    probabilities = [
        command.run_json("predict", trained_run["run"], name)["probabilities"]
        for name in ("8.png", "16.png", "integers.npy", "floats.npy")
    ]
    np.testing.assert_allclose(probabilities, [probabilities[0]] * 4, atol=1e-6)


def test_a_truncated_jpeg_is_named_before_training_starts(command, work_directory):
    truncated_path = write_dataset(Path("photos")) / "dog" / "5.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:-40])
    assert f"{truncated_path} cannot be read as an image" in command.run_error("train", "photos")
    assert not (work_directory / "runs").exists()


def test_mnist_as_a_csv_reads_a_drawn_digit_with_a_notice(command, shared_data):
    mnist = gn.load_data(shared_data / "mnist")
    header = ",".join(["label", *(f"pixel{index}" for index in range(784))])
    rows = np.column_stack([mnist.train.y[:1000], mnist.train.x[:1000].reshape(-1, 784)])
    np.savetxt("mnist.csv", rows, "%d", ",", header=header, comments="")
    result = command.run_json("train", "mnist.csv", "--hidden", 64, "--epochs", 8)
    assert result["test_accuracy"] > 0.8

    for index, digit in enumerate(mnist.test.x[:4, ..., 0]):
        page = Image.new("L", (400, 300))
        page.paste(Image.fromarray(digit).resize((150, 150)), (70 * index, 20))
        ImageOps.invert(page).save(f"{index}.png")
    drawn_result = command.run_json("predict", result["run"], *(f"{index}.png" for index in range(4)))
    assert drawn_result["predictions"] == [7, 2, 1, 0]
    assert "inverted, cropped" in drawn_result["notices"][0]


def test_the_intensity_scale_of_float_images_is_stored_in_the_model(command):
    for label, peak in (("dim", 200), ("bright", 300)):
        Path("scans", label).mkdir(parents=True)
        for index in range(10):
            Image.new("F", (4, 4), peak - index).save(f"scans/{label}/{index}.tiff")
    run = gn.recipes.open_run(command.run_json("train", "scans", "--hidden", 8, "--steps", 5)["run"], backend="array")
    assert 0.6 < run.data.train.x.min() < run.data.train.x.max() <= 1
    actual = command.run_json("predict", run.path, "scans/dim/0.tiff")["probabilities"]
    np.testing.assert_allclose(actual, run.model.predict_proba(np.full((1, 4, 4, 1), 200 / 300)), atol=1e-6)
