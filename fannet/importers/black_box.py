"""From an ONNX file or an object to a model that is only run."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import pandas as pd
from onnx import helper

from fannet.arrays import Floats
from fannet.data.categories import Column, distinct
from fannet.data.roles import label_key
from fannet.data.scaler import Scaler
from fannet.data.table import MISSING, Table
from fannet.errors import InputError
from fannet.importers import loading
from fannet.importers.loading import naming
from fannet.importers.reader.heads import refuse_regressor
from fannet.importers.reader.reading import read_inputs
from fannet.importers.saved import Held, held, is_fitted_object
from fannet.importers.source import Source, read_source
from fannet.model.black_box import (
    Answers,
    BlackBox,
    BlackBoxModel,
    Classifier,
    for_each_class,
    labels_from,
    object_digest,
)
from fannet.model.columns import (
    Dtypes,
    Indicator,
    as_text,
    narrow_dtypes,
    only_count,
    without_blanks,
)
from fannet.model.decision import HighestScore, LabelOutput, Threshold
from fannet.model.model import Model, digests_of
from fannet.model.original import Caller
from fannet.model.runtime import Runtime

# Any object with `predict`.


_SCORE_METHODS = ("predict_proba", "decision_function")
_MOST_CLASSES = 100


@dataclass(frozen=True, eq=False)
class ObjectClassifier:
    """label: the method that gives labels, unless a `threshold` on the `scores` method does."""

    call: Caller
    classes: tuple[Any, ...]
    label: str | None
    scores: str | None
    probable: bool
    threshold: Threshold | None

    def answer(self, cells: Floats) -> Answers:
        scores = None
        if self.scores:
            scores = for_each_class(self.call(self.scores, cells).astype(np.float64), self.probable)
        if self.label and not self.threshold:
            given = self.call(self.label, cells)[:, 0]
            labels = pd.Index(self.classes).get_indexer(given).astype(np.int64)
        else:
            assert scores is not None
            labels = labels_from(scores, self.threshold)
        return Answers(labels, scores, self.probable)


def open_object(
    call: Caller, cells: Floats, labels: tuple[str, ...], threshold: Threshold | None
) -> ObjectClassifier:
    """See what `predict` gives for the complete rows `cells`: labels, or scores as in Keras.

    An object that does not list its classes has those that it gives, and the table's `labels`.
    """
    estimator, given = call.estimator, call("predict", cells)
    name, listed = type(estimator).__name__, getattr(estimator, "classes_", None)
    if listed is not None and not len(listed):  # CatBoost's regressors list none.
        listed = None
    fractions = given.dtype.kind == "f" and (given % 1 != 0).any()
    has_scores = any(hasattr(estimator, method) for method in _SCORE_METHODS)
    points = threshold and given.dtype.kind in "fiu" and not has_scores
    if listed is None and (given.shape[1] > 1 or fractions or points):
        classes = tuple(range(max(2, given.shape[1])))
        probable = bool(((given >= 0) & (given <= 1)).all())
        if given.shape[1] == 1 and threshold is None:
            if not probable:
                raise InputError(
                    f"{name}: its predict gives numbers, not classes. Give a threshold that parts "
                    "two classes."
                )
            threshold = Threshold(0.5, "assumed, since the model gives one probability")
        return _checked(ObjectClassifier(call, classes, None, "predict", probable, threshold), name)
    if given.shape[1] > 1:
        raise InputError(f"{name}: it gives several labels to a row, and fannet needs one.")
    classes = _classes(given[:, 0], labels) if listed is None else tuple(np.ravel(listed).tolist())
    widths = {1, 2} if len(classes) == 2 else {len(classes)}
    methods = (m for m in _SCORE_METHODS if hasattr(estimator, m))
    scores = next((m for m in methods if call(m, cells[:2]).shape[1] in widths), None)
    probable = scores == "predict_proba"
    return _checked(ObjectClassifier(call, classes, "predict", scores, probable, threshold), name)


def coded_columns(estimator: Any, count: int) -> set[int]:
    """The columns that a scikit-learn pipeline's opening encoders read as codes."""
    for wrapped in ("best_estimator_", "estimator_"):
        if hasattr(estimator, wrapped):
            return coded_columns(getattr(estimator, wrapped), count)
    for members in ("calibrated_classifiers_", "named_estimators_"):
        if parts := getattr(estimator, members, None):
            inner = parts.values() if isinstance(parts, dict) else [parts[0].estimator]
            return set().union(*(coded_columns(part, count) for part in inner))
    if hasattr(estimator, "categories_"):
        return set(range(count))
    if hasattr(estimator, "steps"):
        steps = (step for _, step in estimator.steps if not hasattr(step, "statistics_"))
        return coded_columns(next(steps, None), count)
    coded = set()
    if hasattr(estimator, "transformers_"):
        from fannet.importers.fitted.transformers import picked_positions

        for _, part, picked in estimator.transformers_:
            columns = picked_positions(estimator, picked)
            coded |= {columns[k] for k in coded_columns(part, len(columns))}
    return coded


