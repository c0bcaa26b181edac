"""The core's trainers, set up to take scikit-learn's steps and to report its loss."""

import math
from typing import Any

import numpy as np
from scipy.special import xlogy

import bpcore as bp
from bpcore._arrays import Array
from bpcore._trainers.base import RateTrainer
from bpcore.sklearn._data import BLOCK_CELLS, Data
from bpcore.sklearn._design import Design
from bpcore.sklearn._settings import STOCHASTIC_SOLVERS, Settings

_PLAIN_TRAINERS: dict[str, type[bp.Trainer]] = {
    "rprop": bp.Rprop,
    "lm": bp.LevenbergMarquardt,
    "genetic": bp.GeneticAlgorithm,
    "annealing": bp.SimulatedAnnealing,
}


class BlockLBFGS(bp.LBFGS):
    """L-BFGS that counts its evaluations, and adds up a sparse matrix block by block."""

    data: Data
    evaluations = 0

    def _objective(self, point: Array) -> tuple[float, Array]:
        self.evaluations += 1
        if not self.data.is_sparse:
            return super()._objective(point)
        objective, gradient = 0.0, np.zeros(len(point))
        for block in self.data.blocks():
            # Not set_data, which would forget the curvature.
            self._patterns = self._network._read(*block)
            self._run.set_patterns(self._network._bind(self._patterns))
            share = block.total_weight / self.data.total_weight
            block_objective, block_gradient = super()._objective(point)
            objective += share * block_objective
            gradient += share * block_gradient
        return objective, gradient


