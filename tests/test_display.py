"""The progress bar and the pictures."""

import contextlib
import io
import os
import struct
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_array_equal

import bpcore as bp
from bpcore import _progress
from tests.problems import XOR_X, XOR_Y, needs_posix, xor_trainer

matplotlib.use("agg")


@pytest.fixture
def long_run(monkeypatch):
    """Every run counts as having passed the two seconds."""
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", -1)


def on_a_terminal(action, columns=100):
    """Return what the action writes to a pseudo-terminal."""
    import fcntl
    import termios

    screen, device = os.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", columns and 24, columns, 0, 0))
    with open(device, "w", encoding="utf-8") as stream, contextlib.redirect_stderr(stream):
        action()
        print("END", file=stream, flush=True)
        written = b""
        while b"END" not in written:
            written += os.read(screen, 4096)
    os.close(screen)
    return written.decode().partition("END")[0]


@needs_posix
@pytest.mark.usefixtures("long_run")
@pytest.mark.parametrize("columns", [100, 0])  # a container's terminal may report no size
def test_a_long_run_shows_a_bar_on_a_terminal(columns):
    trainer = xor_trainer()
    last = on_a_terminal(lambda: trainer.train(500), columns).split("\r")[-2]
    assert last.startswith("Backpropagation: 100%")
    assert "500/500" in last
    assert f"error {trainer.error:.6g}" in last
    many = on_a_terminal(lambda: bp.train_many([xor_trainer(), xor_trainer()], 5), columns)
    assert "2/2" in many


@needs_posix
def test_a_short_run_shows_none(monkeypatch):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 1000)
    assert on_a_terminal(lambda: xor_trainer().train(5)) == ""


@needs_posix
@pytest.mark.usefixtures("long_run")
def test_it_can_be_turned_off():
    assert on_a_terminal(lambda: xor_trainer().train(5, progress=False)) == ""


@pytest.mark.usefixtures("long_run")
def test_a_log_gets_a_bar_only_on_request(capfd):
    xor_trainer().train(5)
    bp.train_many([xor_trainer()], 5)
    assert capfd.readouterr() == ("", "")
    xor_trainer().train(5, progress=True)
    out, err = capfd.readouterr()
    assert out == ""
    assert "5/5" in err


@pytest.mark.usefixtures("long_run")
def test_a_notebook_gets_a_bar():
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    with contextlib.redirect_stderr(stream):
        xor_trainer().train(5)
    assert "5/5" in stream.getvalue()


@pytest.mark.usefixtures("long_run")
def test_a_program_without_an_error_stream_trains_on():
    closed = io.StringIO()
    closed.close()
    for stream in (None, closed):
        with contextlib.redirect_stderr(stream):
            assert xor_trainer().train(5).iterations == 5


@pytest.fixture
def _figures():
    yield
    pyplot.close("all")


@pytest.mark.usefixtures("_figures")
def test_learning_curves():
    result = xor_trainer().train(3000, validation=(XOR_X, 1 - XOR_Y))
    axes = result.plot()
    axes.figure.canvas.draw()
    training, validation, best, final = axes.lines
    points = np.vstack([training.get_xydata(), final.get_xydata()])
    assert_array_equal(points.T, [result.history.iteration, result.history.error])
    assert_array_equal(validation.get_ydata(), result.history.validation_error)
    assert best.get_xdata()[0] == result.best_iteration
    assert axes.get_yscale() == "log"
    assert xor_trainer().train(0).plot(axes) is axes


@pytest.mark.usefixtures("_figures")
def test_a_network_is_drawn_with_its_weights_and_shortcuts():
    network = bp.Network("2-1-1-x")
    network.parameters = np.arange(1, 8) * [1, -1, 1, -1, 1, -1, 1]
    axes = network.plot()
    axes.figure.canvas.draw()
    assert sorted(line.get_linestyle() for line in axes.lines) == ["-"] * 3 + ["--"] * 2
    assert sorted(float(text.get_text()) for text in axes.texts) == sorted(network.parameters)
    assert len(bp.Network([8, 9, 3], init="zeros").plot().lines) == 8 * 9 + 9 * 3


def test_a_large_network_is_refused():
    with pytest.raises(ValueError, match="10,000 weights, but plot draws at most"):
        bp.Network([100, 100]).plot()


def test_plotting_without_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        bp.Network([2, 1]).plot()