def _classes(given: Any, labels: tuple[str, ...]) -> tuple[Any, ...]:
    seen = set(given.tolist())
    known = {label_key(str(value)) for value in seen}
    for text in labels:
        key = label_key(text)
        if key in known:
            continue
        if given.dtype.kind in "OUT":
            seen.add(text)
        elif not isinstance(key, str):
            seen.add(given.dtype.type(key).item())
    return tuple(sorted(seen))


def _checked(classifier: ObjectClassifier, name: str) -> ObjectClassifier:
    count = len(classifier.classes)
    listed = getattr(classifier.call.estimator, "classes_", ())
    if not 2 <= count <= max(_MOST_CLASSES, len(listed)):
        raise InputError(f"{name}: it seems to have {count:,} classes. Give it classes_.")
    if classifier.threshold and not (classifier.scores and count == 2):
        raise InputError(f"{name}: a threshold needs the scores of two classes.")
    return classifier


# From an ONNX file or an object to a model that is only run.
#
# A black box does not say which categories it knows, or where it takes a blank. So its columns are
# first matched to a table, whose own cells then show the rest.


# Any ONNX classifier, from the outputs that onnxruntime gives.


_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_ENCODERS = {"OneHotEncoder", "LabelEncoder", "CategoryMapper"}
_CARRIERS = {"Cast", "Identity", "Reshape", "Concat", "Gather", "ArrayFeatureExtractor", "Imputer"}


@dataclass(frozen=True, eq=False)
class GraphClassifier:
    """label: the output with the model's own label, if any; else the highest score wins.
    scores: the output with a score for each class, or with one score for the second of two.
    order: for each class, its entry of that output.
    threshold: on the second class's score, in place of the model's own label.
    """

    runtime: Runtime
    classes: tuple[Any, ...]
    label: str | None
    scores: str | None
    order: tuple[int, ...]
    probable: bool
    threshold: Threshold | None = None

    def answer(self, cells: Floats) -> Answers:
        names = [name for name in (self.label, self.scores) if name]
        shown = dict(zip(names, self.runtime.run(names, cells), strict=True))
        scores = None
        if self.scores:
            scores = for_each_class(shown[self.scores].astype(np.float64), self.probable)
            scores = scores[:, self.order]
        if scores is not None and (self.threshold or not self.label):
            return Answers(labels_from(scores, self.threshold), scores, self.probable)
        assert self.label
        labels = LabelOutput(self.label, self.classes).positions(shown[self.label])
        if scores is not None:
            labels[np.isnan(scores).any(axis=1)] = -1
        return Answers(labels, scores, self.probable)


