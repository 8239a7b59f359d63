"""The checker's bounds against sampled points, and against the engine's records."""

from fractions import Fraction

import numpy as np
import pytest

from fannet.engines.native.engine import NativeEngine
from fannet.engines.protocol import Answer, Query, Unsafe
from fannet.model.network.activations import LeakyRelu, Relu, Sigmoid, Tanh
from fannet.model.network.layers import RELU, TANH
from fannet.model.network.steps import Network
from fannet.proofs import record
from fannet.proofs.intervals import Intervals
from fannet.proofs.lagrangian import lower_bounds
from fannet.proofs.walk import Claim, Cut, ProofError
from tests.engines.corpus import affine, box, chain, every_point
from tests.proofs.checking import check_one

BENDS = [(Relu, {}), (Tanh, {}), (Sigmoid, {}), (LeakyRelu, {"slope": 0.1})]


def mixed_network(seed, width=7):
    """Three inputs, two layers of activations and a skip connection, then three outputs."""
    random, steps = np.random.default_rng(seed), []
    for columns, (bend, more) in zip(
        (3, width), (BENDS[seed % 4], BENDS[seed // 4 % 4]), strict=True
    ):
        steps.append(
            affine(random.normal(size=(width, columns)), random.normal(size=width), len(steps))
        )
        steps.append(bend(operator="", sources=(len(steps),), **more))
    steps.append(affine(random.normal(size=(3, width + 3)), random.normal(size=3), 4, 0))
    return Network(3, tuple(steps))


def sums_at(layers, points):
    z = np.zeros((len(points), layers.starts[-1]))
    z[:, :3] = points
    for read, first, end in zip(
        layers.reads[1:], layers.starts[1:], layers.starts[2:], strict=False
    ):
        h = np.select([layers.kind == RELU, layers.kind == TANH], [np.maximum(z, 0), np.tanh(z)], z)
        z[:, first:end] = h[:, read:first] @ layers.weight[first:end, : first - read].T
        z[:, first:end] += layers.bias[first:end]
    return z


@pytest.mark.parametrize("seed", range(16))
def test_any_multipliers_give_a_true_bound(seed):
    """The bounds in force are the samples' own extremes, so that little slack hides a fault."""
    random, intervals = np.random.default_rng(seed), Intervals(mixed_network(seed))
    layers, region = intervals.layers, box(random.normal(size=3), 0.01 * 3 ** (seed % 5), 4)
    z, top = sums_at(layers, every_point(region, 4)), len(layers.starts) - 2
    bounds, units = np.array([z.min(axis=0), z.max(axis=0)]), z.shape[1]
    enclosure = intervals.enclose(bounds[None], region.rounding, top)
    assert (enclosure.lower[:, 3:] <= z[:, 3:]).all()
    assert (enclosure.upper[:, 3:] >= z[:, 3:]).all()

    claims, truths = [], []
    relus = [unit for unit in range(*layers.starts[1:3]) if layers.kind[unit] == RELU]
    for _ in range(300):
        unit, sign, scale = random.integers(units), random.choice([-1.0, 1.0]), random.random() ** 6
        given = np.where(
            random.random(units + 2) < 0.3, scale * random.normal(size=units + 2), np.nan
        )
        given[units:] = scale * random.random(2)
        cuts = [Cut(i, random.random(3).round(), scale) for i in relus if random.random() < 0.3]
        claims.append(Claim(0, top, unit, sign, 0.0, bounds, given, cuts))
        truths.append((sign * z[:, unit] + (z[:, [-2]] - z[:, [-3, -1]]) @ given[units:]).min())
    error, mass = (np.repeat(part, len(claims), axis=0) for part in enclosure[2:4])
    with np.errstate(all="ignore"):
        found = lower_bounds(layers, claims, np.ones(len(claims), int), error, mass)
    assert (found <= truths).all()
    assert (truths - found < 1e-3).any()


@pytest.mark.parametrize("seed", range(20))
def test_rounding_is_outward_where_large_terms_cancel(seed):
    random = np.random.default_rng(seed)
    first = random.normal(size=(6, 4)) * 10.0 ** random.integers(8, size=(6, 4))
    second, x = random.normal(size=(2, 6)), random.normal(size=4)
    offset = -(second @ first @ x)
    network = Network(
        4, (affine(first, np.zeros(6), 0, divisor=3.0), affine(second, offset / 3, 1))
    )
    exact = np.vectorize(Fraction, otypes=[object])
    truth = exact(second) @ (exact(first) @ exact(x)) / 3 + exact(offset / 3)

    intervals, bounds = Intervals(network), np.tile([*x, 0, 0], (2, 1))
    enclosure = intervals.enclose(bounds[None], np.zeros(4), 1)
    assert all(exact(enclosure.lower[0, 4:]) < truth) and all(truth < exact(enclosure.upper[0, 4:]))
    claim = Claim(0, 1, 0, 0.0, 0.0, bounds, np.array([*[np.nan] * 6, 1.0]), [])
    (found,) = lower_bounds(
        intervals.layers, [claim], np.zeros(1, int), enclosure.error, enclosure.mass
    )
    assert 0 < truth[0] - truth[1] - Fraction(found) < 1e-4


def last_proof(network, centre, grid):
    """The label, the engine's proof of the widest box that it can prove, and the next box."""
    label, engine, proven = network.evaluate(centre[None]).argmax(), NativeEngine(network), None
    for level in range(1, 25):
        region = box(centre, 0.15, level, grid=grid)
        query = Query(region, Unsafe.outscored(label, network.outputs), seconds=5, record=True)
        ((_, reply),) = engine.decide_each([query])
        if reply.answer is not Answer.PROVEN:
            return label, proven, region if reply.answer is Answer.WITNESS else None
        proven = region, reply.proof
    return label, proven, None


@pytest.mark.parametrize("grid", [False, True])
def test_a_proof_checks_and_no_change_to_it_proves_an_unsafe_box(grid):
    random, refused = np.random.default_rng(1), 0
    for seed in range(16):
        network = mixed_network(seed, 9)
        label, proven, unsafe = last_proof(network, random.normal(size=3), grid)
        if proven is None:
            continue
        region, proof = proven
        assert check_one(network, region, label, [proof])
        operations, indices, numbers = record.unpack(proof)
        for share in (0, 0.01, 0.1, 1) if unsafe else ():
            changed = numbers * (1 + share * random.normal(size=len(numbers)) * (operations == 0))
            with pytest.raises(ProofError):
                check_one(network, unsafe, label, [record.pack(indices * 16 + operations, changed)])
            refused += 1
    assert refused >= 40


def test_dead_neurons_of_a_float64_network_keep_their_exact_zeros():
    dead = chain(([[1], [1e-250]], [-9, 0]), ([[1, 0], [0, 1]], [0, 0]), ([[1, 1], [0, 0]], [1, 0]))
    network = Network(1, dead.steps, "float64")
    label, (region, proof), _ = last_proof(network, np.ones(1), False)
    assert check_one(network, region, label, [proof])
