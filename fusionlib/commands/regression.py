"""The commands `fit`, `predict`, `validate` and `suggest`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from fusionlib.multifidelity import Model
    from fusionlib.tables import Codes, Runs

Files = Annotated[list[Path], Argument(metavar="LOW ... HIGH", help="Tables, lowest fidelity first.")]
Saved = Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` wrote.")]
Names = list[str] | None
Targets = Annotated[list[str], Option("--target", help="A column to predict. Repeat for each.")]
Inputs = Annotated[Names, Option("--input", help="An input column, by name or number. Repeat for each.")]
AllInputs = Annotated[bool, Option("--all-inputs", help="Or take all other columns of numbers that the tables share.")]
LowTargets = Annotated[Names, Option("--low-target", help="An output of the lower tables, if not the target.")]
Errors = Annotated[Names, Option("--error", help="Each target's column of standard errors.")]
LowErrors = Annotated[Names, Option("--low-error", help="The same for the lower tables.")]
Missing = Annotated[Names, Option("--missing", help="A value or word that means no value, such as -999. Repeatable.")]
Real = Annotated[list[float] | None, Option("--real", help="A value that looks like a placeholder, but is data.")]
Log = Annotated[bool, Option("--log", help="Model the logarithm of a positive target.")]
Nonnegative = Annotated[bool, Option("--nonnegative", help="The target is never below zero.")]
SameUnits = Annotated[bool, Option("--same-units", help="All the tables give the same quantity, in the same units.")]
Paired = Annotated[bool, Option("--paired", help="Each target depends only on its own counterpart beneath.")]
Kind = Annotated[Literal["default", "nargp", "ar1"], Option("--model", help="Ours, the paper's, or the linear model.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]


def _tell(message: object, *_: object) -> None:
    typer.echo(f"Note: {message}", err=True)


def _codes(missing: Names, real: list[float] | None) -> Codes:
    from fusionlib.tables import Codes

    return Codes(missing or (), real or ())


def _inputs(inputs: Names, all_inputs: bool) -> Names:
    if bool(inputs) == all_inputs:
        raise ValueError("name each input with --input, or give --all-inputs, but not both")
    return inputs or None


def _unfitted(kind: str, log: bool, seed: int, **switches: bool) -> Model:
    """The chosen model. The `switches` are the default model's own."""
    from fusionlib.multifidelity import AR1, NARGP, MultiFidelityGP

    chosen = {name: True for name, on in switches.items() if on}
    if kind == "default":
        return MultiFidelityGP(log_target=log, seed=seed, **chosen)
    if chosen:
        raise ValueError(f"--{next(iter(chosen)).replace('_', '-')} is for the default model, not for {kind}")
    return {"nargp": NARGP, "ar1": AR1}[kind](log_target=log, seed=seed)


def _fitted(model: Model, runs: Runs) -> Model:
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = _tell  # type: ignore[assignment]
        return model.fit(runs.levels, failed=runs.failed)


def fit(
    files: Files,
    targets: Targets,
    inputs: Inputs = None,
    all_inputs: AllInputs = False,
    out: Annotated[Path, Option(help="Where to save the model, as JSON.")] = Path("model.json"),
    low_targets: LowTargets = None,
    errors: Errors = None,
    low_errors: LowErrors = None,
    missing: Missing = None,
    real: Real = None,
    log: Log = False,
    nonnegative: Nonnegative = False,
    same_units: SameUnits = False,
    paired: Paired = False,
    kind: Kind = "default",
    seed: Seed = 0,
) -> None:
    """Fit a model to tables of rising fidelity, and save it."""
    from fusionlib.tables import Columns, check_output, read_runs

    check_output(out, files)
    columns = Columns(_inputs(inputs, all_inputs), targets, low_targets or (), errors or (), low_errors or ())
    runs = read_runs(files, columns, _codes(missing, real), _tell)
    model = _fitted(_unfitted(kind, log, seed, nonnegative=nonnegative, same_units=same_units, paired=paired), runs)
    model.save(out)
    relevance = model.relevance().rename_axis(None).to_string(float_format="{:.3f}".format)
    typer.echo(f"{model!r}\n\nWhich inputs matter (share of the variance):\n{relevance}\n\nSaved to {out}")


def predict(
    saved: Saved,
    table: Annotated[Path, Argument(metavar="POINTS", help="A table with the model's input columns.")],
    low: Annotated[Names, Option(help="A column of known results of the level beneath. Repeat for each.")] = None,
    gradient: Annotated[bool, Option("--gradient", help="Add the mean's derivative in each input.")] = False,
    samples: Annotated[int, Option(min=0, help="Add this many joint draws, without noise.")] = 0,
    missing: Missing = None,
    real: Real = None,
    seed: Seed = 0,
) -> None:
    """Predict at each row of a table, as CSV: inputs, mean, std, 95% interval, extrapolating, other columns."""
    from fusionlib.multifidelity import load_model
    from fusionlib.multifidelity.tabulating import prediction_table
    from fusionlib.tables import read_points, to_csv

    model = load_model(saved)
    points = read_points(table, model.tables.inputs, low or (), _codes(missing, real), _tell)
    result = prediction_table(model, points, low=low or (), gradient=gradient, samples=samples, seed=seed)
    typer.echo(to_csv(result), nl=False)


