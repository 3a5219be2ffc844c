"""The manual's examples run and print the documented output, its links resolve, and it covers every public option."""

import doctest
import importlib
import re
import shlex
from pathlib import Path
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from PIL import Image

import glassnet as gn
from glassnet import graph, nn
from glassnet.cli import app, import_command
from glassnet.diagnosis.finding import KINDS
from glassnet.nn import activations
from glassnet.nn.activations import ACTIVATIONS
from glassnet.optim import optimizers
from glassnet.optim.registry import OPTIMIZERS

ROOT = Path(__file__).resolve().parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
}
MANUAL_PAGES = [page for page in sorted(PAGES) if "lessons" not in page]  # tests/examples runs the lessons
COMMANDS = {name: import_command(name) for name in app.commands}
# Commands with these arguments are slow, never end, or need a GPU or a cluster. They are only parsed here.
PARSE_ONLY_ARGUMENTS = {"--device", "animate", "playground", "tune"}
DOCTEST_PATHS = sorted(path for path in ROOT.glob("src/glassnet/**/*.py") if ">>> " in path.read_text("utf-8"))
NUMBER_PATTERN = r"\d+(?:[.,]\d+)*(?:e[+-]\d+)?"
# In percentage points. Rounding differs between processors, and this allows 2 of the digits' 144 validation samples,
# or 5 of their 359 test samples, to be classified differently.
PERCENTAGE_TOLERANCE = 1.5
# Each predicate takes the global variables that the page's Python examples define.
POSTCONDITIONS = {
    "README.md": lambda namespace: are_present("report.html") and gn.load("digits.safetensors").step > 0,
    "docs/data.md": lambda namespace: re.search(r"\n1,False,.*\n2,True,", Path("predictions.csv").read_text()),
    "docs/estimators.md": lambda namespace: eval("classifier.score(X_test, y_test)", namespace) > 0.9,
    "docs/report.md": lambda namespace: are_present("report.html", "graph.png", "comparison.html"),
    "docs/tuning.md": lambda namespace: are_present("runs/digits-1/report.html", "runs/digits-2"),
}


def are_present(*paths):
    return all(Path(path).exists() for path in paths)


def find_code_blocks(page, language_pattern):
    return re.findall(rf"```(?:{language_pattern})\n(.*?)```", PAGES[page], re.DOTALL)


def find_commands(page):
    lines = re.findall(r"(?:^|\$ |/)glassnet (.*)", "".join(find_code_blocks(page, "sh|console")), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def find_result_lines(page):
    """Returns the page's lines of command output that start with a label, such as `Test:`."""
    output_blocks = "".join(find_code_blocks(page, "text|console"))
    return re.findall(r"^[A-Z]\w+: .*", output_blocks, re.MULTILINE)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_relative_links(page):
    """Returns (absolute path, anchor) pairs. The anchor is empty if the link has none."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page])
    directory = (ROOT / page).parent
    return [((directory / path).resolve() if path else ROOT / page, anchor) for path, anchor in links]


def parse_percentages(text):
    return [float(percentage) for percentage in re.findall(r"([\d.]+)%", text)]


def assert_output_contains(actual_output, expected_text):
    """Whitespace is ignored, percentages must be within `PERCENTAGE_TOLERANCE`, and other numbers may differ."""
    actual_output, expected_text = (" ".join(text.split()) for text in (actual_output, expected_text))
    pattern = NUMBER_PATTERN.join(map(re.escape, re.split(NUMBER_PATTERN, expected_text)))
    match = re.search(pattern, actual_output)
    assert match, f"Expected {expected_text!r} in the output {actual_output!r}."
    assert parse_percentages(match[0]) == pytest.approx(parse_percentages(expected_text), abs=PERCENTAGE_TOLERANCE)


def shorten_command(command):
    """Replaces MNIST with the digits, removes `--watch`, and limits training to one step."""
    arguments = ["digits" if argument == "mnist" else argument for argument in command if argument != "--watch"]
    if command[0] == "train":
        arguments += ["--steps", "1"]
    return arguments


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Creates the files that the examples read, and makes the array backend the default to avoid compiling."""
    monkeypatch.setattr("glassnet.backends.devices.is_llvmlite_supported", lambda: False)
    monkeypatch.setattr("webbrowser.open", lambda url: False)
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text("spent,region,churned\n" + "".join(f"{row**2},north,{row > 9}\n" for row in range(20)))
    Path("new.csv").write_text("spent\n1\n361\n")
    for index in range(10):
        class_directory = Path("photos", "dark" if index < 5 else "light")
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 25 * index).save(class_directory / f"{index}.png")


