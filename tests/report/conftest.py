from xml.etree import ElementTree

import numpy as np
import pytest

import glassnet as gn
from glassnet import nn, optim


@pytest.fixture(scope="session")
def extract_texts():
    """Returns the text elements of a chart's SVG."""

    def extract(chart):
        elements = ElementTree.fromstring(chart.to_svg()).iter()
        return [element.text for element in elements if element.tag.endswith(("}text", "}tspan")) and element.text]

    return extract


@pytest.fixture(scope="session")
def class_names():
    """Names that would be markup, code, mathematics or a property of every object, unless they are escaped."""
    return sorted(["<script>", "</script><img src=x>", "$x$", "猫", "a\"b'c\\", "{{7*7}}", "__proto__", "<!--&amp;"])


@pytest.fixture(scope="session")
def planar_data(class_names):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(240, 2)).astype(np.float32)
    angles = np.arctan2(x[:, 0], x[:, 1]) + rng.normal(size=240) * 0.3
    return x, np.array(class_names)[(angles % (2 * np.pi) / (2 * np.pi) * len(class_names)).astype(int)]


@pytest.fixture(scope="session")
def classifier(planar_data):
    network = nn.Sequential(nn.Dense(12, "relu", name="<b>猫</b>"), nn.Residual(nn.Dense(12, "tanh")), nn.Dense(8))
    model = gn.Model(network, optimizer=optim.Adam(0.03), seed=0, backend="array")
    model.fit(*planar_data, epochs=5, validation_split=0.2, record=10)
    return model
