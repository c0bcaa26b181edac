"""Train a network to read scikit-learn's handwritten digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import bpcore as bp

X, labels = load_digits(return_X_y=True)
X_train, X_test, labels_train, labels_test = train_test_split(
    X, labels, test_size=0.25, stratify=labels, random_state=0
)

network = bp.Network([64, 128, 10], hidden="relu", output="softmax", seed=0)
result = bp.Adam(network, X_train, labels_train, learning_rate=0.003, l2=1e-3).train(100)

print(network)
print(f"test accuracy: {network.evaluate(X_test, labels_test).accuracy:.1%}")
print(f"training time: {result.seconds:.3f} s for {result.iterations} iterations")
bp.show_config()
