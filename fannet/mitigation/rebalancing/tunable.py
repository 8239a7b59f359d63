"""A user's network as a function of the weights in its file, with gradients.

The weights of matrix products and convolutions are tuned, with their biases. Scalers, imputers,
encoders and the threshold stay as they are.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx

from fannet.arrays import Floats, Ints
from fannet.errors import InputError
from fannet.model.model import Model
from fannet.model.network.backward import affine_gradients, backpropagate, gather
from fannet.model.network.steps import Affine, Link, Network, Step, as_network
from fannet.model.network.stores import numbers_in, rewritten, stores_of


class _Parameter(NamedTuple):
    """The flat `entries` of a step's `part`, "weight" or "bias", are `factor * values[places]`."""

    part: str
    entries: Ints
    places: Ints
    factor: float


@dataclass(frozen=True, eq=False, kw_only=True)
class _Entrywise(Step):
    """An affine step with a diagonal matrix, such as a scaler, without the matrix product."""

    factor: Floats
    bias: Floats
    divisor: Floats | float

    def evaluate(self, x: Floats) -> Floats:
        return x * (self.factor / self.divisor) + self.bias / self.divisor

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return gradient * (self.factor / self.divisor)

    def carry_error(self, x: Floats, error: Floats) -> Floats:
        return error * np.abs(self.factor / self.divisor)


class Tunable:
    """`initial` holds every stored number that may change. Other `values` are laid out alike."""

    def __init__(self, model: Model) -> None:
        self._onnx_bytes = model.onnx_bytes
        self._original = as_network(model.scorer, "Fine-tuning")
        proto = onnx.load_model_from_string(model.onnx_bytes)
        stores, links = stores_of(proto), _tuned_links(self._original, proto)
        if not any(part == "weight" for _, part in links):
            raise InputError(
                f"{model.name}: has no layer whose weights are stored as plain numbers, so "
                "there is nothing to tune. Export it with constant folding turned on."
            )
        numbers = {link.tensor: numbers_in(stores[link.tensor]) for link in links.values()}
        ends = np.cumsum([0, *map(len, numbers.values())]).tolist()
        self._spans = {name: slice(*ends[k : k + 2]) for k, name in enumerate(numbers)}
        self.initial = np.concatenate(list(numbers.values()))
        self._tuned: dict[int, list[_Parameter]] = {}
        for (position, part), link in links.items():
            entries = np.flatnonzero(link.index >= 0)
            places = self._spans[link.tensor].start + link.index.ravel()[entries]
            self._tuned.setdefault(position, []).append(
                _Parameter(part, entries, places, link.factor)
            )
        self.is_weight = np.zeros(len(self.initial), bool)
        for parameters in self._tuned.values():
            for parameter in parameters:
                self.is_weight[parameter.places] = parameter.part == "weight"
        self._quick = replace(self._original, steps=tuple(map(_quickened, self._original.steps)))

    def network(self, values: Floats) -> Network:
        """The network with these weights, for the engines. Its rounding terms are the old ones."""
        return self._with(self._original, values)

    def differentiable(self, values: Floats) -> Network:
        """The same function, quicker to evaluate, for `gradient`."""
        return self._with(self._quick, values)

    def model(self, values: Floats) -> onnx.ModelProto:
        """The user's model, with these weights in place of its own."""
        numbers = {name: values[span] for name, span in self._spans.items()}
        return rewritten(self._onnx_bytes, numbers)

    def gradient(self, network: Network, trace: list[Floats], on_scores: Floats) -> Floats:
        """Turn a gradient on the scores of `trace` into one on the stored numbers."""
        on_values = backpropagate(network.steps, trace, on_scores, down_to=min(self._tuned) + 1)
        total = np.zeros(len(self.initial))
        for position, parameters in self._tuned.items():
            step = network.steps[position]
            assert isinstance(step, Affine | _Entrywise)
            on_weight, on_bias = affine_gradients(
                gather(trace, step.sources), on_values[position + 1] / step.divisor
            )
            for parameter in parameters:
                whole = on_weight if parameter.part == "weight" else on_bias
                on_entries = parameter.factor * whole.ravel()[parameter.entries]
                total += np.bincount(parameter.places, on_entries, len(total))
        return total

    def step_sizes(self, points: Floats) -> Floats:
        """For each value, a change that moves its layer's results on `points` by their spread.

        One learning rate then suits networks whatever the scale of their inputs and weights.
        """
        trace, sizes = self._original.trace(points), np.full(len(self.initial), np.inf)
        first_layer = min(self._tuned)
        for position, parameters in self._tuned.items():
            spread = float(np.sqrt(trace[position + 1].var(axis=0).mean())) or 1.0
            read = gather(trace, self._original.steps[position].sources)
            typical = np.sqrt(np.mean(read**2, axis=0))
            if position > first_layer:  # a neuron that seldom fires must not get huge steps
                typical = np.maximum(typical, typical.mean())
            for parameter in parameters:
                size = np.full(len(parameter.places), spread / abs(parameter.factor or 1.0))
                if parameter.part == "weight":
                    terms = len(parameter.entries) / trace[position + 1].shape[1]
                    scale = typical[parameter.entries % len(typical)] * np.sqrt(terms)
                    size /= np.where(scale > 0, scale, np.inf)
                np.minimum.at(sizes, parameter.places, size)
                if parameter.part == "weight":  # a pruned weight, or an unused input, stays so
                    sizes[parameter.places[self.initial[parameter.places] == 0]] = 0.0
        return np.where(np.isfinite(sizes), sizes, 0.0)

    def _with(self, network: Network, values: Floats) -> Network:
        steps = list(network.steps)
        for position, parameters in self._tuned.items():
            changes = {}
            for parameter in parameters:
                changes[parameter.part] = getattr(steps[position], parameter.part).copy()
                changes[parameter.part].ravel()[parameter.entries] = (
                    parameter.factor * values[parameter.places]
                )
            steps[position] = replace(steps[position], **changes)
        return replace(network, steps=tuple(steps))


def _tuned_links(network: Network, model: onnx.ModelProto) -> dict[tuple[int, str], Link]:
    """The links to tune, by step and part: every weight, and each bias that follows one."""
    links: dict[tuple[int, str], Link] = {}
    sums: set[int] = set()  # the values that are a tuned product, or an affine function of one
    for position, step in enumerate(network.steps):
        if isinstance(step, Affine) and (step.weight_link or sums.intersection(step.sources)):
            sums.add(position + 1)
            own = {"weight": step.weight_link, "bias": step.bias_link}
            links |= {(position, part): link for part, link in own.items() if link}
    # Exporters store equal constants once. One that also serves elsewhere has to stay.
    readers = Counter(name for node in model.graph.node for name in node.input)
    origins = {name: name for name in stores_of(model)}
    for node in model.graph.node:
        if node.input and node.input[0] in origins and set(node.input) <= origins.keys():
            origins[node.output[0]] = origin = origins[node.input[0]]
            readers[origin] += readers[node.output[0]] - 1
    uses = Counter(link.tensor for link in links.values())
    return {key: link for key, link in links.items() if readers[link.tensor] <= uses[link.tensor]}


def _quickened(step: Step) -> Step:
    if not isinstance(step, Affine) or step.weight_link or len(set(step.weight.shape)) > 1:
        return step
    factor = np.diagonal(step.weight)
    if np.count_nonzero(factor) < np.count_nonzero(step.weight):
        return step
    return _Entrywise(
        operator=step.operator,
        sources=step.sources,
        factor=factor,
        bias=step.bias,
        divisor=step.divisor,
    )