def open_graph(
    model: onnx.ModelProto, runtime: Runtime, cells: Floats, threshold: Threshold | None
) -> GraphClassifier:
    """Tell labels from scores by what the outputs hold for the complete rows `cells`."""
    copied = {node.output[0] for node in model.graph.node if _copies_input(model.graph, node)}
    names = [output.name for output in model.graph.output if output.name not in copied]
    shown = dict(zip(names, runtime.run(names, cells), strict=True))
    label = next((n for n, v in shown.items() if v.dtype.kind != "f" and v.shape[1] == 1), None)
    listed = _listed_classes(model.graph)
    reals = [
        name
        for name, values in shown.items()
        if values.dtype.kind == "f" and (not listed or values.shape[1] in (1, len(listed)))
    ]
    scores = max(reals, key=lambda name: _are_probabilities(shown[name]), default=None)
    if label is None and threshold is None:
        with naming(runtime.name):
            if scores is None:
                raise InputError("no output is a label or the scores of classes.")
            refuse_regressor(model.graph, scores, shown[scores].shape[1])
    count = max(2, shown[scores].shape[1]) if scores else 2
    classes = listed or tuple(range(count))
    if label and not set(shown[label].ravel().tolist()) <= set(classes):
        seen = set(shown[label].ravel().tolist())
        classes = _looked_up_classes(model.graph, seen, count if scores else None)
    if len(classes) != count:
        scores = None
    if len(classes) < 2 or not (label or scores):
        raise InputError(f"{runtime.name}: it is unclear which classes its outputs stand for.")
    zipped = any(node.op_type == "ZipMap" and scores in node.output for node in model.graph.node)
    order = np.argsort(np.argsort(classes)) if zipped else np.arange(len(classes))
    probable = bool(scores and _are_probabilities(shown[scores]))
    found = GraphClassifier(runtime, classes, label, scores, tuple(order.tolist()), probable)
    if threshold and not (scores and len(classes) == 2):
        raise InputError(f"{runtime.name}: a threshold needs the scores of two classes.")
    if threshold and not probable:
        threshold = Threshold(threshold.value, f"{threshold.source}; on the raw score")
    if not (threshold or label) and scores and shown[scores].shape[1] == 1:
        kind = "probability" if probable else "score, taken as a logit"
        threshold = Threshold(probable / 2, f"assumed, since the model gives one {kind}")
    return replace(found, threshold=threshold)


def coded_inputs(graph: onnx.GraphProto, single: set[str]) -> set[str]:
    """Those inputs of a `single` column that an encoder reads as codes."""
    carried = {name: {name} for name in single}
    coded: set[str] = set()
    for node in graph.node:
        sources = set().union(*(carried.get(name, ()) for name in node.input))
        if node.op_type in _ENCODERS:
            coded |= sources
        elif node.op_type in _CARRIERS:
            carried[node.output[0]] = sources
    return coded


def _copies_input(graph: onnx.GraphProto, node: onnx.NodeProto) -> bool:
    return node.op_type == "Identity" and any(node.input[0] == given.name for given in graph.input)


def _are_probabilities(values: Floats) -> bool:
    values = values[~np.isnan(values).any(axis=1)]
    whole = values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=1e-3)
    return bool(whole and ((values >= -1e-6) & (values <= 1 + 1e-6)).all())


def _listed_classes(graph: onnx.GraphProto) -> tuple[Any, ...]:
    """The classes of the last operator that lists any."""
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name in _CLASS_LISTS and (values := helper.get_attribute_value(attribute)):
                return tuple(x.decode() if isinstance(x, bytes) else x for x in values)
    return ()


def _looked_up_classes(
    graph: onnx.GraphProto, seen: set[Any], count: int | None
) -> tuple[Any, ...]:
    """The stored list from which the labels `seen` are picked; failing that, just those."""
    picked = {n.input[0] for n in graph.node if n.op_type in ("ArrayFeatureExtractor", "Gather")}
    for stored in graph.initializer:
        if stored.name in picked:
            values = onnx.numpy_helper.to_array(stored).ravel().tolist()
            if seen <= set(values) and len(set(values)) == len(values) == (count or len(values)):
                return tuple(values)
    return tuple(sorted(seen))


# From a file or an object to a `BlackBoxModel`.


_ROWS_TRIED = 1_000


