"""Checks fannet's proofs against a dense scan of the user's own model on the user's own cells.

`FANNET_DIFFERENTIAL_SEEDS=0:1000 pytest tests/differential` runs more seeds than the default.
"""

import itertools
import os
from unittest import mock

import numpy as np
import pandas as pd

import fannet


def seeds(default=36):
    """The range in FANNET_DIFFERENTIAL_SEEDS, such as `0:1000`, or the first `default` seeds."""
    first, end = os.environ.get("FANNET_DIFFERENTIAL_SEEDS", f"0:{default}").split(":")
    return range(int(first), int(end))


def attack_switch(on):
    """With the attack off, no counterexample found beforehand can hide a wrong proof."""
    return mock.patch("fannet.engines.native.engine.NativeEngine.attack_first", on)


def offsets(width, random):
    """Points of the cube from -1 to 1: its corners, a line along each axis, and random points."""
    if width <= 7:
        corners = np.array(list(itertools.product([-1.0, 1.0], repeat=width)))
    else:
        corners = random.choice([-1.0, 1.0], (128, width))
    axes = np.kron(np.eye(width), np.linspace(-1, 1, 41)[:, None])
    inside = random.uniform(-1, 1, (200, width))
    faces = np.clip(random.uniform(-2, 2, (200, width)), -1, 1)
    return np.vstack([corners, axes, inside, faces])


def scan(predict, rows, levels, noisy, noise):
    """Noisy copies of `rows` within their `levels`, each with its row's index, and their labels."""
    moves = offsets(len(noisy), np.random.default_rng(0))
    cells = rows[noisy].to_numpy(float)
    sizes = np.abs(cells) / 100 if noise == "relative" else np.ones_like(cells)
    radii = sizes * np.asarray(levels)[:, None]
    copies = rows.iloc[np.repeat(np.arange(len(rows)), len(moves))].copy()
    copies[noisy] = (cells[:, None] + radii[:, None] * moves).reshape(-1, len(noisy))
    return copies, np.asarray(predict(copies)).astype(str)


def check_proofs(model, predict, rows, noisy, *, noise="relative", **options):
    """Certify `model` with the attack on and off, and fail if the scan refutes a proof.

    predict: the user's own model, from a DataFrame like `rows` to labels as fannet names them.
    rows: the cells, without labels. Each row is labelled as `predict` labels it.
    noisy: the columns that the scan moves. fannet must take them as noisy too.
    noise: "relative" or "absolute". Other options go to `fannet.certify`.

    Returns the number of proofs that were scanned. A refusal raises `fannet.InputError`.
    """
    rows = rows.reset_index(drop=True)
    labels = np.asarray(predict(rows)).astype(str)
    table, proven = rows.assign(label=labels), []
    for attack in (True, False):
        with attack_switch(attack):
            result = fannet.certify(model, table, label="label", noise=noise, jobs=1, **options)
        proven.append(result.to_frame()["tolerance"])

    # A proof at a level covers the lower ones, so equal claims are scanned once.
    claims = pd.concat(proven).dropna().rename_axis("row").reset_index().drop_duplicates()
    if claims.empty:
        return 0
    copies, found = scan(predict, rows.loc[claims["row"]], claims["tolerance"], noisy, noise)
    wrong = found != labels[copies.index]
    assert not wrong.any(), (
        f"The model changes its label inside a proven box.\n{claims}\n{copies[wrong].head()}"
    )
    return len(claims)
