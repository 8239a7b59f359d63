"""Time every command and Python call, for each model family, on two tables ten times apart.

    python -m benchmarks.features                                    everything
    python -m benchmarks.features audit predict --family trees       a part, by its first words
    python -m benchmarks.features audit --rows 1000

The tables are jittered copies of the bundled breast-cancer rows, with 11 inputs, of which 3 are
noisy. Each run has one job. A command's time includes start-up, and a Python call is timed warm.
Commands run on the network unless --family names others. Times are CPU seconds, and memory is the
process's peak. Not for Windows.
"""

import argparse
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import skl2onnx
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, PowerTransformer, StandardScaler

import fannet
from benchmarks import cases, tables
from fannet.files import cache_folder

_LINEAR = make_pipeline(StandardScaler(), LogisticRegression())
MODELS = {
    "linear": _LINEAR,
    "network": make_pipeline(StandardScaler(), MLPClassifier((16, 8), random_state=0)),
    "trees": GradientBoostingClassifier(n_estimators=30, random_state=0),
    "smooth": make_pipeline(PowerTransformer(), GaussianNB()),
    "combination": VotingClassifier(
        [("linear", _LINEAR), ("forest", RandomForestClassifier(5, max_depth=3, random_state=0))],
        voting="soft",
    ),
    "black box": make_pipeline(StandardScaler(), Normalizer(), LogisticRegression()),
}
ALL, NETWORK = tuple(MODELS), ("network",)
PROVEN = tuple(family for family in ALL if family != "black box")


class Job(NamedTuple):
    """`code` is a command's arguments, or a Python expression in the names of `_names`.

    longer: how many times the usual rows it gets.
    """

    code: str
    families: tuple[str, ...] = NETWORK
    longer: int = 1


COMMANDS = {
    "--help": Job("--help"),
    "demo": Job("demo --jobs 1"),
    "inspect": Job("inspect {model} {rows}.csv", PROVEN),
    "inspect, xlsx": Job("inspect {model} {rows}.xlsx"),
    "inspect, Parquet": Job("inspect {model} {rows}.parquet"),
    "tolerance": Job("tolerance {model} {rows}.csv {noise} --json", ALL),
    "tolerance --engine smt": Job("tolerance {model} {rows}.csv {narrow} --engine smt"),
    "tolerance --engine smv": Job("tolerance {model} {rows}.csv {narrow} --engine smv"),
    "audit": Job("audit {model} {rows}.csv {noise} --group sex --out {model}-{rows}", ALL),
    "predict": Job("predict {model} {rows}.csv {at} --out answers.csv", PROVEN),
    "compare": Job("compare {model} linear.onnx {rows}.csv {noise} --out compared", PROVEN),
    "check": Job("check {certificate} {model} {rows}.csv --jobs 1", PROVEN),
    "export": Job("export {model} {rows}.csv --row 0 --level 5 --format smt2"),
    "verify": Job("verify {bundled} row.vnnlib --jobs 1"),
    "train": Job("train {rows}.csv --ignore patient,site --out new.onnx"),
    "diversify": Job("diversify {model} {rows}.csv {noisy} --out new.csv"),
    "rebalance": Job("rebalance {model} {rows}.csv {noise} --out new.onnx", PROVEN),
    "fair-svm": Job("fair-svm {rows}.csv --ignore patient,site --group sex --out new.onnx"),
    "install-nusmv": Job("install-nusmv"),
    "reproduce": Job("reproduce iris --repeats 1 --jobs 1"),
}
CALLS = {
    "certify": Job("certify(model, table, **noise).to_frame()", ALL),
    "certify, fitted object": Job("certify(fitted, table, **noise)", ALL),
    "certify, scaler": Job("certify(model, table, scaler='scaler.csv', **noise)", ALL),
    "certify, error sheet": Job("certify(model, table, **sheet)", ALL),
    "certify, search": Job("certify(model, table, **noise | {'engine': 'search'})", PROVEN),
    "audit": Job("audit(model, table, group='sex', **noise).to_dict()", ALL),
    "audit, 100 groups, twice the rows": Job(
        "audit(model, table, group='site', id='patient', **noisy).to_dict()",
        longer=2,
    ),
    "write_report": Job("write_report(audited, 'report')", ALL),
    "predict": Job("predict(model, table, **at).to_frame()", PROVEN),
    "Predictor": Job("[predictor.predict(patient).rows for patient in patients]", PROVEN),
    "compare": Job(
        "compare([model, 'linear.onnx'], table, group='sex', **noise).to_dict()", PROVEN
    ),
    "check": Job("check(certificate, model, f'{len(table)}.csv', jobs=1)", PROVEN),
    "rebalance": Job("rebalance(model, table, **noise)", PROVEN),
    "to_onnx": Job("to_onnx(fitted, 'new.onnx', sample=X)", PROVEN),
    "export": Job("export(model, table, row=0, level=5, format='smt2')"),
    "verify": Job("verify(bundled, 'row.vnnlib', jobs=1)"),
    "train": Job("train(table, ignore=['patient', 'site'])"),
    "diversify": Job("diversify(model, table, **noisy)"),
    "UnbiasedNets": Job("UnbiasedNets(random_state=0).fit_resample(X, table.label)"),
    "FairRobustSVC": Job("FairRobustSVC().fit(X / X.std(), table.label, sensitive_features=X.sex)"),
}

