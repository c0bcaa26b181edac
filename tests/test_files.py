"""Saved networks, ensembles and trainers, and files that are not what they should be."""

import errno
import io
import json
import os
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpcore as bp
from tests.problems import (
    ROOT,
    TRAINERS,
    XOR_X,
    XOR_Y,
    assert_same_results,
    make_trainer,
    needs_posix,
    overfitting_data,
    run_python,
    smooth_data,
)
from tests.reference import Reference

X, Y = smooth_data()
VERSION_1 = ROOT / "tests" / "version_1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def rewrite(path, edit):
    """Change a file with NumPy alone. `edit` gets the header and the arrays."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    edit(header, arrays)
    with open(path, "wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def test_a_network_keeps_its_scaling_names_and_shape(path, dtype):
    inputs = pd.DataFrame(100 * X, columns=["größe", '"b"', "array"])
    network = bp.Network("3-4-5-1-x", hidden=["relu", "tanh"], output="linear", dtype=dtype)
    bp.Adam(network, inputs, 100 * Y[:, 0]).train(2)
    network.save(path)
    assert os.listdir(path.parent) == ["model"]
    loaded = bp.load(str(path))
    assert_array_equal(loaded.predict(inputs), network.predict(inputs), strict=True)
    assert (repr(loaded), loaded.input_names) == (repr(network), ("größe", '"b"', "array"))


def test_a_new_network_is_still_new_after_loading(path):
    bp.Network([3, 2]).save(path)
    assert bp.Adam(bp.load(path), 100 * X, Y).network.input_scaling


def test_a_networks_bytes_do_not_depend_on_the_instruction_set(path, monkeypatch):
    contents = set()
    for name in bp._kernels.available_instruction_sets():
        monkeypatch.setattr(bp._kernels, "instruction_set", name)
        bp.Network("3-17-2-x", seed=1).save(path)
        contents.add(path.read_bytes())
    assert len(contents) == 1


def test_version_1_always_loads():
    network = bp.load(VERSION_1 / "network.npz")
    assert (network.layers, network.shortcuts) == ((2, 1, 1), "input-output")
    assert network.input_names == ("x", "y")
    # Tveter's weights, behind a scaling that takes 100 and 200 to -1 and 1.
    outputs = network.predict(150 + 50 * XOR_X)
    assert_allclose(outputs, [0.926, 0.067, 0.926, 0.092], atol=5e-4)

    ensemble = bp.load(VERSION_1 / "ensemble.npz")
    assert_allclose(ensemble.predict([1, 2], return_std=True), [[6], [2]])

    trainer = bp.load_trainer(VERSION_1 / "trainer.npz", XOR_X, XOR_Y)
    unbroken = bp.Backpropagation(
        bp.Network("2-1-1-x", init="zeros"), XOR_X, XOR_Y, **trainer.settings
    )
    assert (trainer.iterations, trainer.settings["momentum"]) == (100, 0.5)
    trainer.train(20)
    unbroken.train(120)
    assert_allclose(trainer.network.parameters, unbroken.network.parameters, atol=1e-4)


def test_numpy_alone_can_read_the_documented_format(path):
    network = bp.Network([3, 4, 2], seed=0)
    network.save(path)
    with np.load(path, allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes())
        parameters = archive[header["network"]["parameters"]["array"]]
    assert (header["format"], header["version"], parameters.dtype.str) == ("bpcore", 1, "<f4")
    assert_array_equal(parameters[:12].reshape(3, 4), Reference(network).weights[0, 1])


RESUME = """
import pathlib, bpcore as bp
from tests.problems import overfitting_data
training, validation = overfitting_data()
for path in list(pathlib.Path(sys.argv[1]).iterdir()):
    rules = {"validation": validation, "patience": 12} if "patient" in path.name else {}
    bp.load_trainer(path, *training).train(9, checkpoint=path, **rules)
