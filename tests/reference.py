"""The mathematics in plain float64 NumPy, written for clarity. The kernels are compared with it."""

import numpy as np


def softmax(net):
    grown = np.exp(net - net.max(axis=-1, keepdims=True))
    return grown / grown.sum(axis=-1, keepdims=True)


FUNCTIONS = {
    "linear": lambda net: net,
    "relu": lambda net: np.maximum(net, 0),
    "leaky_relu": lambda net: np.where(net > 0, net, 0.01 * net),
    "sigmoid": lambda net: 1 / (1 + np.exp(-net)),
    "tanh": np.tanh,
    "softsign": lambda net: net / (1 + abs(net)),
    "softmax": softmax,
}
DERIVATIVES = {
    "linear": np.ones_like,
    "relu": lambda net: (net > 0) * 1.0,
    "leaky_relu": lambda net: np.where(net > 0, 1, 0.01),
    "sigmoid": lambda net: 0.25 / np.cosh(net / 2) ** 2,
    "tanh": lambda net: 1 / np.cosh(net) ** 2,
    "softsign": lambda net: 1 / (1 + abs(net)) ** 2,
}


class Reference:
    """A float64 twin of an unscaled network, with the documented order of parameters."""

    def __init__(self, network, loss=None):
        self.sizes = network.layers
        self.activations = (None, *network.hidden, network.output)
        self.top = len(self.sizes) - 1
        self.loss_name = loss or ("cross_entropy" if network.output == "softmax" else "squared")
        self.links = [
            (source, target)
            for target in range(1, self.top + 1)
            for source in range(target)
            if source == target - 1
            or network.shortcuts == "all"
            or (network.shortcuts == "input-output" and (source, target) == (0, self.top))
        ]
        self.parameters = network.parameters.astype(np.float64)
        self.weights, self.biases = self.views(self.parameters)
        self.is_weight = np.zeros_like(self.parameters)
        for matrix in self.views(self.is_weight)[0].values():
            matrix[:] = 1

    def views(self, flat):
        weights, biases, at = {}, {}, 0
        for source, target in self.links:
            rows, columns = self.sizes[source], self.sizes[target]
            weights[source, target] = flat[at : at + rows * columns].reshape(rows, columns)
            at += rows * columns
            if source == target - 1:
                biases[target] = flat[at : at + columns]
                at += columns
        assert at == len(flat)
        return weights, biases

    def forward(self, X):
        nets, values = [None], [np.asarray(X, np.float64)]
        for layer in range(1, self.top + 1):
            incoming = (values[i] @ self.weights[i, j] for i, j in self.links if j == layer)
            nets.append(self.biases[layer] + sum(incoming))
            values.append(FUNCTIONS[self.activations[layer]](nets[layer]))
        return nets, values

    def predict(self, X):
        return self.forward(X)[1][-1]

    def loss(self, X, Y, weights=1):
        outputs = self.predict(X)
        if self.loss_name == "squared":
            each = 0.5 * (Y - outputs) ** 2
        elif self.activations[-1] == "softmax":
            each = -Y * np.log(outputs)
        else:
            each = -Y * np.log(outputs) - (1 - Y) * np.log1p(-outputs)
        return (weights * each.sum(axis=1)).sum()

    def objective(self, X, Y, weights, l2):
        penalty = 0.5 * l2 * ((self.is_weight * self.parameters) ** 2).sum()
        return self.loss(X, Y, weights) / weights.sum() + penalty

    def output_delta(self, net, output, Y):
        error = Y - output
        if self.loss_name == "cross_entropy":
            return error
        if self.activations[-1] == "softmax":
            return output * (error - (output * error).sum(axis=1, keepdims=True))
        return error * DERIVATIVES[self.activations[-1]](net)

    def downhill(self, X, Y, weights=None, l2=0, after_layer=None):
        """Minus the gradient of the summed loss and of sum(weights) times the penalty.

        `after_layer(mask, slopes)` may move a layer's parameters before deltas go through them.
        """
        weights = np.ones(len(X)) if weights is None else weights
        nets, values = self.forward(X)
        slopes = -l2 * weights.sum() * self.is_weight * self.parameters
        weight_slopes, bias_slopes = self.views(slopes)
        deltas = {self.top: weights[:, None] * self.output_delta(nets[-1], values[-1], Y)}
        for layer in range(self.top, 0, -1):
            if layer < self.top:
                signal = sum(deltas[j] @ self.weights[i, j].T for i, j in self.links if i == layer)
                deltas[layer] = signal * DERIVATIVES[self.activations[layer]](nets[layer])
            mask = np.zeros(len(slopes), bool)
            weight_masks, bias_masks = self.views(mask)
            bias_slopes[layer] += deltas[layer].sum(axis=0)
            bias_masks[layer][:] = True
            for source, target in self.links:
                if target == layer:
                    weight_slopes[source, target] += values[source].T @ deltas[layer]
                    weight_masks[source, target][:] = True
            if after_layer:
                after_layer(mask, slopes)
        return slopes

    def jacobian(self, X):
        """d outputs / d parameters by central differences, a row for each pattern and output."""
        return central_differences(lambda: self.predict(X).ravel(), self.parameters).T


