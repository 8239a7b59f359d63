"""What fannet reads in a model and a table, with no search."""

from dataclasses import dataclass
from typing import Any

from fannet.arrays import Ints
from fannet.data.reading import TableSource
from fannet.engines.registry import ENGINES, open_engine
from fannet.errors import FannetError
from fannet.model.loading import load_model
from fannet.model.model import Model
from fannet.reported import Record, Reported
from fannet.study import cautions
from fannet.study.agreement import ROWS_COMPARED
from fannet.study.inputs import Inputs, read_inputs
from fannet.study.options import Options
from fannet.study.study import UNLABELLED, labels_and_predictions


@dataclass(frozen=True, eq=False)
class MatchedTable:
    """A table as the model takes it. `labels` and `predicted` are class positions."""

    inputs: Inputs
    labels: Ints
    predicted: Ints

    @property
    def correct(self) -> int:
        return int((self.labels == self.predicted).sum())

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self.inputs.labelled:
            return (UNLABELLED,)
        return cautions.accuracy_warnings(self.labels, self.predicted)

    @property
    def notes(self) -> tuple[str, ...]:
        columns = self.inputs.model.columns
        numeric = [j for j, c in enumerate(columns) if c.used and c.kind != "category"]
        return (
            *self.inputs.table.notes,
            *cautions.code_notes(self.inputs, numeric),
            *cautions.category_notes(self.inputs),
        )


@dataclass(frozen=True, eq=False)
class Inspection(Reported):
    """engines: for each one, why it cannot take the model, or None if it can."""

    report_module = "inspection"

    model: Model
    engines: dict[str, str | None]
    rows: MatchedTable | None

    @property
    def layers(self) -> list[Record]:
        return self.model.scorer.outline()


def inspect_model(model: Any, data: "TableSource | None", options: Options) -> Inspection:
    if data is None:
        classifier = load_model(model, threshold=options.threshold, classes=options.classes)
        rows = None
    else:
        inputs = read_inputs(model, data, options)
        classifier, rows = inputs.model, MatchedTable(inputs, *labels_and_predictions(inputs))
        classifier.check_agreement(inputs.points[:ROWS_COMPARED])
    return Inspection(classifier, {name: _refusal(name, classifier) for name in ENGINES}, rows)


def _refusal(engine: str, model: Model) -> str | None:
    try:
        open_engine(engine, model.scorer, jobs=1)
    except (FannetError, ImportError) as error:
        return str(error)
    return None