"""


def test_every_trainer_resumes_bit_for_bit_in_a_new_process(tmp_path):
    training, validation = overfitting_data()
    variants = {
        "plain": ({"dtype": "float32"}, {}),
        "weighted": ({"dtype": "float64", "sample_weight": np.arange(12) % 5}, {}),
        "patient": ({}, {"validation": validation, "patience": 12}),
    }
    unbroken = {}
    for method in TRAINERS:
        for name, (keywords, rules) in variants.items():
            path = tmp_path / f"{method}-{name}"
            make_trainer(method, training, **keywords).train(4, checkpoint=path, **rules)
            unbroken[path] = make_trainer(method, training, **keywords)
            unbroken[path].train(13, **rules)
    run_python(RESUME, tmp_path)
    for path, expected in unbroken.items():
        resumed = bp.load_trainer(path, *training)
        assert_array_equal(bp.load(path).parameters, expected.network.parameters, path.name)
        np.testing.assert_equal(resumed._state(), expected._state(), path.name)


def test_resuming_needs_the_same_values_in_any_form(path):
    trainer = make_trainer("online", sample_weight=np.arange(30))
    trainer.save(path)
    resumed = bp.load_trainer(path, X.tolist(), np.asfortranarray(Y))
    assert_same_results(resumed.train(2), trainer.train(2))
    for data, message in [
        ((X[::-1], Y[::-1]), "the values or their order differ"),
        ((X, np.nextafter(Y, 1)), "the values or their order differ"),
        ((X[:20], Y[:20]), "it had 30 patterns, got 20"),
    ]:
        with pytest.raises(ValueError, match=f"not the data that the run .* had: {message}"):
            bp.load_trainer(path, *data)


def test_a_network_is_no_trainer(path):
    bp.Network([3, 2]).save(path)
    with pytest.raises(ValueError, match="holds no trainer"):
        bp.load_trainer(path, X, Y)


def test_a_truncated_file(path):
    content = (VERSION_1 / "network.npz").read_bytes()
    for length in [*range(0, len(content), 29), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="is truncated"):
            bp.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    content = (VERSION_1 / "network.npz").read_bytes()
    original, messages = bp.load(VERSION_1 / "network.npz").__getstate__(), []
    for place in range(0, len(content), 3):
        changed = bytearray(content)
        changed[place] ^= 1 << place % 8
        path.write_bytes(changed)
        try:
            np.testing.assert_equal(bp.load(path).__getstate__(), original)
        except ValueError as error:
            messages.append(str(error))
    assert all(message.startswith(f"{path} is ") for message in messages)
    assert sum("is damaged" in message for message in messages) > 0.9 * len(messages) > 200


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"FANN_FLO_2.1\n"),
        lambda file: np.save(file, X),
        lambda file: np.savez(file, weights=X),
        lambda file: np.savez(file, header=X),
        lambda file: np.savez(file, header=np.array([{}])),
        lambda file: np.savez(file, header=np.frombuffer(b'{"format": "other"}', np.uint8)),
        lambda file: np.savez_compressed(file, header=np.zeros(10**5, np.uint8)),
    ],
)
def test_a_foreign_file(path, write):
    with open(path, "wb") as file:
        write(file)
    with pytest.raises(ValueError, match="is not a bpcore file"):
        bp.load(path)


def test_a_newer_file(path):
    bp.Network([3, 2]).save(path)
    rewrite(path, lambda header, _: header.update(version=2))
    with pytest.raises(ValueError, match=r"version 2, which is newer.*upgrade bpcore"):
        bp.load(path)


def refused_in_little_memory(load, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
            load()
        return tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda h, _: h["network"].update(layers=[3, 5000, 5000, 2]), "parameters should have"),
        (lambda h, _: h["network"].update(output="swish"), "output must be one of"),
        (lambda h, _: h["network"].update(input_names=["a"]), "1 column names for 3"),
        (lambda h, _: h["network"].update(input_scaling=[[0] * 3] * 2), "scaling"),
        (lambda h, _: h["network"].pop("dtype"), "it lacks 'dtype'"),
        (lambda h, _: h["trainer"].update(method="Oracle"), "method must be one of"),
        (lambda h, _: h["trainer"]["settings"].update(population=10**6), "state should have"),
        (lambda h, _: h["trainer"]["progress"].update(iterations=-1), "iterations"),
        (lambda h, _: h["data"].update(sample_weight=3), "sample_weight"),
        (lambda h, _: h.update(more=[{"array": "trainer.state"}] * 10**3), "claims more bytes"),
        (lambda _, arrays: arrays.pop("trainer.state"), "trainer.state"),
        (lambda _, arrays: arrays.update({"trainer.state": np.array([{}])}), "claims object"),
    ],
)
def test_contents_that_make_no_sense(path, edit, message):
    make_trainer("genetic").save(path)
    rewrite(path, edit)
    assert refused_in_little_memory(lambda: bp.load_trainer(path, X, Y), message)


@pytest.mark.parametrize(
    ("held", "compression"), [(0, zipfile.ZIP_STORED), (4_000_000, zipfile.ZIP_DEFLATED)]
)
def test_an_array_that_claims_more_than_the_file_holds(path, held, compression):
    bp.Network([3, 2]).save(path)
    rewrite(path, lambda _, arrays: arrays.clear())
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        member, {"descr": "<f4", "fortran_order": False, "shape": (1_000_000,)}
    )
    with zipfile.ZipFile(path, "a", compression) as archive:
        archive.writestr("network.parameters.npy", member.getvalue() + bytes(held))
    assert refused_in_little_memory(lambda: bp.load(path), "claims")


def test_bad_paths(tmp_path):
    network = bp.Network([3, 2])
    with pytest.raises(FileNotFoundError, match=r"missing.model"):
        network.save(tmp_path / "missing" / "model")
    with pytest.raises(FileNotFoundError):
        bp.load(tmp_path / "missing")
    with pytest.raises(ValueError, match="regular file"):
        network.save(tmp_path)
    with pytest.raises(TypeError, match="path must be a str or a Path"):
        bp.load(io.BytesIO())


@needs_posix
def test_saving_keeps_links_and_permissions(path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    bp.Network([3, 2]).save(link)
    assert link.is_symlink()
    assert (bp.load(path).layers, path.stat().st_mode & 0o777) == ((3, 2), 0o600)


FULL_DISK = """
import resource, bpcore as bp
for limit in (0, 100, 2000, 40_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, 40_000))
    try:
        bp.Network([100, 100]).save(sys.argv[1])
    except OSError as error:
        print(error.errno, error.filename)
"""


@needs_posix
def test_a_full_disk_leaves_the_old_file_whole(path):
    bp.Network([3, 2]).save(path)
    before = path.read_bytes()
    process = run_python(FULL_DISK, path, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert (process.stdout, process.stderr) == (f"{errno.EFBIG} {path}\n" * 4, "")
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == ["model"]
