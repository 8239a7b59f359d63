"""A dense ReLU network as arrays: its scores, its gradients and its ONNX form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fannet.arrays import Floats, Ints

if TYPE_CHECKING:
    import onnx


def softmax(logits: Floats) -> Floats:
    raised = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return raised / raised.sum(axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Dense:
    """`(cells - mean) / scale`, then layers with a ReLU between them. Each weight is [out, in].

    Every method takes raw cells [rows, features].
    """

    weights: list[Floats]
    biases: list[Floats]
    mean: Floats
    scale: Floats

    @property
    def parameters(self) -> list[Floats]:
        return [*self.weights, *self.biases]

    def standardised(self, cells: Floats) -> Floats:
        return (cells - self.mean) / self.scale

    def logits(self, cells: Floats) -> Floats:
        return self._activations(cells)[-1]

    def predict(self, cells: Floats) -> Ints:
        return self.logits(cells).argmax(axis=1)

    def accuracy(self, cells: Floats, labels: Ints) -> float:
        return float(np.mean(self.predict(cells) == labels))

    def gradients(self, cells: Floats, labels: Ints, shares: Floats) -> list[Floats]:
        """Of the rows' cross-entropies, summed with `shares`, in the order of `parameters`."""
        activations = self._activations(cells)
        errors = [error * shares[:, None] for error in self._errors(activations, labels)]
        by_weight = [error.T @ below for error, below in zip(errors, activations, strict=False)]
        return [*by_weight, *(error.sum(axis=0) for error in errors)]

    def input_gradient(self, cells: Floats, labels: Ints) -> Floats:
        """[rows, features]: how each row's cross-entropy grows with its raw cells."""
        return self._errors(self._activations(cells), labels)[0] @ self.weights[0] / self.scale

    def to_onnx(
        self, names: Sequence[str] | None = None, classes: Sequence[str] | None = None
    ) -> "onnx.ModelProto":
        """A float32 model with the scaler in its graph, and the names in its metadata."""
        from fannet.model.network.writing import dense_model

        return dense_model(
            self.weights,
            self.biases,
            mean=self.mean if self.mean.any() else None,
            scale=self.scale if (self.scale != 1).any() else None,
            feature_names=names,
            class_names=classes,
        )

    def _activations(self, cells: Floats) -> list[Floats]:
        """What each layer reads, and then the logits."""
        found = [self.standardised(cells)]
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True), 1):
            sums = found[-1] @ weight.T + bias
            found.append(sums if layer == len(self.weights) else np.maximum(sums, 0.0))
        return found

    def _errors(self, activations: list[Floats], labels: Ints) -> list[Floats]:
        """The cross-entropy's gradient in each layer's sums."""
        errors = [softmax(activations[-1])]
        errors[0][np.arange(len(labels)), labels] -= 1
        for layer in range(len(self.weights) - 1, 0, -1):
            errors.insert(0, (errors[0] @ self.weights[layer]) * (activations[layer] > 0))
        return errors
