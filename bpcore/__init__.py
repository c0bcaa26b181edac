"""Fast, exact training of small and medium feed-forward networks on a CPU."""

from bpcore._config import __version__, show_config
from bpcore._ensemble import Ensemble
from bpcore._export.c_source import to_c
from bpcore._export.onnx_graph import to_onnx
from bpcore._loading import load, load_trainer
from bpcore._many import train_many
from bpcore._network import Network
from bpcore._reports import ErrorReport, History, Result, Trace
from bpcore._scaling import Scaling
from bpcore._trainers.adam import Adam
from bpcore._trainers.annealing import SimulatedAnnealing
from bpcore._trainers.backpropagation import Backpropagation
from bpcore._trainers.base import DivergenceError, Trainer
from bpcore._trainers.genetic import GeneticAlgorithm
from bpcore._trainers.lbfgs import LBFGS
from bpcore._trainers.levenberg_marquardt import LevenbergMarquardt
from bpcore._trainers.quickprop import Quickprop
from bpcore._trainers.rprop import Rprop

__all__ = [
    "LBFGS",
    "Adam",
    "Backpropagation",
    "DivergenceError",
    "Ensemble",
    "ErrorReport",
    "GeneticAlgorithm",
    "History",
    "LevenbergMarquardt",
    "Network",
    "Quickprop",
    "Result",
    "Rprop",
    "Scaling",
    "SimulatedAnnealing",
    "Trace",
    "Trainer",
    "__version__",
    "load",
    "load_trainer",
    "show_config",
    "to_c",
    "to_onnx",
    "train_many",
]
