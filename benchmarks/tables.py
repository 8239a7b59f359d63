"""Prints a benchmark's table."""

import pandas as pd


def show(table: pd.DataFrame) -> None:
    rule = "|---|" + "--:|" * (len(table.columns) - 1)
    head, *body = (
        f"| {' | '.join(map(_cell, line))} |"
        for line in [table.columns, *table.itertuples(index=False)]
    )
    print(head, rule, *body, sep="\n")


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
