"""A few extreme targets do not ruin a default regression, and legitimate extremes are kept."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

import glassnet as gn
from glassnet.networks.target_outliers import clip_target_outliers


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 4))
    return x, 50 + 3 * x[:, 0] + rng.normal(size=600) * 0.5


@pytest.mark.parametrize("outliers", [[1e6], [200, 250], [-9999, 9999], [150, 1e3, 1e9]])
def test_isolated_targets_are_clipped_to_range_of_others(samples, outliers):
    x, y = samples
    count = len(outliers)
    y[:count] = outliers
    original = y.copy()
    expected = y.clip(y[count:].min(), y[count:].max())
    np.testing.assert_array_equal(clip_target_outliers(x, y), expected)
    np.testing.assert_array_equal(clip_target_outliers(x, np.c_[x[:, 0], y]), np.c_[x[:, 0], expected])
    np.testing.assert_array_equal(y, original)


@pytest.mark.parametrize("case", ["long tail", "mostly zeros", "extreme feature", "rare category"])
def test_legitimate_extremes_are_kept(samples, case):
    x, y = samples
    if case == "long tail":
        y = np.exp(1.5 * x[:, 0])
    elif case == "mostly zeros":
        y = np.r_[5, 9000, np.zeros(598)]
    elif case == "extreme feature":
        x[0, 0], y[0] = 100, 350
    else:
        x[:, 1], y[:4] = np.arange(600) < 10, 1000
    np.testing.assert_array_equal(clip_target_outliers(x, y), y)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [gn.TabularRegressor(members=2), gn.MLPRegressor(random_state=0)], ids=repr)
def test_two_extreme_targets_do_not_ruin_default_regression(samples, estimator):
    x, y = samples
    y[:2] = 999_999, 5_000
    with pytest.warns(UserWarning, match="2 outliers"):
        estimator.set_params(backend="array").fit(x[:400], y[:400])
    assert r2_score(y[400:], estimator.predict(x[400:])) > 0.9
    if hasattr(estimator, "predict_interval"):
        lower, upper = estimator.predict_interval(x[400:])
        assert np.mean(upper - lower) < 4  # the noise alone needs 1.6


@pytest.mark.slow
def test_clipping_can_be_disabled(samples):
    x, y = samples
    y[:2] = 999_999
    regressor = gn.TabularRegressor(members=2, max_iter=2, backend="array", clip_targets=False).fit(x, y)
    assert regressor.model_.objective.targets[0].scaler.scale > 1000