def central_differences(function, array, step=1e-6):
    """d function() / d array[i] for each i."""
    derivatives = []
    for index, value in enumerate(array.copy()):
        array[index] = value + step
        above = function()
        array[index] = value - step
        derivatives.append((above - function()) / (2 * step))
        array[index] = value
    return np.array(derivatives)


def backpropagate(twin, groups, X, Y, weights, rate, momentum, nesterov, l2, average, immediate):
    """Make one update for each array of row numbers in `groups`."""
    steps = np.zeros_like(twin.parameters)
    for rows in groups:
        scale = rate / weights[rows].sum() if average else rate

        def move(mask, slopes, scale=scale):
            push = scale * slopes[mask]
            steps[mask] = push + momentum * steps[mask]
            twin.parameters[mask] += push + momentum * steps[mask] if nesterov else steps[mask]

        slopes = twin.downhill(X[rows], Y[rows], weights[rows], l2, move if immediate else None)
        if not immediate:
            move(slice(None), slopes)


class AdamRule:
    def __init__(self, learning_rate=0.001, beta1=0.9, beta2=0.999, epsilon=1e-8):
        self.constants = learning_rate, beta1, beta2, epsilon
        self.m = self.v = self.t = 0

    def step(self, gradient):
        rate, beta1, beta2, epsilon = self.constants
        self.t += 1
        self.m = beta1 * self.m + (1 - beta1) * gradient
        self.v = beta2 * self.v + (1 - beta2) * gradient**2
        mean, square = self.m / (1 - beta1**self.t), self.v / (1 - beta2**self.t)
        return -rate * mean / (np.sqrt(square) + epsilon)


class RpropRule:
    def __init__(self, initial_step=0.1, increase=1.2, decrease=0.5, min_step=1e-12, max_step=50):
        self.constants = increase, decrease, min_step, max_step
        self.size, self.last = initial_step, 0

    def step(self, gradient):
        increase, decrease, min_step, max_step = self.constants
        product = gradient * self.last
        self.size = np.select(
            [product > 0, product < 0],
            [
                np.minimum(self.size * increase, max_step),
                np.maximum(self.size * decrease, min_step),
            ],
            self.size,
        )
        self.last = np.where(product < 0, 0, gradient)
        return -np.sign(self.last) * self.size


class QuickpropRule:
    """Fahlman's rule in his own form, with its shrink factor, one weight at a time."""

    def __init__(self, learning_rate=0.55, growth_limit=1.75):
        self.rate, self.limit = learning_rate, growth_limit
        self.history = {}

    def step(self, gradient):
        return np.array([self.step_one(*pair) for pair in enumerate(gradient)])

    def step_one(self, index, slope):
        last_slope, last_step = self.history.get(index, (0, 0))
        shrink, way = self.limit / (1 + self.limit), np.sign(last_step)
        step = -self.rate * slope if last_step == 0 or slope * way < 0 else 0
        if slope * way < shrink * last_slope * way:
            step += self.limit * last_step
        elif last_step:
            step += last_step * slope / (last_slope - slope)
        self.history[index] = slope, step
        return step
