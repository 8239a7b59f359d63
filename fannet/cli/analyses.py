"""The commands that say what noise does to a model's answers."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fannet
from fannet.auditing.options import GROUP_HELP, REQUIRE_HELP, AuditOptions
from fannet.cli import GATE_FAILED, INTERRUPTED
from fannet.cli.shared import AsJson, Data, Model, logger, print_result, shared_options
from fannet.comparing.options import CompareOptions
from fannet.errors import InputError
from fannet.files import bundled_folder
from fannet.predicting.options import PredictOptions
from fannet.study.options import RunOptions

if TYPE_CHECKING:
    from fannet.certifying.result import Gate, ToleranceResult

RequireCertified = Annotated[
    str | None,
    typer.Option(
        metavar="SHARE",
        help="Exit with status 1 unless this share of every class, such as 0.9 or 90%, "
        "is provably right at --at.",
    ),
]
Group = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help=GROUP_HELP)]
Full = Annotated[bool, typer.Option("--full", help="Print the whole report, not one screen.")]
Require = Annotated[list[str] | None, typer.Option(metavar="RULE", help=REQUIRE_HELP)]
RequireGap = Annotated[
    str | None,
    typer.Option(
        metavar="SHARE",
        help="Short for --require 'gap<=SHARE': no class or group gap may pass this, such as 0.1 "
        "or 10%. It is judged at the level of --at, or without that at every level.",
    ),
]
ReportOut = Annotated[Path, typer.Option(metavar="DIR", help="Where to write the report.")]


@shared_options()
def tolerance(
    model: Model,
    data: Data,
    *,
    options: RunOptions,
    as_json: AsJson = False,
    require_certified: RequireCertified = None,
) -> None:
    """Prove how much noise leaves each row's label alone, and show an input that changes it."""
    from fannet.certifying.budget import Budget
    from fannet.certifying.progress_bar import progress_bar
    from fannet.certifying.result import gate_level, read_share
    from fannet.certifying.tolerance import run_tolerance
    from fannet.study.study import prepare

    if require_certified is not None:  # find a mistake in the gate before the long work
        read_share(require_certified, "--require-certified")
        gate_level(options, "--require-certified")
    budget = Budget(options.budget, outlives_interrupt=True)
    result = run_tolerance(prepare(model, data, options), options, progress_bar, budget)
    gate = None if require_certified is None else result.require_certified(require_certified)
    print_result(result, as_json, gate)
    _conclude(result, gate, as_json)


def _conclude(result: "ToleranceResult", gate: "Gate | None", as_json: bool, *notes: str) -> None:
    """Log the `notes`. Exit with 1 if the gate or the cross-check failed.

    An unfinished result exits with 130, whatever the gate says.
    """
    if as_json:  # their words are then not on standard output
        passed = [str(result.cross_check)] if result.cross_check else []
        notes = (*passed, *([] if gate is None else [str(gate)]), *notes)
    for note in notes:
        logger.info(note)
    if result.unfinished:
        raise typer.Exit(INTERRUPTED)
    if result.contradicted or (gate is not None and not gate):
        raise typer.Exit(GATE_FAILED)


@shared_options()
def audit(
    model: Model,
    data: Data,
    *,
    options: AuditOptions,
    group: Group = None,
    require: Require = None,
    require_gap: RequireGap = None,
    full: Full = False,
    as_json: AsJson = False,
) -> None:
    """Find out whether a class or a patient group breaks sooner than another, and through what."""
    from fannet.auditing.requirements import gap_rule

    rules = [*(require or ()), *([] if require_gap is None else [gap_rule(require_gap)])]
    if options.min_group is not None and not rules:
        raise InputError("--min-group leaves small groups out of a gate. Add --require.")
    options = replace(options, group=tuple(group or ()), require=tuple(rules))
    _audit_and_print(model, data, options, as_json=as_json, full=full)


def _audit_and_print(
    model: Path, data: Path, options: AuditOptions, *, as_json: bool, full: bool
) -> None:
    from fannet.auditing.report.folder import check_folder, write_report
    from fannet.auditing.request import prepare_audit
    from fannet.auditing.run import run_audit
    from fannet.certifying.budget import Budget
    from fannet.certifying.progress_bar import progress_bar
    from fannet.certifying.tolerance import AUDIT_FILES, check_results
    from fannet.report.terminal import show

    request = prepare_audit(model, data, options)
    if options.out is not None:
        check_folder(options.out, request.study, options.about)
    check_results(request.study, options, AUDIT_FILES)
    result = run_audit(request, progress_bar, Budget(options.budget, outlives_interrupt=True))

    notes = []
    if options.out is not None:
        report = write_report(result, options.out)
        notes.append(f"Wrote {report} and performance.csv. The other files hold patients' values.")
    elif not (full or as_json):
        notes.append("For the whole report, add --out DIR, or --full to print it.")
    if as_json or full:
        print_result(result, as_json)
    else:
        show(result.brief_summary())
    _conclude(result.certification, result.gate, as_json, *notes)


