"""ONNX Runtime, for prediction, on the graph that bpcore exports."""

from collections.abc import Iterator

import onnx  # noqa: F401 (the export needs it, so without it this peer is missing)
import onnxruntime

from bench import machine
from bench.contenders.library import make_network
from bench.entry import Entry, prediction
from bench.workload import Problem
from bpcore import to_onnx

VERSION = onnxruntime.__version__


def entries(problem: Problem) -> Iterator[Entry]:
    if problem.workload.method != "predict":
        return
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.cores()
    # Threads that spin on after a call would slow the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    graph = to_onnx(make_network(problem)).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    outputs = [session.get_outputs()[0].name]
    feed = {session.get_inputs()[0].name: problem.inputs}
    yield prediction("", lambda feed: session.run(outputs, feed)[0], feed)
