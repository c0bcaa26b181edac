"""The interface that every training method shares."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from bpcore import _checks, _files
from bpcore._arrays import Array, plain
from bpcore._network import Network
from bpcore._patterns import Patterns, choose_loss
from bpcore._progress import ProgressBar
from bpcore._reports import Result
from bpcore._trainers.call import Call
from bpcore._trainers.checkpoint import Checkpoint
from bpcore._trainers.stop_rules import NO_GOAL, StopRules

_METHODS: dict[str, type["Trainer"]] = {}
_SAVED_PROGRESS = ("iterations", "first_mass", "second_mass", "best_iteration", "waited")


class DivergenceError(ArithmeticError):
    """Training blew up. The network and its trainer stand at their last finite iteration."""


class Common(TypedDict, total=False):
    """The keywords that every trainer takes."""

    loss: str | None
    sample_weight: ArrayLike | None
    l2: float
    seed: int | None
    threads: int | None


class Trainer:
    """Trains a network in place. Build one of its subclasses, as `Method(network, X, Y, ...)`.

    Every method takes these keywords:

    Args:
        loss: "squared" or "cross_entropy". By default squared, or cross-entropy for softmax.
        sample_weight: One weight for each pattern. A pattern of weight zero is dropped.
        l2: The objective is sum(w * loss) / sum(w) + l2 / 2 * |weights|^2, biases left out.
        seed: For shuffling and for the search methods. By default it is the network's.
        threads: The most threads to use. By default, the free cores where they pay. The number
            never changes a result.
    """

    _method: ClassVar[str]
    _advice: ClassVar[str] = "standardise the data, start from smaller weights or add l2"

    # A subclass checks its own arguments and keeps them here, under their names.
    _settings: dict[str, Any]

    def __init_subclass__(cls) -> None:
        _METHODS.setdefault(cls.__name__, cls)

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        loss: str | None = None,
        sample_weight: ArrayLike | None = None,
        l2: float = 0.0,
        seed: int | None = None,
        threads: int | None = None,
    ) -> None:
        if type(self) is Trainer:
            raise TypeError("Trainer is only the interface: build a method such as bpcore.Adam")
        if not isinstance(network, Network):
            raise TypeError(f"network must be a bpcore.Network, got {type(network).__name__}")
        self._network = network
        settings = self._settings
        settings["loss"] = choose_loss(network._topology, loss)
        settings["l2"] = _checks.number("l2", l2, at_least=0)
        settings["seed"] = network._seed if seed is None else _checks.seed(seed)
        settings["threads"] = _checks.threads(threads)
        self._check_network()
        # A trainer that is being restored brings patterns that have been read already.
        self._patterns = X if isinstance(X, Patterns) else network._read(X, Y, sample_weight)
        network._accept(self._patterns)
        self._run = network._kernels.NativeRun(
            network._native,
            self._method,
            settings["loss"],
            self._state_rows(settings),
            settings["seed"],
            {"l2": settings["l2"], **self._native_settings()},
        )
        self._run.threads = settings["threads"] or 0
        self._bind(self._patterns)
        # Where the method stood when a call with validation last ended. See Validation.
        self._parked: Array | None = None
        # The tokens of the files that it wrote or came from.
        self._own_files: set[str] = set()
        self._initialise_state()

    # What a method may define.

    def _check_network(self) -> None:
        """Refuse a network or a loss that the method cannot train."""

    @classmethod
    def _state_rows(cls, settings: dict[str, Any]) -> int:
        """How many arrays laid out like the parameters the native method keeps."""
        return 2

    def _native_settings(self) -> dict[str, Any]:
        return {}

    def _initialise_state(self) -> None:
        """Fill the state, which starts as zeros."""

    def _forget_data(self) -> None:
        """Drop whatever describes the old patterns."""

    def _check_memo(self, memo: dict[str, Array]) -> None:
        raise ValueError(f"{type(self).__name__} keeps no memo")

    def _advance(self, iterations: int, seconds: float) -> bool:
        """Run some of a call's iterations, and return whether the call has stopped."""
        return self._run.advance(iterations, seconds)

    # The interface.

    @property
    def network(self) -> Network:
        """The network being trained. For the two search methods it is the best one found."""
        return self._network

    @property
    def iterations(self) -> int:
        """The count over the trainer's whole life."""
        return self._run.iterations

    @property
    def error(self) -> float:
        """The RMS error of `network` on the training patterns, as it is now."""
        self._run.claim.check_between_iterations()
        return self._run.error()

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that would build this trainer again, with the defaults filled in."""
        return dict(self._settings)

    def iteration(self) -> None:
        """Run one iteration. A method that has stalled does nothing."""
        run = self._run
        with run.claim:
            run.begin(1, NO_GOAL, NO_GOAL, None, 0, False)
            self._advance(1, 0)
            if run.stop_reason == "diverged":
                raise self._divergence()

    def train(
        self,
        max_iterations: int,
        *,
        tolerance: float | None = None,
        target_error: float | None = None,
        max_seconds: float | None = None,
        validation: tuple[ArrayLike, ...] | None = None,
        patience: int | None = None,
        callback: Callable[[Self], object] | None = None,
        progress: bool | None = None,
        checkpoint: _files.Path | None = None,
    ) -> Result:
        """Run up to `max_iterations` more iterations. Only the rules given here end a run sooner.

        Args:
            tolerance: Stop once every output is less than this from its target.
            target_error: Stop once the RMS error is at or below this.
            max_seconds: Stop at the first iteration to end after this time.
            validation: (X, Y) or (X, Y, sample_weight), evaluated after each iteration.
            patience: Stop after this many iterations without a lower validation loss. Unless the
                run converges, the network is left on the best weights.
            callback: Called with the trainer after each iteration. A true return stops the run.
            progress: Whether to show a bar. By default one appears after two seconds, on a terminal
                or in a notebook only.
            checkpoint: A path at which to save the trainer every minute, at the end and on Ctrl-C.

        Raises:
            DivergenceError: The error or the parameters stopped being finite.
            FileExistsError: `checkpoint` is a file that this trainer neither wrote nor came from.
        """
        rules = StopRules(
            max_iterations, tolerance, target_error, max_seconds, validation, patience, callback
        )
        saver = Checkpoint(self, checkpoint)
        bar = ProgressBar(progress, rules.max_iterations, type(self).__name__, "it")
        with self._run.claim:
            call = Call(self, rules)
            saver.save()  # a bad path should fail now, not in a minute
            try:
                with bar:
                    result = self._watch(call, bar, saver)
            except KeyboardInterrupt:
                saver.save()
                raise
            saver.save()
            return result

    def _watch(self, call: Call, bar: ProgressBar, saver: Checkpoint) -> Result:
        try:
            call.start()
            while not call.advance():
                bar.show(call.iterations, self._run.latest_error)
                saver.save_if_due()
        finally:
            call.end()
        result = call.result()
        if result.stop_reason == "diverged":
            raise self._divergence()
        bar.show(result.iterations, result.error)
        return result

    def _divergence(self) -> DivergenceError:
        return DivergenceError(
            f"{type(self).__name__} diverged in iteration {self.iterations + 1}: the error or the "
            f"parameters grew without bound. The network is as iteration {self.iterations} left "
            f"it. To avoid this, {self._advice}."
        )

    def _bind(self, patterns: Patterns) -> None:
        inputs = patterns.input_survey.scaled(self._network._input_scaling)
        self._run.set_patterns(self._network._bind(patterns), inputs.magnitude())

    def set_data(self, X: ArrayLike, Y: ArrayLike, sample_weight: ArrayLike | None = None) -> None:
        """Train on new patterns from now on. Momentum and the like stay, and so does the scaling.

        A trainer may borrow its arrays, so call this after changing them in place too.
        """
        with self._run.claim:
            patterns = self._network._read(X, Y, sample_weight)
            self._network._accept(patterns)
            self._bind(patterns)
            self._patterns, self._parked = patterns, None
            self._forget_data()

    def save(self, path: _files.Path) -> None:
        """Write the whole state to exactly this path, for `bpcore.load_trainer`."""
        state, weights = self._state(), self._patterns.weights
        data = {
            "patterns": len(self._patterns.inputs),
            "fingerprint": self._patterns.fingerprint(),
            "sample_weight": None if weights is None else weights[:, 0],
        }
        token, network = _files.new_token(), self._network.__getstate__()
        # Known before the write, which Ctrl-C may cut short on either side of its rename.
        self._own_files.add(token)
        _files.write(path, {"token": token, "network": network, "trainer": state, "data": data})

    def _state(self) -> dict[str, Any]:
        run = self._run
        run.claim.check_between_iterations()
        parked, progress = self._parked, run.progress
        return {
            "method": next(c.__name__ for c in type(self).__mro__ if "_method" in vars(c)),
            "settings": self.settings,
            "progress": {name: progress[name] for name in _SAVED_PROGRESS},
            "best_loss": None if parked is None else np.array(progress["best_loss"]),
            "best": None if parked is None else run.best.copy(),
            "parked": None if parked is None else parked.copy(),
            "state": run.state.copy(),
            "memo": run.memo,
        }

    def _load_state(self, state: dict[str, Any]) -> None:
        run, size = self._run, len(self._network._parameters)
        progress = {name: state["progress"][name] for name in _SAVED_PROGRESS}
        _checks.whole_number("iterations", progress["iterations"], 0, 2**61)
        self._parked = None
        if state["parked"] is not None:
            self._parked = _files.shaped(state, "parked", size)
            run.best[:] = _files.shaped(state, "best", size)
            progress["best_loss"] = float(_files.shaped(state, "best_loss"))
        memo = state["memo"]
        if memo is not None:
            memo = {name: plain(array) for name, array in memo.items()}
            self._check_memo(memo)
        run.state[:] = state["state"]
        run.progress, run.memo = run.progress | progress, memo
        self._bind(self._patterns)

    def __setattr__(self, name: str, value: object) -> None:
        # Otherwise `trainer.momentum = 0.9` would seem to work, and change nothing.
        is_setting = name[0] != "_" and name in ("learning_rate", *getattr(self, "_settings", ()))
        if is_setting and not hasattr(type(self), name):
            raise AttributeError(
                f"{name} cannot be set on a {type(self).__name__}: build a new trainer for the "
                "same network"
            )
        object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_trainer, (self._network, self._patterns, self._state(), type(self))

    def __repr__(self) -> str:
        settings = ", ".join(
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in self._settings.items()
            if value is not None or name != "threads"
        )
        return (
            f"{type(self).__name__}({self._network._topology}, {self._patterns.count:,} patterns, "
            f"{self.iterations:,} iterations done, {settings})"
        )


def restore_trainer(
    network: Network, patterns: Patterns, state: dict[str, Any], kind: type[Trainer] | None = None
) -> Trainer:
    """Rebuild a trainer from `_state`, as an instance of `kind` if that is a user's subclass."""
    method = _METHODS[_checks.choice("method", state["method"], _METHODS)]
    # Checked first, so that a file cannot ask for more memory than it holds.
    rows = method._state_rows(state["settings"])
    _files.shaped(state, "state", rows, len(network._parameters))
    trainer = object.__new__(kind or method)
    arguments: Any = (network, patterns, None)
    method.__init__(trainer, *arguments, **state["settings"])
    trainer._load_state(state)
    return trainer


class RateTrainer(Trainer):
    """A method that has a learning rate."""

    _advice = "lower learning_rate, or standardise the data"
    _chooses_rate = False  # true while the rate is a default that follows the patterns

    @property
    def learning_rate(self) -> float:
        """Set it between iterations, or from a callback, to make a schedule."""
        return self._run.rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._run.claim.check_between_iterations()
        self._run.rate = self._settings["learning_rate"] = _checks.positive("learning_rate", value)
        self._chooses_rate = False

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"chooses_rate": self._chooses_rate}

    def _load_state(self, state: dict[str, Any]) -> None:
        super()._load_state(state)
        self._chooses_rate = _checks.flag("chooses_rate", state["chooses_rate"])