def validate(
    files: Files,
    targets: Targets,
    inputs: Inputs = None,
    all_inputs: AllInputs = False,
    splits: Annotated[int, Option(help="How many random splits, each holding out a fifth.")] = 20,
    loo: Annotated[bool, Option("--loo", help="Instead leave out each row (or group) in turn.")] = False,
    group: Annotated[str | None, Option(help="A column of labels whose rows are held out together.")] = None,
    test: Annotated[str | None, Option(help="Or hold out just these rows, as 'gradient>9' or 'campaign=F'.")] = None,
    plot: Annotated[Path | None, Option(help="Save a parity plot here (.png, .pdf or .svg).")] = None,
    low_targets: LowTargets = None,
    errors: Errors = None,
    low_errors: LowErrors = None,
    missing: Missing = None,
    real: Real = None,
    log: Log = False,
    nonnegative: Nonnegative = False,
    same_units: SameUnits = False,
    paired: Paired = False,
    kind: Kind = "default",
    seed: Seed = 0,
    jobs: Annotated[int, Option(help="Workers; -1 is every core.")] = -1,
) -> None:
    """Score on held-out rows, and say whether the low-fidelity data helped."""
    from fusionlib import multifidelity
    from fusionlib.tables import Columns, check_output, read_runs

    if loo and test:
        raise ValueError("give --loo or --test, not both")
    if plot:
        check_output(plot, files)
        if plot.suffix not in (".png", ".pdf", ".svg"):
            raise ValueError(f"--plot must end in .png, .pdf or .svg, got {plot}")
    columns = Columns(
        _inputs(inputs, all_inputs), targets, low_targets or (), errors or (), low_errors or (), group, test
    )
    runs = read_runs(files, columns, _codes(missing, real), _tell)
    model = _fitted(_unfitted(kind, log, seed, nonnegative=nonnegative, same_units=same_units, paired=paired), runs)
    how: int | Literal["loo"] = "loo" if loo else splits
    result = multifidelity.validate(model, splits=how, groups=runs.groups, test=runs.test, seed=seed, jobs=jobs)
    typer.echo(repr(result))
    if plot:
        from fusionlib.multifidelity.plots import plot_validation  # matplotlib is slow to import

        plot_validation(result.predictions).savefig(plot, dpi=150)


def suggest(
    saved: Saved,
    table: Annotated[Path | None, Argument(metavar="[CANDIDATES]", help="A table of possible runs.")] = None,
    bounds: Annotated[Names, Option("--bound", metavar="NAME=LOW:HIGH", help="Or a range for each input.")] = None,
    count: Annotated[int, Option("--count", "-n", help="How many runs.")] = 5,
    targets: Annotated[
        Names, Option("--target", metavar="[NAME=]VALUE", help="Pin down where the output has this value.")
    ] = None,
    retry: Annotated[bool, Option("--retry", help="Offer again the runs that gave no result.")] = False,
    missing: Missing = None,
    real: Real = None,
    seed: Seed = 0,
) -> None:
    """Choose the next expensive runs, as CSV, best first."""
    from fusionlib import multifidelity
    from fusionlib.tables import read_points, to_csv

    model = multifidelity.load_model(saved)
    candidates = read_points(table, model.tables.inputs, (), _codes(missing, real), _tell) if table else None
    box = dict(map(_bound, bounds)) if bounds else None
    if len(model.tables.failed) and not retry:
        _tell(f"leaving out the runs that gave no result ({len(model.tables.failed)}); --retry offers them again")
    batch = multifidelity.suggest(
        model,
        count,
        candidates=candidates,
        bounds=box,
        target=_target(targets),
        failed=[] if retry else None,
        seed=seed,
    )
    typer.echo(to_csv(batch), nl=False)


def _target(texts: Names) -> float | dict[str, float] | None:
    if not texts:
        return None
    try:
        values = {name: float(value) for name, _, value in (text.rpartition("=") for text in texts)}
    except ValueError:
        raise ValueError(f"--target expects VALUE or NAME=VALUE, such as flux=8, got {' '.join(texts)!r}") from None
    if len(values) < len(texts):
        raise ValueError("give one --target for each output at most")
    return values[""] if list(values) == [""] else values


def _bound(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        raise ValueError(f"--bound expects NAME=LOW:HIGH, such as shear=0:1.5, got {text!r}") from None
    return name, (low, high)
