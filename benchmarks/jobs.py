"""How much faster two jobs are than one: on a table, and on its hardest row alone.

python -m benchmarks.jobs [CASE]     a reference case (default: wdbc) or a folder
"""

import argparse
from time import perf_counter

import pandas as pd

import fannet
from benchmarks import tables
from benchmarks.cases import Case, named


def seconds(case: Case, table: pd.DataFrame, jobs: int) -> float:
    started = perf_counter()
    fannet.certify(case.model, table, jobs=jobs, **case.options)
    return perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", nargs="?", default="wdbc")
    given = parser.parse_args()
    case = named(given.case)
    table = pd.read_csv(case.table)
    seconds(case, table[:1], 1)
    hardest = max(range(len(table)), key=lambda row: seconds(case, table[row : row + 1], 1))
    lines = []
    for name, rows in {"All": table, "The hardest alone": table[hardest : hardest + 1]}.items():
        runs = pd.DataFrame([[seconds(case, rows, jobs) for jobs in (1, 2)] for _ in range(5)])
        one, two = runs.median()
        lines.append([name, one, two, one / two])
    headers = [f"Rows of `{case.name}`", "One job, s", "Two jobs, s", "Times faster"]
    tables.show(pd.DataFrame(lines, columns=headers))


if __name__ == "__main__":
    main()
