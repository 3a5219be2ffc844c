"""The commands on photos, with a tiny backbone in place of the default one."""

import json
import shlex
import shutil

import numpy as np
import onnxruntime
import pytest
from backbone_cases import generate_photos, install_tiny_backbone, require_weights, write_photos
from click.testing import CliRunner
from PIL import Image
from sklearn.datasets import load_sample_images

import glassnet as gn
from glassnet import recipes
from glassnet.cli import app
from glassnet.nn.resize import Resize
from glassnet.training.feature_extraction import FeatureExtractor

FAST_OPTIONS = "--backend", "array", "--no-report"


@pytest.fixture
def weights_path(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("glassnet.networks.transfer._MIN_BACKBONE_SIDE", 48)
    write_photos(tmp_path / "photos", 75, (32, 40))
    return install_tiny_backbone(monkeypatch, tmp_path / "weights")


@pytest.fixture
def backbone_calls(monkeypatch):
    """The number of images in each call of the backbone."""
    calls, run_backbone = [], FeatureExtractor.run_backbone

    def record_call(extractor, images):
        calls.append(len(images))
        return run_backbone(extractor, images)

    monkeypatch.setattr(FeatureExtractor, "run_backbone", record_call)
    return calls


def run_json(*arguments, exit_code=0):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


@pytest.mark.slow
def test_default_is_a_backbone_and_its_model_needs_no_weights_file(weights_path, backbone_calls):
    result = run_json("train", "photos", "--epochs", 60, "--out", "run", *FAST_OPTIONS)
    assert result["settings"]["backbone"] == "efficientnet_b0"
    assert result["test_accuracy"] > 0.8
    assert sum(backbone_calls) == 75
    assert [evaluation.epoch for evaluation in recipes.open_run("run").history.evaluations] == list(range(5, 61, 5))

    weights_path.unlink()
    assert run_json("evaluate", "run", "--backend", "array")["loss"] == pytest.approx(result["test_loss"], rel=1e-4)
    run_json("export", "run")
    x = recipes.open_run("run").data.test.x
    assert x.shape[1:] == (32, 32, 3)
    (expected,) = onnxruntime.InferenceSession("run/model.onnx").run(["probabilities"], {"x": x[:1]})
    path = f"photos/{recipes.open_run('run').data.test.paths[0]}"
    np.testing.assert_allclose(run_json("predict", "run", path)["probabilities"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "backbone", "resize"),
    [
        ("--backbone none", None, "stretch"),
        ("--dropout 0.1", None, "stretch"),
        ("--hidden 4 --backbone EfficientNet-B0", "efficientnet_b0", "crop"),
        ("--resize stretch --backbone-directory weights", "efficientnet_b0", "stretch"),
    ],
)
@pytest.mark.slow
def test_options_select_the_network_and_the_command_reproduces_it(weights_path, options, backbone, resize):
    result = run_json("train", "photos", *options.split(), "--steps", 1, *FAST_OPTIONS)
    assert (result["settings"]["backbone"], recipes.open_run(result["run"]).data_config.resize) == (backbone, resize)
    repeated = run_json(*shlex.split(result["command"])[1:], "--no-report")
    assert (repeated["settings"], repeated["test_loss"]) == (result["settings"], result["test_loss"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photos --backbone vgg", "Choose from: efficientnet_b0"),
        ("photos --backbone resnet18 --model cnn", "omit recipe, model and stages"),
        ("photos --backbone none --fine-tune", "fine_tune needs a backbone"),
        ("table.csv --target y --backbone efficientnet_b0", "A backbone needs images"),
        ("table.csv --target y --resize crop", "not a directory of images"),
    ],
)
@pytest.mark.slow
def test_conflicting_options_are_rejected(weights_path, tmp_path, arguments, message):
    (tmp_path / "table.csv").write_text("x,y\n" + "1,a\n2,b\n" * 10)
    assert message in run_json("train", *arguments.split(), *FAST_OPTIONS, exit_code=1)["error"]
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_offline_error_offers_training_from_scratch(weights_path, tmp_path, monkeypatch):
    weights_path.unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    error = run_json("train", "photos", exit_code=1)["error"]
    assert str(weights_path) in error
    assert "--backbone none" in error
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("learning_rate", "is_kept"), [(0.01, True), (30, False)])
@pytest.mark.slow
def test_fine_tuning_is_kept_only_if_validation_improves(weights_path, learning_rate, is_kept):
    head = run_json("train", "photos", "--epochs", 20, "--set", "members=0", *FAST_OPTIONS)
    options = "--fine-tune", "--set", f"fine_tune_learning_rate={learning_rate}"
    result = run_json("train", "photos", "--epochs", 20, *options, *FAST_OPTIONS)
    outcome = result["fine_tuning"]
    assert outcome["kept"] == is_kept
    assert outcome["before"]["loss"] == pytest.approx(head["val_loss"], rel=1e-4)
    assert result["val_loss"] == pytest.approx(outcome["after" if is_kept else "before"]["loss"], rel=1e-4)
    kernels = [gn.load(run["run"]).weights["backbone_1/conv1.weight"] for run in (head, result)]
    assert np.array_equal(*kernels) != is_kept
    assert run_json("evaluate", result["run"], "--backend", "array")["loss"] == pytest.approx(result["test_loss"])


