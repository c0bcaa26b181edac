"""PyTorch in eager mode, with its fused optimisers."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from bench import machine
from bench import workload as constants
from bench.entry import Entry, Run, prediction
from bench.workload import Parameters, Problem, Workload

VERSION = torch.__version__
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "leaky_relu": partial(functional.leaky_relu_, negative_slope=constants.LEAKY_SLOPE),
    "softsign": functional.softsign,
    "linear": lambda net: net,
}

torch.set_num_threads(machine.cores())


def entries(problem: Problem) -> Iterator[Entry]:
    if problem.workload.method == "predict":
        predict = partial(_forward, problem.workload, _make_parameters(problem))
        yield prediction("", lambda inputs: predict(inputs).numpy(), torch.tensor(problem.inputs))
    elif problem.workload.method != "online-immediate":  # autograd sees only unmoved weights
        yield Entry("", partial(_start, problem))


def _start(problem: Problem) -> Run:
    workload = problem.workload
    parameters = _make_parameters(problem)
    leaves = [leaf.requires_grad_() for group in parameters for leaf in group.values()]
    optimizer = _make_optimizer(workload, leaves)
    inputs, targets = torch.tensor(problem.inputs), torch.tensor(problem.targets)
    batches = [(inputs[batch], targets[batch]) for batch in workload.batches]

    def advance(iterations: int) -> None:
        for batch_inputs, batch_targets in batches * iterations:
            optimizer.zero_grad()
            outputs = _forward(workload, parameters, batch_inputs)
            # Seeding the backward pass with the loss's slope saves working out the loss.
            torch.autograd.backward(outputs, (outputs.detach() - batch_targets) / len(batch_inputs))
            optimizer.step()

    return Run(advance, lambda: _forward(workload, parameters, inputs).detach().numpy())


def _make_parameters(problem: Problem) -> Parameters:
    """Many networks get a leading axis, and so train as one batched product."""
    many = problem.workload.networks > 1
    weights, biases = problem.workload.split(problem.parameters if many else problem.parameters[0])
    return Parameters(
        {link: torch.tensor(values) for link, values in weights.items()},
        {layer: torch.tensor(values[..., None, :]) for layer, values in biases.items()},
    )


def _make_optimizer(workload: Workload, leaves: list[Tensor]) -> torch.optim.Optimizer:
    if workload.method == "adam":
        return torch.optim.Adam(leaves, workload.learning_rate, fused=True)
    if workload.method == "rprop":
        return torch.optim.Rprop(leaves, constants.RPROP_FIRST_STEP)
    return torch.optim.SGD(leaves, workload.learning_rate, fused=True)


def _forward(workload: Workload, parameters: Parameters, inputs: Tensor) -> Tensor:
    values = [inputs]
    for layer, sources in workload.sources.items():
        net = parameters.biases[layer]
        for source in sources:
            weights = parameters.weights[source, layer]
            if weights.ndim == 2:
                net = torch.addmm(net, values[source], weights)
            else:
                net = net + values[source] @ weights
        values.append(ACTIVATIONS[workload.activation(layer)](net))
    return values[-1]
