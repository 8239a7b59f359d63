"""`comparison.html`: a comparison of models to hand on. It holds totals only."""

from datetime import date

from fannet.certifying.result import Gate, ToleranceResult
from fannet.comparing.result import ModelComparison, Side
from fannet.data.names import counted
from fannet.report import comparison
from fannet.report.charts import Chart, Series, line_chart
from fannet.report.document import Block
from fannet.report.pages import render
from fannet.report.wording import scope_blocks, table_digests

_MOST_CHARTS = 10


def comparison_page(result: ModelComparison, gate: Gate | None) -> str:
    study = result.study
    classes = [side for side in result.sides if side.group is None and side.label]
    digests = [pair for model in result.models for pair in model.study.model.digests.items()]
    return render(
        "comparison.html",
        study,
        today=date.today().isoformat(),
        size=counted(len(study), "row"),
        level=comparison.level_text(result),
        warnings=comparison.warnings_of(result),
        pairs=[
            (pair, *comparison.verdict(pair), comparison.changes_grid(pair))
            for pair in result.pairs
        ],
        gate=gate,
        models=comparison.models_grid(result),
        groups=[(own.title, comparison.models_grid(result, own.title)) for own in result.groupings],
        charts=[_chart(result, side) for side in classes[:_MOST_CHARTS]],
        noisy=comparison.noisy_grid(result),
        scopes=[(model.name, _scope(model.certification)) for model in result.models],
        hashes=[*digests, *table_digests(study)],
    )


def _scope(result: ToleranceResult) -> list[Block]:
    return scope_blocks(result.study, result.arithmetic, folder=False)[1:]


def _chart(result: ModelComparison, side: Side) -> Chart:
    series = []
    for style, model in enumerate(result.models):
        counts = model.certification.figures.among(side.rows).certified_by_level()
        low, high = counts.T / side.rows.sum()
        series.append(Series(model.name, style, low, low, high))
    title = f"Provably right, {comparison.side_text(side)}"
    return line_chart(title, series, result.study.levels, result.models[0].level, top=1, steps=True)
