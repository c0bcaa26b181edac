"""What one run of a solver is told. Every default is scikit-learn's."""

from dataclasses import dataclass

STOCHASTIC_SOLVERS = ("adam", "sgd")
SOLVERS = (*STOCHASTIC_SOLVERS, "lbfgs", "rprop", "quickprop", "lm", "genetic", "annealing")


@dataclass(frozen=True)
class Settings:
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | None = None
    learning_rate: str = "constant"  # the automatic fit has a schedule of its own, "linear"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    tol: float = 0.0001
    verbose: bool | int = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    # The core's penalty, which does not depend on the batch size. It takes the place of alpha.
    l2: float | None = None

    def batch(self, patterns: int) -> int:
        """The number of patterns in one update."""
        if self.solver not in STOCHASTIC_SOLVERS:
            return patterns
        return min(self.batch_size or 200, patterns)

    def ignores_order(self, patterns: int) -> bool:
        """Whether every update sees all the patterns."""
        return self.batch(patterns) == patterns and not self.early_stopping