_BUNDLED = cases.named("models/breast_cancer").model
_NOISY = ["mean_radius", "mean_texture", "mean_concavity"]
_SHEET = """feature,noise,shared,event
mean_radius,3%,ruler,
mean_perimeter,3%,ruler,
mean_texture,5%,,
sex,,,switch
"""
_PRELOADED = ["fannet.auditing.run", "pandas", "skl2onnx", "sklearn.ensemble"]
_WARM_UP = 30  # rows
_ROWS_PER_CALL = 10  # a `Predictor` is asked about every tenth patient, one at a time
_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e3  # in the unit of `ru_maxrss`
# A child's peak memory starts from its parent's, so a small process starts each command.
_METER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float


Timer = Callable[[str, str, list[int]], list[Run]]


def _jittered(source: pd.DataFrame, size: int) -> pd.DataFrame:
    """Each patient has two rows, and there are up to 100 sites."""
    random = np.random.default_rng(size)
    table = source.sample(size, replace=True, random_state=random).reset_index(drop=True)
    labels, patients = table.pop("label"), np.arange(size) // 2
    table = (table * random.uniform(0.95, 1.05, table.shape)).round(5)
    sites = [f"site {patient % 100}" for patient in patients]
    return table.assign(sex=patients % 2.0, patient=patients, site=sites, label=labels)


def _inputs(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=["patient", "site", "label"])


def _model_file(family: str) -> str:
    return f"{family.replace(' ', '-')}.onnx"


def write_inputs(sizes: list[int]) -> None:
    """Fit `MODELS`, and write them and the tables to the working folder."""
    source = pd.read_csv(_BUNDLED.with_name("train.csv"))
    for size in sizes:
        table = _jittered(source, size)
        table.to_csv(f"{size}.csv", index=False)
        table.to_excel(f"{size}.xlsx", index=False)
        table.to_parquet(f"{size}.parquet", index=False)
    train = _jittered(source, 300)
    inputs = _inputs(train)
    for family, model in MODELS.items():
        with warnings.catch_warnings(action="ignore"):
            model.fit(inputs, train.label)
        if family in PROVEN:
            fannet.to_onnx(model, _model_file(family), sample=inputs)
        else:
            exported = skl2onnx.to_onnx(model, inputs[:1].astype("f"), options={"zipmap": False})
            Path(_model_file(family)).write_bytes(exported.SerializeToString())
    Path("sheet.csv").write_text(_SHEET)
    # Near the identity, so that the same models serve.
    scaler = pd.DataFrame({"feature": inputs.columns, "mean": -1e-5, "scale": 1.001})
    scaler.to_csv("scaler.csv", index=False)
    Path("row.vnnlib").write_text(fannet.export(_BUNDLED, source, row=0, level=5, format="vnnlib"))


def _certificate(family: str, rows: int) -> Path:
    path = Path(f"{family}-{rows}.cert")
    if not path.exists():
        options = {"features": _NOISY, "max_noise": 10, "jobs": 1}
        fannet.certify(_model_file(family), f"{rows}.csv", certificate=path, **options)
    return path


def time_command(code: str, family: str, sizes: list[int]) -> list[Run]:
    """One run for each size, or just one if the command reads no table."""
    noisy = f"--jobs 1 --features {','.join(_NOISY)}"
    search = "" if family in PROVEN else "--engine search"
    words = {
        "model": _model_file(family),
        "bundled": shlex.quote(str(_BUNDLED)),
        "noisy": noisy,
        "at": f"{noisy} --at 5",
        "noise": f"{noisy} --at 5 --max-noise 10 {search}",
        "narrow": f"--jobs 1 --features {_NOISY[0]} --max-noise 1",
    }
    runs = []
    for rows in sizes if "{rows}" in code else sizes[:1]:
        if "{certificate}" in code:
            words["certificate"] = str(_certificate(family, rows))
        arguments = shlex.split(code.format(rows=rows, **words))
        metered = [sys.executable, "-c", _METER, sys.executable, "-m", "fannet", *arguments]
        run = subprocess.run(metered, capture_output=True, text=True)
        if run.returncode:
            raise SystemExit(f"fannet {shlex.join(arguments)} failed:\n{run.stderr}")
        seconds, memory = map(float, run.stdout.split())
        runs.append(Run(seconds, memory / _MEGABYTE))
    return runs