@shared_options(only=("at", "max_noise", "jobs"))
def demo(
    *,
    options: AuditOptions,
    out: ReportOut = Path("fannet-demo"),
    full: Full = False,
    as_json: AsJson = False,
) -> None:
    """Audit a bundled ECG model under an example error sheet, by sex and age, with a report."""
    folder = bundled_folder("models") / "ecg"
    options = replace(
        options,
        noise_file=folder / "errors.csv",
        about=folder / "about.txt",
        group=("sex", "age:50"),
        positive="arrhythmia",
        out=out,
    )
    _audit_and_print(
        folder / "model.onnx", folder / "test.csv", options, as_json=as_json, full=full
    )
    logger.info(
        "The demo's error limits are examples. For your own model: fannet audit MODEL DATA "
        "--noise-file SHEET --out DIR"
    )


@shared_options(without=("engine", "max_noise", "save_noise", "skip_incomplete"))
def predict(
    model: Model,
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A table of patients. It needs no labels.")
    ],
    *,
    options: PredictOptions,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write every answer to this CSV, xlsx or JSON file."),
    ] = None,
    certificate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write every proof and counterexample here, for fannet check."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """For each patient: whether the answer holds, the risk's range, and what to measure again."""
    from fannet.certifying.progress_bar import progress_bar

    with progress_bar("Answering", "patients") as progress:
        result = fannet.predict(
            model, data, out=out, certificate=certificate, progress=progress, **asdict(options)
        )
    print_result(result, as_json)


def _for_each(metavar: str, what: str) -> Any:
    text = f"{what} Give it once for all models, or once for each in turn, with - for none."
    return typer.Option(metavar=metavar, help=text)


@shared_options(without=("no_label", "save_noise"))
def compare(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL MODEL... DATA", help="Models' files, then one table."),
    ],
    *,
    options: CompareOptions,
    group: Group = None,
    inputs: Annotated[list[str] | None, _for_each("A,B", "The columns that a model reads.")] = None,
    classes: Annotated[
        list[str] | None, _for_each("A,B", "The names of a model's classes.")
    ] = None,
    threshold: Annotated[
        list[str] | None,
        _for_each("SCORE", "The score above which a model gives its second class."),
    ] = None,
    scaler: Annotated[
        list[str] | None, _for_each("TABLE", "The scaling that a model expects but does not hold.")
    ] = None,
    derive: Annotated[
        list[str] | None, _for_each("FILE", "Lines that compute a model's inputs.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write comparison.html, which holds no patient's values, and changed.csv here.",
        ),
    ] = None,
    require_lost: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="Exit with status 1 if a class or group loses more than this share of its rows, "
            "such as 0.02 or 2%.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the first model with each other one: which patients are lost, and which gained."""
    from fannet.certifying.progress_bar import progress_bar
    from fannet.certifying.result import read_share
    from fannet.comparing.run import run_comparison

    if require_lost is not None:  # find a mistake in the gate before the long work
        read_share(require_lost, "--require-lost")
    elif options.min_group is not None:
        raise InputError("--min-group leaves small groups out of a gate. Add --require-lost.")
    *models, data = paths
    each = _dealt(
        len(models),
        inputs=inputs,
        classes=classes,
        threshold=threshold,
        scaler=scaler,
        derive=derive,
    )
    options = replace(options, group=tuple(group or ()))
    result = run_comparison(models, data, options, each, out, progress_bar)

    gate = None if require_lost is None else result.require_lost(require_lost)
    if out is not None:
        page = result.write(out, gate)
        logger.info(f"Wrote {page}. changed.csv beside it names the patients lost and gained.")
    print_result(result, as_json, gate)
    if out is None and not as_json and any(pair.lost for pair in result.pairs):
        logger.info("Add --out DIR for changed.csv, which names the patients lost and gained.")
    if gate is not None and not gate:
        raise typer.Exit(GATE_FAILED)


def _dealt(count: int, **given: list[str] | None) -> list[dict[str, str]]:
    """Each model's own options."""
    each: list[dict[str, str]] = [{} for _ in range(count)]
    for name, values in given.items():
        if not values:
            continue
        if len(values) not in (1, count):
            raise InputError(f"Give --{name} once, or once for each of the {count} models.")
        for own, value in zip(each, values * (count // len(values)), strict=True):
            if value != "-":
                own[name] = value
    return each