@pytest.mark.parametrize("is_head_stage", [True, False])
@pytest.mark.slow
def test_interrupted_fine_tuning_resumes_to_the_same_weights(weights_path, tmp_path, is_head_stage):
    def interrupt(run):
        if run.state.has_frozen_backbone == is_head_stage:
            raise KeyboardInterrupt

    data = gn.load_data("photos", resize="auto")
    recipe = recipes.choose(data, fine_tune=True, epochs=5, fine_tune_epochs=2, fine_tune_learning_rate=0.01)
    (expected := recipes.new_run(recipe, data, "expected", backend="array")).train()
    with pytest.raises(KeyboardInterrupt):
        recipes.new_run(recipe, data, "run", backend="array").train([interrupt])
    shutil.copytree("run", "replaced")
    assert run_json("train", "--resume", "run", "--no-report")["fine_tuning"]["kept"]
    np.testing.assert_equal(dict(gn.load("run").weights), dict(expected.model.weights))
    run_json("train", "photos", "--steps", 1, "--out", "replaced", "--overwrite", *FAST_OPTIONS)
    assert sorted(path.name for path in tmp_path.glob("r*/*.safetensors")) == ["model.safetensors"] * 2


@pytest.mark.slow
def test_fix_and_tune_compute_the_features_once(weights_path, backbone_calls):
    run_json("train", "photos", "--learning-rate", 1e-7, "--validation-fraction", 0.4, "--out", "run", *FAST_OPTIONS)
    backbone_calls.clear()
    result = run_json("diagnose", "run", "--fix", *FAST_OPTIONS)
    assert (result["fixed"], result["settings"]["backbone"]) == (True, "efficientnet_b0")
    assert sum(backbone_calls) == 75

    backbone_calls.clear()
    result = run_json("tune", "photos", "--trials", 2, "--epochs", 5, *FAST_OPTIONS)
    assert result["settings"]["backbone"] == "efficientnet_b0"
    assert sum(backbone_calls) == 75


@pytest.mark.slow
def test_estimator_trains_a_head_on_the_backbone(weights_path, backbone_calls):
    x, y = generate_photos(45)
    classifier = gn.CNNClassifier(backbone="efficientnet_b0", backend="array", random_state=0).fit(x, y)
    assert sum(backbone_calls) == len(x)
    assert classifier.score(x, y) > 0.8
    assert [kernel.shape for kernel in classifier.coefs_] == [(16, 3)]
    with pytest.raises(ValueError, match="filters and kernel_size do not apply"):
        classifier.set_params(filters=(8,)).fit(x, y)


def test_resize_layer_equals_pillow():
    image = np.random.default_rng(0).uniform(size=(5, 7, 3)).astype(np.float32)
    expected = [Image.fromarray(image[..., index]).resize((20, 12), Image.Resampling.BICUBIC) for index in range(3)]
    np.testing.assert_allclose(Resize(12, 20)(gn.constant(image[None])).eval()[0], np.dstack(expected), atol=1e-5)


@pytest.mark.slow
def test_real_backbone_tells_crops_of_two_photos_apart(tmp_path):
    require_weights("mobilenetv4_conv_small")
    for name, photo in zip(("temple", "flower"), load_sample_images().images, strict=True):
        (tmp_path / name).mkdir()
        for left in range(100, 260, 16):
            Image.fromarray(photo[60:360, left : left + 300]).save(tmp_path / name / f"{left}.jpg")
    options = (
        "--backbone",
        "mobilenetv4_conv_small",
        "--image-size",
        64,
        "--split",
        "random",
        "--out",
        tmp_path / ".run",
    )
    assert run_json("train", tmp_path, *options, *FAST_OPTIONS)["test_accuracy"] == 1