def _names(code: str, family: str, fitted: Any, rows: int) -> dict[str, Any]:
    """What a call may use. Whatever takes time to make is made only if `code` names it."""
    model, table = _model_file(family), pd.read_csv(f"{rows}.csv")
    engine = {"jobs": 1} if family in PROVEN else {"jobs": 1, "engine": "search"}
    noisy = engine | {"features": _NOISY}
    at = noisy | {"at": 5}
    names = {"model": model, "fitted": fitted, "bundled": _BUNDLED, "table": table}
    names |= {"X": _inputs(table), "noisy": noisy, "at": at, "noise": at | {"max_noise": 10}}
    names["sheet"] = engine | {"noise_file": "sheet.csv", "step": 20}
    if "audited" in code:
        names["audited"] = fannet.audit(model, table, group="sex", **names["noise"])
    if "certificate" in code:
        names["certificate"] = _certificate(family, rows)
    if "predictor" in code:
        names["predictor"] = fannet.Predictor(model, **at)
        names["patients"] = _inputs(table)[::_ROWS_PER_CALL].to_dict("records")
    return names | {name: getattr(fannet, name) for name in fannet.__all__ if f"{name}(" in code}


def _warm_runs(code: str, family: str, fitted: Any, sizes: list[int]) -> list[Run]:
    runs = []
    for rows in [_WARM_UP, *sizes]:
        names = _names(code, family, fitted, rows)
        started = process_time()
        eval(code, names)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        runs.append(Run(process_time() - started, peak / _MEGABYTE))
    return runs[1:]


def time_call(code: str, family: str, sizes: list[int]) -> list[Run]:
    """In a process of its own, for its peak memory, forked from one that has done the imports."""
    context = get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_warm_runs, code, family, MODELS[family], sizes).result()


def _once_compiled(timer: Timer, job: Job, family: str, sizes: list[int]) -> list[Run]:
    """Runs that had to compile a loop are made again."""
    sizes, cached = [job.longer * rows for rows in sizes], set(cache_folder().rglob("*"))
    runs = timer(job.code, family, sizes)
    return runs if set(cache_folder().rglob("*")) <= cached else timer(job.code, family, sizes)


def _line(title: str, found: dict[str, list[Run]]) -> dict[str, str]:
    """A line of the table: each family's seconds at both sizes, and the worst of them all."""
    code, comma, variant = title.partition(",")
    line = {"Job": f"`{code}`{comma}{variant}"} | dict.fromkeys(ALL, "")
    for family, runs in found.items():
        line[family] = ", ".join(f"{run.seconds:.2f}" for run in runs)
    growths = [runs[1].seconds / runs[0].seconds for runs in found.values() if len(runs) == 2]
    line["Most growth"] = f"{max(growths):.1f}" if growths else ""
    line["Peak MB"] = f"{max(runs[-1].megabytes for runs in found.values()):.0f}"
    return line


def measure(names: list[str], families: list[str] | None, sizes: list[int]) -> pd.DataFrame:
    lines = []
    kinds = [("fannet {}", COMMANDS, time_command, NETWORK), ("fannet.{}", CALLS, time_call, ALL)]
    for title, jobs, timer, usual in kinds:
        for name, job in jobs.items():
            if names and not name.startswith(tuple(names)):
                continue
            found = {}
            for family in job.families:
                if family in (families or usual):
                    found[family] = runs = _once_compiled(timer, job, family, sizes)
                    cells = "".join(f"{run.seconds:8.2f} s{run.megabytes:5.0f} MB" for run in runs)
                    print(f"{title.format(name):42}{family:12}{cells}", flush=True)
            if found:
                lines.append(_line(title.format(name), found))
    return pd.DataFrame(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="only the commands and calls that start so")
    parser.add_argument("--family", nargs="+", choices=ALL, help="only these model families")
    parser.add_argument("--rows", type=int, default=100, help="the rows of the small table")
    given = parser.parse_args()
    if unknown := [n for n in given.names if not any(j.startswith(n) for j in COMMANDS | CALLS)]:
        parser.error(f"no command or call starts with {unknown[0]!r}")
    sizes = [given.rows, 10 * given.rows]
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs([_WARM_UP, *sizes, *(2 * rows for rows in sizes)])
        table = measure(given.names, given.family, sizes)
    print(f"CPU seconds for {sizes[0]:,} rows and for {sizes[1]:,}")
    tables.show(table)


if __name__ == "__main__":
    main()
