"""Time `fannet.verify`, warm, on the ACAS Xu instances of VNN-COMP 2021.

python -m benchmarks.acasxu [--every 6] [--jobs 1]

Times are CPU seconds, summed over the jobs.
"""

import argparse
from time import process_time

import pandas as pd

import fannet
from benchmarks import tables
from benchmarks.cases import reference_folder

_LIMIT = 116  # seconds, as in the competition


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--every", type=int, default=1, help="take only every Nth instance")
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    if (reference := reference_folder()) is None:
        raise SystemExit("Skipped: FANNET_REFERENCE_DIR is not set.")
    folder = reference / "acasxu"
    instances = pd.read_csv(folder / "instances.csv")[:: given.every]

    def timed(model: str, wanted: str) -> tuple[str, float]:
        started = process_time()
        found = fannet.verify(folder / model, folder / wanted, timeout=_LIMIT, jobs=given.jobs)
        return found.answer, process_time() - started

    pairs = list(zip(instances["model"], instances["property"], strict=True))
    timed(*pairs[0])
    instances["answer"], instances["seconds"] = zip(*(timed(*pair) for pair in pairs), strict=True)
    wrong = instances[instances.answer != instances.expected]
    print(instances.nlargest(5, "seconds").to_string(index=False, float_format="{:.2f}".format))
    line = {
        "Instances": len(instances),
        "Answered as agreed": len(instances) - len(wrong),
        "All together": instances.seconds.sum(),
        "Median": instances.seconds.median(),
        "Slowest": instances.seconds.max(),
    }
    tables.show(pd.DataFrame([line]))
    if len(wrong):
        raise SystemExit(wrong.to_string(index=False))


if __name__ == "__main__":
    main()
