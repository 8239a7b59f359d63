"""The same queries through all three engines."""

from itertools import groupby

import numpy as np
import pytest

from fannet.engines.protocol import Answer
from fannet.engines.registry import open_engine
from tests.engines.corpus import CORPUS, box, near_misses, on_grid, random_network
from tests.nusmv import engines

pytest_plugins = ["tests.nusmv"]

ANSWERS = {
    "safe": {Answer.PROVEN},
    "unsafe": {Answer.WITNESS},
    "tie": {Answer.CLOSE, Answer.WITNESS},
}


def decide(name, network, queries):
    """In batches of queries that have the same whole-number inputs."""
    engine, found = open_engine(name, network), []
    for _, batch in groupby(queries, key=lambda query: query.box.whole.tolist()):
        replies = dict(engine.decide_each(list(batch)))
        found += [replies[position] for position in sorted(replies)]
    return found


def assert_unsafe_point(network, query, point):
    assert np.array_equal(query.box.nearest(point), point)
    assert query.unsafe.margin(network.evaluate(point[None]))[0] <= 1e-6


@engines("native", "smt", "smv")
def test_known_answers(engine_name):
    corpus = [known for known in CORPUS if engine_name != "smv" or on_grid(known.query)]
    corpus.sort(key=lambda known: id(known.network))
    for network, group in groupby(corpus, key=lambda known: known.network):
        cases = list(group)
        replies = decide(engine_name, network, [known.query for known in cases])
        for known, reply in zip(cases, replies, strict=True):
            assert reply.answer in ANSWERS[known.answer], (known.name, reply)
            if known.answer != "safe":
                assert_unsafe_point(network, known.query, reply.point)


@engines("native", "smt", "smv")
@pytest.mark.parametrize("seed", range(3))
def test_random_networks_match_enumeration(engine_name, seed):
    network = random_network(seed)
    queries = near_misses(network, seed)
    safe, unsafe = decide(engine_name, network, queries)
    assert (safe.answer, unsafe.answer) == (Answer.PROVEN, Answer.WITNESS)
    assert_unsafe_point(network, queries[1], unsafe.point)


@pytest.mark.parametrize("seed", range(3, 6))
def test_native_and_z3_agree_on_real_noise(seed):
    network = random_network(seed)
    query = near_misses(network, seed)[0]
    queries = [
        query._replace(box=box(query.box.centre, 0.2, level, grid=False))
        for level in (1, 3, 4, 5, 20)
    ]
    native, z3 = ([v.answer for v in decide(name, network, queries)] for name in ("native", "smt"))
    assert native == z3
    assert {Answer.PROVEN, Answer.WITNESS} == set(z3)
