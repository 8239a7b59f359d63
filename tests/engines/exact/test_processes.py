"""Solvers that are stopped, killed or orphaned."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from fannet.engines.protocol import Answer, Query
from fannet.engines.registry import open_engine
from tests.engines.corpus import at_most, box, chain
from tests.nusmv import engines

pytest_plugins = ["tests.nusmv"]
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses signals")


def hard():
    """Two copies of a layer that cancel, which neither bounds nor a solver can soon see."""
    weight = np.random.default_rng(0).normal(size=(25, 12))
    network = chain((np.vstack([weight, weight]), np.zeros(50)), ([[1] * 25 + [-1] * 25], [1]))
    return network, Query(box(np.zeros(12), 0.2, 5), at_most(0))


def solver_processes(parent, engine_name, earlier=()):
    """Waits until the solver runs. NuSMV is a child of its worker."""
    for _ in range(3000):
        for child in set(parent.children()) - set(earlier):
            if f"fannet.engines.{engine_name}.worker" in " ".join(child.cmdline()):
                found = [child, *child.children()]
                if len(found) == (2 if engine_name == "smv" else 1):
                    return found
        time.sleep(0.01)
    raise AssertionError("the solver never started")


def assert_ended(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(3000):
        if not any(map(alive, processes)):
            return
        time.sleep(0.01)
    raise AssertionError("a solver was left behind")


@pytest.fixture
def once_running(engine_name):
    """Calls a function with the solver's processes once they run, and checks that they end."""
    me, seen, threads = psutil.Process(), [], []
    earlier = me.children()

    def watch(act):
        def wait_and_act():
            seen.extend(solver_processes(me, engine_name, earlier))
            act(seen)

        threads.append(threading.Thread(target=wait_and_act))
        threads[0].start()

    yield watch
    threads[0].join()
    assert seen
    assert_ended(seen)


@engines("smt", "smv")
def test_time_runs_out(engine_name):
    network, query = hard()
    earlier = psutil.Process().children()
    [(_, reply)] = open_engine(engine_name, network).decide_each([query._replace(seconds=0.7)])
    assert reply.answer is Answer.TIMEOUT
    assert psutil.Process().children() == earlier


@engines("smt", "smv")
def test_a_killed_solver_leaves_its_query_open_and_the_next_is_answered(engine_name, once_running):
    network, query = hard()
    once_running(lambda processes: processes[-1].kill())
    easy = query._replace(box=box(np.ones(12), np.eye(12)[0], 1), unsafe=at_most(2))
    (_, killed), (_, following) = open_engine(engine_name, network).decide_each([query, easy])
    assert killed.answer is Answer.UNKNOWN
    assert "ended by signal 9" in killed.reason
    assert following.answer is Answer.WITNESS


@engines("smt", "smv")
def test_closing_stops_the_solver(engine_name, once_running):
    network, query = hard()
    running = threading.Event()
    once_running(lambda _: running.set())
    replies = open_engine(engine_name, network).decide_each(
        [query._replace(unsafe=at_most(-1e9)), query]
    )
    assert next(replies)[1].answer is Answer.PROVEN
    assert running.wait(30)
    replies.close()


@engines("smt", "smv")
@pytest.mark.parametrize("ending", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_nothing_outlives_the_parent(engine_name, ending, tmp_path):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from tests.engines.exact.test_processes import hard, open_engine\n"
        f"network, query = hard(); list(open_engine({engine_name!r}, network).decide_each([query]))"
    )
    root, scratch = Path(__file__).parents[3], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], cwd=root, env=scratch) as parent:
        try:
            processes = solver_processes(psutil.Process(parent.pid), engine_name)
            parent.send_signal(ending)
            parent.wait(30)
        finally:
            parent.kill()
    assert_ended(processes)
    assert not list(tmp_path.glob("fannet-*"))
