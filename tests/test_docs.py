"""Runs the code in the documentation and the examples, and follows the links."""

import re
import runpy
import statistics
from pathlib import Path

import matplotlib
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import bpcore as bp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(python_blocks(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)


@every_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    members = [name for kind in (bp.Network, bp.Trainer) for name in vars(kind) if name[0] != "_"]
    assert [
        name for name in bp.__all__ + members if not re.search(rf"(?m)(`|^){name}\b", text)
    ] == []


def test_quickstart(capsys):
    runpy.run_path(ROOT / "examples" / "quickstart.py")
    printed = capsys.readouterr().out
    assert float(re.search(r"test accuracy: ([\d.]+)%", printed)[1]) >= 96
    assert "instruction set" in printed


def test_digits_over_seeds():
    X, labels = load_digits(return_X_y=True)
    accuracies = []
    for seed in range(5):
        X_train, X_test, train, test = train_test_split(X, labels, random_state=seed)
        network = bp.Network([64, 128, 10], hidden="relu", output="softmax", seed=seed)
        bp.Adam(network, X_train, train, learning_rate=0.003, l2=1e-3).train(100)
        accuracies.append(network.evaluate(X_test, test).accuracy)
    assert statistics.median(accuracies) >= 0.97


def test_tveters_tables(capsys):
    runpy.run_path(ROOT / "examples" / "tveter_tables.py")
    assert re.search(r"2\.0 +480 +\d+ +480\n +3\.0 +fails +fails +fails", capsys.readouterr().out)
