"""Journal lines with no `reading` rest on `is_read_as_at_first`, so it must stay true."""

import json

import pytest

from fannet.analysis.journal import is_read_as_at_first, reading_key
from fannet.network.loading import load_classifier
from tests.network.graphs import EXPORTS

AT_FIRST = json.loads((EXPORTS.parent / "formats" / "1" / "readings.json").read_text("utf-8"))


@pytest.mark.parametrize("name", AT_FIRST)
def test_a_model_that_is_read_differently_is_marked_as_revised(name):
    classifier = load_classifier(EXPORTS / name)
    assert is_read_as_at_first(classifier) == (reading_key(classifier) == AT_FIRST[name])
