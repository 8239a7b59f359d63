import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import fannet
from fannet import InputError
from fannet.certifying import cluster
from tests import scales
from tests.auditing import clinic
from tests.certifying.certificates.editing import FILES

distributed = pytest.importorskip("distributed")


def local_cluster(folder, **settings):
    return distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        threads_per_worker=1,
        local_directory=str(folder),
        **settings,
    )


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A cluster within this process, which is quick to start."""
    with local_cluster(tmp_path_factory.mktemp("dask"), n_workers=2, processes=False) as workers:
        yield workers.scheduler_address


def test_two_workers_give_the_local_result_though_one_is_killed(tmp_path):
    local = fannet.certify(*FILES, jobs=1).to_dict()
    with local_cluster(tmp_path, n_workers=2) as workers, workers.get_client() as client:
        pids, killed = client.run(os.getpid), []

        def kill_midway(done, total):
            if done == 10:  # the worker with the most results, which has the model too
                held = client.has_what()
                killed.append(pids[max(held, key=lambda worker: len(held[worker]))])
                os.kill(killed[0], signal.SIGKILL)

        options = {"scheduler": workers.scheduler_address, "certificate": tmp_path / "run.cert"}
        assert fannet.certify(*FILES, progress=kill_midway, **options).to_dict() == local
    assert killed
    assert fannet.check(tmp_path / "run.cert", *FILES)


def test_an_audit_on_a_cluster_with_a_journal(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_TASKS", 3)
    table = clinic.table(clinic.rows(6, 3, "A") + clinic.rows(6, 2, "B"))
    inputs, options = (scales.model(), table), {"group": "site", "max_noise": 10}
    local = fannet.audit(*inputs, **options).to_dict()
    for _ in range(2):
        assert fannet.audit(*inputs, **options, scheduler=address, out=tmp_path).to_dict() == local


def test_a_client_of_the_callers_stays_open(address):
    with distributed.Client(address, set_as_default=False) as client:
        result = fannet.certify(scales.model(), scales.frame(), scheduler=client)
        assert (scales.tolerances(result), client.status) == (scales.TOLERANCES, "running")


def test_a_worker_refuses_the_tasks_of_another_release():
    with pytest.raises(InputError, match="the same release everywhere"):
        cluster._unpack("0.0.0", b"")


def test_no_scheduler_is_bad_input(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot connect"):
            fannet.certify(
                scales.model(), scales.frame(), scheduler=f"127.0.0.1:{deaf.getsockname()[1]}"
            )


def test_a_failure_on_a_worker_is_one_message(address, monkeypatch):
    def out_of_memory(*_, **__):
        raise MemoryError

    monkeypatch.setattr(cluster, "search_rows", out_of_memory)
    with pytest.raises(fannet.FannetError, match="the cluster failed: MemoryError"):
        fannet.certify(scales.model(), scales.frame(), scheduler=address)


def test_a_failure_on_a_worker_quotes_no_values(address, monkeypatch):
    monkeypatch.setattr(cluster, "search_rows", lambda *_, **__: float("glucose 187.25"))
    with pytest.raises(fannet.FannetError, match=r"the cluster failed: ValueError$"):
        fannet.certify(scales.model(), scales.frame(), scheduler=address)


def test_a_cluster_that_loses_its_last_worker_says_so_and_goes_on_with_a_new_one(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(cluster, "_WATCH_SECONDS", 0.02)
    started, worker_lost, search_rows = threading.Event(), threading.Event(), cluster.search_rows

    def held_search(*given, **named):
        started.set()
        worker_lost.wait(60)
        return search_rows(*given, **named)

    def said_so():
        for _ in range(3000):
            if "no workers left" in caplog.text:
                return True
            time.sleep(0.01)
        return False

    monkeypatch.setattr(cluster, "search_rows", held_search)
    with ThreadPoolExecutor() as pool, local_cluster(tmp_path, n_workers=1, processes=False) as own:
        inputs = scales.model(), scales.frame()
        run = pool.submit(fannet.certify, *inputs, scheduler=own.scheduler_address)
        assert started.wait(60)
        own.sync(own.workers[0].close, executor_wait=False)
        told = said_so()
        worker_lost.set()
        own.scale(2)
        assert scales.tolerances(run.result(120)) == scales.TOLERANCES
    assert told
    assert caplog.text.count("no workers left") == 1
