"""The tables of `docs/reproduction.md`, from the output folders of `fannet reproduce`.

    python -m benchmarks.reproduction fannet-iris fannet-digits --write

The sentences round the tables are not written for you: read them against the new figures.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import tables
from fannet.experiments.comparison import DELETION, GENERATION

Record = dict[str, Any]

_VERDICTS = {True: "Holds", False: "Does not hold", None: "Not settled"}


def grid(table: Record) -> pd.DataFrame:
    frame = pd.DataFrame(table["rows"], columns=table["headers"])
    frame = frame.rename(columns={name: f"`{name}`" for name in ("b_r", "b_r_replay")})
    return frame.replace(r"\*", r"\\*", regex=True)


def both_protocols(record: Record) -> pd.DataFrame:
    """The paper's B_R beside ours, and the accuracy, under each protocol."""
    paper, clean = (grid(table).set_index("Method") for table in record["tables"].values())
    joined = paper[["Paper's B_R"]].copy()
    for protocol, own in (("Paper", paper), ("Clean", clean)):
        joined[f"{protocol} protocol, B_R"] = own["`b_r_replay`"]
        joined[f"{protocol} protocol, accuracy %"] = own["Accuracy %"]
    return joined.reset_index()


def verdicts(record: Record) -> pd.DataFrame:
    lines: dict[str, dict[str, str]] = {}
    for claim in record["claims"]:
        line = lines.setdefault(claim["statement"], {"Claim": claim["statement"]})
        line[f"{claim['protocol'].capitalize()} protocol"] = _VERDICTS[claim["holds"]]
    return pd.DataFrame(lines.values())


def across_data_sets(record: Record, header: str) -> pd.DataFrame:
    """One figure of every repair, with a column for each data set."""
    columns = {
        table["title"].split(",")[0]: grid(table).set_index("Method")[header]
        for table in record["tables"].values()
    }
    return pd.DataFrame(columns).reset_index()


def page_tables(record: Record) -> Iterator[tuple[str, pd.DataFrame]]:
    name = record["experiment"]
    if name == "mitigation":
        yield "worst class", across_data_sets(record, "Worst class, %")
        yield "accuracy", across_data_sets(record, "Accuracy, %")
    elif name == "arrhythmia":
        yield name, grid(record["tables"]["models"])
    elif name == "digits":
        yield name, grid(record["tables"]["digits"])
    elif name == "ablation":
        table = both_protocols(record).drop(columns="Paper's B_R")
        yield name, table[table["Method"].isin([GENERATION, DELETION])]
    else:
        yield name, both_protocols(record)
        yield f"{name} claims", verdicts(record)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    tables.add_write_option(parser)
    given = parser.parse_args()
    for folder in given.folders:
        files = list(folder.glob("*.json"))
        if not files:
            parser.error(f"{folder} holds no result of `fannet reproduce`")
        for file in files:
            for name, table in page_tables(json.loads(file.read_text("utf-8"))):
                tables.show(name, table, given.write, tables.REPRODUCTION)


if __name__ == "__main__":
    main()
