"""Counting, and the whole audit, against enumerating the grid in onnxruntime on one thread.

    python -m benchmarks.counting [CASE ...]

The cases are the bundled Iris model and, under FANNET_REFERENCE_DIR, leukemia, iris and heart.
Times are CPU seconds, the best of three warm runs. A whole enumeration takes from a minute to
hours, so 1,000 slices of one row are timed and scaled to all correct rows. Only
onnxruntime's own calls are timed: building the inputs and tallying the labels are left out.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from time import process_time

import numpy as np
import onnxruntime
import pandas as pd

import fannet
from benchmarks import tables
from fannet.counting import count_flips
from fannet.files import bundled_folder
from fannet.study.study import Study

NOISY = {"heart": "trestbps,chol,thalach,oldpeak"}


def best_time(run: Callable[[], object]) -> float:
    run()
    times = []
    for _ in range(3):
        started = process_time()
        run()
        times.append(process_time() - started)
    return min(times)


def enumeration_time(study: Study) -> float:
    """With slices of two axes, which stay in the cache and so are the quickest."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(study.model.onnx_bytes, settings)
    top, noisy = study.levels.top, list(study.plan.sizes)
    vectors = np.zeros(((2 * top + 1) ** 2, study.model.scorer.inputs))
    vectors[:, noisy[:2]] = np.indices((2 * top + 1,) * 2).reshape(2, -1).T - top
    points = study.region.points(int(study.correct.argmax()), vectors).astype(np.float32)
    feed, outputs = {session.get_inputs()[0].name: points}, [session.get_outputs()[0].name]
    timed = 1000
    seconds = best_time(lambda: [len(session.run(outputs, feed)) for _ in range(timed)])
    return seconds / timed * (2 * top + 1) ** (len(noisy) - 2) * study.correct.sum()


def compare(name: str, folder: Path) -> dict[str, object]:
    files, options = (folder / "model.onnx", folder / "test.csv"), {"features": NOISY.get(name)}
    result = fannet.certify(*files, jobs=1, **options)
    study, outcomes = result.study, result.outcomes
    counting = best_time(lambda: count_flips(study, outcomes).method)
    peer = enumeration_time(study)
    audit = best_time(lambda: fannet.audit(*files, jobs=1, **options))
    return {
        "Case": f"`{name}`",
        "Method": count_flips(study, outcomes).method,
        "Enumerating": peer,
        "Counting": counting,
        "Counting, times faster": peer / counting,
        "Audit": audit,
        "Audit, times faster": peer / audit,
    }


def main() -> None:
    cases = {"bundled": bundled_folder("models") / "iris"}
    if reference := os.environ.get("FANNET_REFERENCE_DIR"):
        cases |= {name: Path(reference, "cases", name) for name in ("leukemia", "iris", "heart")}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; default: all")
    given = parser.parse_args()
    chosen = given.cases or cases
    if unknown := [name for name in chosen if name not in cases]:
        parser.error(f"no case {unknown[0]!r}; is FANNET_REFERENCE_DIR set?")
    lines = [compare(name, cases[name]) for name in chosen]
    tables.show(pd.DataFrame(lines))


if __name__ == "__main__":
    main()