class Solver:
    """One trainer on one set of data. Its losses and rates are in scikit-learn's terms."""

    def __init__(
        self, design: Design, network: bp.Network, data: Data, settings: Settings, seed: int
    ) -> None:
        if data.is_sparse and settings.solver not in (*STOCHASTIC_SOLVERS, "lbfgs"):
            raise ValueError(
                f"solver={settings.solver!r} takes a sparse X of at most {BLOCK_CELLS:,} cells, "
                f"got shape {data.X.shape}: use 'adam', 'sgd' or 'lbfgs', or pass a dense array"
            )
        self._settings, self._unit = settings, design.unit
        self._batch = settings.batch(data.patterns)
        self._total_weight = data.total_weight
        self._set_penalty(data.patterns)
        self._outputs = design.layers[-1] if design.output == "identity" else 1
        self._least_loss = 0.0
        if design.output == "exp":
            data = data._replace(Y=data.Y * np.float64(self._unit))
            # scikit-learn reports the deviance, which is zero for a perfect fit.
            entropy = (data.Y - xlogy(data.Y, data.Y)).sum(axis=1)
            self._least_loss = float(np.average(entropy, weights=data.weights)) / self._unit
        if settings.max_iter > 1:
            # Scaling needs every digit of the inputs.
            data = data.packed(None if design.input_scaling else network.dtype)
        self._data, self._seed = data, seed
        self._block = next(data.blocks())
        squared = design.output == "identity" or (settings.solver == "lm" and design.classifies)
        self._loss = "squared" if squared else "cross_entropy"
        self.trainer = self._build(network)
        self._run = self.trainer._run
        self._run.tracks_loss = True
        self._loss_ahead: float | None = None
        parameters = network.parameters
        self._matrices = [parameters[span] for span in network._topology.weight_spans.values()]
        self._squares = self._sum_of_squares()

    def _set_penalty(self, patterns: int) -> None:
        """scikit-learn divides alpha by each batch's weight. The core has one l2 for them all."""
        alpha, l2 = self._settings.alpha, self._settings.l2
        whole, rest = divmod(patterns, self._batch)
        updates = whole + bool(rest)
        mean_reciprocal = (whole / self._batch + (1 / rest if rest else 0)) / updates
        self._l2 = alpha * mean_reciprocal * patterns / self._total_weight if l2 is None else l2
        self._reported_l2 = alpha * updates / self._total_weight if l2 is None else l2
        # How far through an iteration the weights were, on average, when their loss was taken.
        stochastic = self._settings.solver in STOCHASTIC_SOLVERS
        self._lateness = (updates - 1) / (2 * updates) if stochastic else 1.0

    def _build(self, network: bp.Network) -> bp.Trainer:
        settings, unit = self._settings, self._unit
        arguments = network, self._block.X, self._block.Y
        common: dict[str, Any] = {
            "loss": self._loss,
            "sample_weight": self._block.weights,
            "l2": self._l2 * unit,
            "seed": self._seed,
        }
        if settings.solver in STOCHASTIC_SOLVERS:
            common |= {"batch_size": self._batch, "shuffle": settings.shuffle}
        match settings.solver:
            case "adam":
                return bp.Adam(
                    *arguments,
                    learning_rate=settings.learning_rate_init,
                    beta1=settings.beta_1,
                    beta2=settings.beta_2,
                    epsilon=max(settings.epsilon * unit, 1e-25),
                    **common,
                )
            case "sgd":
                return bp.Backpropagation(
                    *arguments,
                    learning_rate=settings.learning_rate_init / unit,
                    momentum=min(settings.momentum, math.nextafter(1, 0)),
                    nesterov=settings.nesterovs_momentum,
                    update="minibatch",
                    average=True,
                    **common,
                )
            case "quickprop":
                rate = settings.learning_rate_init / unit
                return bp.Quickprop(*arguments, learning_rate=rate, **common)
            case "lbfgs":
                trainer = BlockLBFGS(*arguments, **common)
                trainer.data = self._data
                return trainer
        return _PLAIN_TRAINERS[settings.solver](*arguments, **common)

    def set_rate(self, rate: float) -> None:
        assert isinstance(self.trainer, RateTrainer)
        # Adam's steps do not depend on the size of the gradient.
        self.trainer.learning_rate = rate if self._settings.solver == "adam" else rate / self._unit

    def iterate(self) -> float | None:
        """Run one iteration and return its loss, or None if the method can make no further step."""
        if self._settings.solver in STOCHASTIC_SOLVERS:
            summed = self._pass_over_blocks() if self._data.is_sparse else self._pass()
        else:
            self.trainer.iteration()
            if self._run.stop_reason == "stalled":
                return None
            summed = self._run.latest_loss
        before, self._squares = self._squares, self._sum_of_squares()
        if isinstance(self.trainer, BlockLBFGS) and self._run.memo:
            # The core has seen only the last block, but the objective covers them all.
            penalty = 0.5 * self._l2 * self._unit * self._squares
            summed = (float(self._run.memo["loss"]) - penalty) * self._total_weight
        return self._reported(summed, before + self._lateness * (self._squares - before))

    def present_loss(self) -> float:
        summed = sum(map(self._summed_loss, self._data.blocks()))
        return self._reported(summed, self._squares)

    def steepest_slope(self) -> float:
        """The largest element of L-BFGS's gradient."""
        assert self._run.memo is not None
        return float(np.abs(self._run.memo["gradient"]).max()) / self._unit

    def _reported(self, summed: float, squares: float) -> float:
        mean = summed / (self._total_weight * self._outputs * self._unit) - self._least_loss
        return mean + 0.5 * self._reported_l2 * squares

    def _sum_of_squares(self) -> float:
        total = 0.0
        for matrix in self._matrices:
            total += float(matrix.dot(matrix))
        return total

    def _summed_loss(self, block: Data) -> float:
        network = self.trainer.network
        return network.evaluate(block.X, block.Y, loss=self._loss, sample_weight=block.weights).loss

    def _pass(self) -> float:
        """Train on the present block, and return its summed loss from before each update."""
        if len(self._block.Y) > self._batch:
            self.trainer.iteration()
            return self._run.latest_loss
        # For a single batch the core gives the loss after the update, which is the next pass's.
        loss = self._summed_loss(self._block) if self._loss_ahead is None else self._loss_ahead
        self.trainer.iteration()
        self._loss_ahead = self._run.latest_loss
        return loss

    def _pass_over_blocks(self) -> float:
        order, summed = None, 0.0
        if self._settings.shuffle:
            random = np.random.default_rng([self._seed, self.trainer.iterations])
            order = random.permutation(self._data.patterns)
        for block in self._data.blocks(self._batch, order):
            self.trainer.set_data(*block)
            self._block, self._loss_ahead = block, None
            summed += self._pass()
        return summed