@dataclass(frozen=True, eq=False)
class Unopened:
    """A model, and what it says of its `columns`. An object may say nothing, not even how many."""

    name: str
    columns: tuple[Column, ...]
    source: Source | None = None
    runtime: Runtime | None = None
    estimator: Any = None
    dtypes: Dtypes = field(default_factory=Dtypes)
    files: tuple[Path, ...] = ()
    digests: dict[str, str] | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        """A guess, by which a last column of labels is told from an input."""
        return tuple(map(str, getattr(self.estimator, "classes_", (0, 1))))

    @staticmethod
    def of(model: Any) -> "Unopened":
        if isinstance(model, Model) and not model.original:
            model = onnx.load_model_from_string(model.onnx_bytes)
        if isinstance(model, Model) or is_fitted_object(model):
            return _from_object(held(model))
        if isinstance(model, str | os.PathLike | onnx.ModelProto):
            return _from_graph(model)
        name = getattr(model, "__name__", type(model).__name__)
        if not callable(model):
            raise InputError(f"A {name} is no model's file, function or object with predict.")
        return _from_object(Held(model, name))

    def with_cells(self, table: Table, places: Sequence[int | None], frame: Any) -> "Unopened":
        """With the kinds and categories of the table's columns at `places`."""
        coded: set[int] = set()
        if self.estimator is not None:
            coded = coded_columns(self.estimator, len(places))
        columns = []
        for j, (column, place) in enumerate(zip(self.columns, places, strict=True)):
            assert place is not None
            typed = frame is not None and str(frame.dtypes.get(table.headers[place])) == "category"
            words = not table.holds_numbers(place) and (table.texts(place) != "").any()
            if (
                column.kind == "category"
                or (self.estimator is not None and (words or typed))
                or j in coded
            ):
                column = _categorical(column, table, place)
            columns.append(replace(column, may_be_missing=True))
        return replace(self, columns=tuple(columns), dtypes=Dtypes.of(table, places))

    def open(
        self,
        cells: Floats,
        *,
        names: Sequence[str] | None,
        frame: Any,
        labels: tuple[str, ...],
        threshold: float | None,
        scaler: Scaler | None,
        losable: Collection[int] = (),
    ) -> BlackBoxModel:
        """Try the model on a table's `cells`. `names` are their columns in the user's `frame`.

        The `losable` columns are tried with a blank, even if the table has none there.
        """
        given = None if threshold is None else Threshold(threshold, "given by you")
        filled = without_blanks(cells)
        sample = filled[:: 1 + len(cells) // _ROWS_TRIED]
        sample = scaler.apply(sample) if scaler else sample
        classifier: Any
        precision: Literal["float32", "float64"] = "float64"
        if self.source and self.runtime:
            runtime = replace(self.runtime, vocabulary=self._vocabulary())
            classifier = open_graph(self.source.model, runtime, sample, given)
            with loading.naming(self.name):
                classes, named = loading.class_names(self.source.model, classifier.classes)
            digests = digests_of(self.name, self.source.files, self.source.onnx_bytes)
            if any(feed.dtype == np.float32 for feed in runtime.feeds):
                precision = "float32"
        else:
            runtime = Runtime(self.name, b"", (), None, {})
            classifier = self._open_object(sample, names, frame, labels, given, scaler)
            classes = tuple(map(as_text, classifier.classes))
            named = not only_count(classes)
            digests = dict(self.digests or {self.name: object_digest(self.estimator)})
        scaled = _Scaled(classifier, scaler) if scaler else classifier
        blank = np.isnan(cells)
        blank[0, list(losable)] = True
        columns = tuple(
            replace(column, may_be_missing=_takes_blanks(scaled, filled[blank[:, j]], j))
            for j, column in enumerate(self.columns)
        )
        blanks = tuple(Indicator(j, None) for j, c in enumerate(columns) if c.may_be_missing)
        digests |= scaler.digests if scaler else {}
        inputs, identity = len(columns) + len(blanks), repr(digests)
        return BlackBoxModel(
            name=self.name,
            scorer=BlackBox(scaled, inputs, len(classes), blanks, precision, identity),
            classes=classes,
            named_classes=named,
            columns=columns,
            threshold=classifier.threshold,
            files=self.source.files if self.source else self.files,
            indicators=blanks,
            runtime=runtime,
            rule=HighestScore(""),
            readouts=(),
            sha256=digests,
        )

    def _vocabulary(self) -> dict[int, Any]:
        return {
            j: np.array([*column.values, ""], object)
            if column.fed_as == "text"
            else np.array([*column.values, np.nan], np.float64)
            for j, column in enumerate(self.columns)
            if column.kind == "category"
        }

    def _open_object(
        self,
        sample: Floats,
        names: Sequence[str] | None,
        frame: Any,
        labels: tuple[str, ...],
        threshold: Threshold | None,
        scaler: Scaler | None,
    ) -> Any:
        """An object that was fitted on an array is given one. Any other gets a DataFrame."""
        import pandas as pd

        from fannet.model.original import Caller, settings_of

        # Every value that the table has is a category, so none is unknown.
        known = {j: c.values for j, c in enumerate(self.columns) if c.kind == "category"}
        values = {j: [*own, np.nan, np.nan] for j, own in known.items()}
        types = {j: pd.Series(own).dtype for j, own in values.items()}
        if frame is not None and names:
            types |= {j: frame[names[j]].dtype for j in values if names[j] in frame}
        dtypes = narrow_dtypes(
            Dtypes((scaler.dtype,) * len(self.columns)) if scaler else self.dtypes
        )
        narrowed = dtypes.narrowed if dtypes else ()
        settings = settings_of(self.estimator)
        call = Caller(self.estimator, None, values, types, dtypes, narrowed, settings=settings)
        own = tuple(column.name or "" for column in self.columns)
        if all(own):
            return open_object(replace(call, names=own), sample, labels, threshold)
        if names and not hasattr(self.estimator, "n_features_in_"):
            with suppress(InputError):
                return open_object(replace(call, names=tuple(names)), sample, labels, threshold)
        return open_object(call, sample, labels, threshold)


@dataclass(frozen=True, eq=False)
class _Scaled:
    classifier: Classifier
    scaler: Scaler

    def answer(self, cells: Floats) -> Answers:
        return self.classifier.answer(self.scaler.apply(cells))


def _from_object(own: Held) -> Unopened:
    from fannet.importers.fitted.adapters import own_names, runnable

    with naming(own.name):
        model = runnable(own.estimator)
    names = own_names(model)
    if names == [f"Column_{j}" for j in range(len(names))]:  # None, or LightGBM's for an array.
        names = [None] * getattr(model, "n_features_in_", 0)
    columns = tuple(Column(name and str(name)) for name in names)
    return Unopened(own.name, columns, estimator=model, files=own.files, digests=own.digests)


def _from_graph(model: Any) -> Unopened:
    name, origin = loading.identify(model)
    with loading.naming(name):
        source = read_source(origin, nested=True)
        feeds, batch = read_inputs(source.model.graph)
        names = loading.column_names(source.model, feeds)
    single = {feed.name for feed in feeds if len(feed.columns) == 1}
    coded, columns = coded_inputs(source.model.graph, single), []
    for feed in feeds:
        if feed.dtype.kind == "O":
            column = Column(kind="category")
        elif feed.name in coded:
            column = Column(kind="category", fed_as="numbers")
        else:
            column = Column(kind="integer" if feed.dtype.kind == "i" else "real")
        columns += [replace(column, name=names[j]) for j in feed.columns]
    return Unopened(
        name, tuple(columns), source, Runtime(name, source.onnx_bytes, feeds, batch, {})
    )


def _categorical(column: Column, table: Table, place: int) -> Column:
    """Each value that the table has is a category. In a file, `NA` and its kin are blanks."""
    import pandas as pd

    fed_as = column.fed_as if column.kind == "category" else "objects"
    cells = table.written(place)
    in_file = cells.dtype.kind == "T"
    # Among categories, `<40` is a name, and no result beyond a detection limit.
    if fed_as == "numbers" or (fed_as == "objects" and in_file and place not in table.censored):
        with suppress(InputError):
            cells, in_file = table.numbers([place])[:, 0], False
    if fed_as == "text" and not in_file:
        cells = table.texts(place)
    values = [
        value
        for value in cells[distinct(cells)[0]].tolist()
        if not (pd.isna(value) or value == "" or (in_file and value.strip().lower() in MISSING))
    ]
    texts = tuple(map(as_text, values))
    return replace(column, kind="category", categories=texts, values=tuple(values), fed_as=fed_as)


def _takes_blanks(classifier: Classifier, rows: Floats, column: int) -> bool:
    """Whether there are any `rows`, and the first gets a class with a blank in `column`."""
    row = rows[:1].copy()
    row[:, column] = np.nan
    try:
        return bool(len(row) and classifier.answer(row).labels[0] >= 0)
    except InputError:
        return False
