"""Tables for the model of `tests.scales`, with chosen tolerances."""

import pandas as pd

import fannet
from tests import scales

WRONG = None


def table(rows):
    """From `(label, tolerance, site)`. A tolerance of `WRONG` makes a misclassified row."""
    lines = []
    for label, tolerance, site in rows:
        lead = -5.5 if tolerance is WRONG else tolerance + 0.5
        lead *= 1 if label == "left" else -1
        lines.append({"a": 100 + lead, "b": 100 - lead, "site": site, "label": label})
    return pd.DataFrame(lines)


def rows(count, tolerance, site="A", labels=scales.CLASSES):
    return [(label, tolerance, site) for label in labels] * count


def audit(chosen, **options):
    return fannet.audit(scales.model(), table(chosen), **({"jobs": 1, "max_noise": 10} | options))