@pytest.mark.parametrize("page", [page for page in MANUAL_PAGES if find_code_blocks(page, "python")])
@pytest.mark.slow
def test_python_examples_print_documented_output(page, capsys):
    namespace = {"__name__": __name__}
    exec("\n".join(find_code_blocks(page, "python")), namespace)
    assert page not in POSTCONDITIONS or POSTCONDITIONS[page](namespace)
    output = capsys.readouterr().out
    for expected_text in re.findall(r"```python\n(?:(?!```).)*```\s+```text\n(.*?)```", PAGES[page], re.DOTALL):
        assert_output_contains(output, expected_text)


@pytest.mark.parametrize("page", [page for page in MANUAL_PAGES if find_commands(page)])
@pytest.mark.slow
def test_commands_print_documented_output(page):
    """The commands of a page that shows their results run at full length."""
    expected_lines = find_result_lines(page)
    output = ""
    for command in find_commands(page):
        COMMANDS[command[0]].make_context(command[0], command[1:])
        if PARSE_ONLY_ARGUMENTS.isdisjoint(command):
            arguments = command if expected_lines else shorten_command(command)
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            output += result.output
    for expected_line in expected_lines:
        if expected_line.startswith("Command:"):  # the best of several near-ties, which depends on rounding
            expected_line = "Command: glassnet train"
        assert_output_contains(output.replace("\\", "/"), expected_line)


@pytest.mark.parametrize(("page", "label"), [("README.md", "Test:"), ("docs/diagnosis.md", "After:")])
def test_headline_accuracy_is_among_checked_lines(page, label):
    assert any(line.startswith(label) and parse_percentages(line) for line in find_result_lines(page))


def test_output_comparison_rejects_accuracy_outside_tolerance():
    assert_output_contains("accuracy 98.61%  loss 0.04", "accuracy 99.44% loss 0.01629")
    with pytest.raises(AssertionError):
        assert_output_contains("accuracy 97.21%  loss 0.04", "accuracy 99.44% loss 0.01629")


def test_contributing_examples_register_activation_and_optimizer(digits):
    activation_source, optimizer_source = find_code_blocks("CONTRIBUTING.md", "py")
    with patch.dict(ACTIVATIONS), patch.dict(activations.TRAITS), patch.dict(OPTIMIZERS):
        exec(activation_source, dict(vars(activations)))
        exec(optimizer_source, dict(vars(optimizers)))
        model = gn.Model(nn.Sequential(nn.Flatten(), nn.Dense(32, "mish"), nn.Dense(10)), optimizer="qhm", seed=0)
        model.fit(digits.train.x, digits.train.y, epochs=3, record=False)
    assert model.evaluate(digits.test.x, digits.test.y)["accuracy"] > 0.85


@pytest.mark.parametrize("path", DOCTEST_PATHS, ids=lambda path: path.stem)
def test_doctests_pass(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT / "src").with_suffix("").parts))
    result = doctest.testmod(module, extraglobs={"gn": gn, "nn": gn.nn, "optim": gn.optim})
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_resolve_to_files_and_headings(page):
    for path, anchor in find_relative_links(page):
        assert path.exists()
        assert not anchor or anchor in find_anchors(path.relative_to(ROOT).as_posix())


def test_readme_links_to_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {path for path, _ in find_relative_links("README.md")}


def test_api_reference_covers_every_top_level_name():
    api_text = "".join(text for page, text in PAGES.items() if page.startswith("docs/api/"))
    documented_names = set(re.findall(r"(?:::: glassnet|`gn)\.([\w.]+)", api_text))
    assert "graph" in documented_names
    assert set(dir(gn)) - set(graph.__all__) <= documented_names


@pytest.mark.parametrize(
    ("page", "names"),
    [("docs/diagnosis.md", KINDS), ("docs/layers.md", ACTIVATIONS), ("docs/optimizers.md", OPTIMIZERS)],
    ids=["findings", "activations", "optimizers"],
)
def test_every_registered_name_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in PAGES[page]] == []


def test_every_train_option_is_documented():
    documented_options = set(re.findall(r"--[a-z][\w-]*", PAGES["docs/command.md"] + PAGES["docs/data.md"]))
    options = {option for parameter in COMMANDS["train"].params for option in parameter.opts if "--" in option}
    assert options <= documented_options
