"""Regression against stock emukit on GPy, SMT's MFK, BoTorch and the paper authors' `mfmodeling`, all on one thread.

NARGP and AR1 fits use the same kernel, restarts and standardised data on both sides; emukit takes one output a level,
so JET has the growth rate alone beneath it. NARGP's lower noise, which emukit pins by default, is freed as in the
paper. Likelihoods are summed over the levels. Our AR1 keeps a slightly higher floor under the noise, which costs
likelihood on exact data. Peers' defaults get standardised data, without which they fail. Compilation and imports are
left out. The last rows time each function on 50 low rows, 10 high rows and 1,000 points in three inputs, and then on
ten times as many of each.
"""

import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import GPy
import numpy as np
import pandas as pd
from emukit.core import ContinuousParameter, ParameterSpace
from emukit.experimental_design.acquisitions import IntegratedVarianceReduction
from emukit.model_wrappers import GPyModelWrapper
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, timed
from benchmarks.peers import DEFAULTS, Levels, at_top, emukit_ar1, emukit_nargp
from benchmarks.regression_inputs import as_problem, paper_experiments, standardised
from benchmarks.regression_problems import threshold_flux
from fusionlib import experiments
from fusionlib.multifidelity import AR1, NARGP, MultiFidelityGP, load_model, scores, suggest, validate
from fusionlib.tables import read_table


def _r2(y: np.ndarray, mean: np.ndarray) -> float:
    return float(1 - np.mean((y - mean.ravel()) ** 2) / y.var())


def _nargp_fit(job: str, levels: Levels, restarts: int, kernel: str, least: float) -> Row:
    ours, model = timed(lambda: NARGP(kernel=kernel, restarts=restarts).fit(levels))
    theirs, peer = timed(lambda: emukit_nargp(levels, restarts, kernel, free_noise=True))
    mine = model.log_likelihood
    other = sum(float(gp.log_likelihood()) for gp in peer.models)
    met = theirs / ours >= least and mine >= other - 0.01
    times = f"{ours:.3f} s, ln L {mine:.2f}", f"emukit {theirs:.1f} s, ln L {other:.2f}"
    return Row(f"NARGP fit, {job}", *times, f"{theirs / ours:.1f}×", f"≥ {least:g}×, ln L no worse", met)


def _ar1_fit(job: str, levels: Levels) -> Row:
    ours, model = timed(lambda: AR1().fit(levels))
    theirs, peer = timed(lambda: emukit_ar1(levels, model.restarts))
    times = f"{ours:.3f} s, ln L {model.log_likelihood:.2f}", f"emukit {theirs:.1f} s, ln L {peer.log_likelihood():.2f}"
    return Row(f"AR1 fit, {job}", *times, f"{theirs / ours:.1f}×", "≥ 2×", theirs / ours >= 2)


def _default_fit(name: str, experiment: experiments.Experiment) -> Row:
    levels, x, y, _ = standardised(as_problem(experiment))
    ours, prediction = timed(lambda: MultiFidelityGP().fit(levels).predict(x), 3)
    seconds = []
    notes = []
    for peer, run in DEFAULTS.items():
        try:
            time, mean = timed(partial(run, levels, x))
        except Exception as error:  # a peer that fails has no time
            notes.append(f"{peer} fails ({type(error).__name__})")
        else:
            seconds.append(time)
            notes.append(f"{peer} {time:.2f} s, R² {_r2(y, mean):.3f}")
    gain = min(seconds) / ours
    mine = f"{ours:.3f} s, R² {_r2(y, prediction.mean):.3f}"
    return Row(
        f"Default fit and predict, {name}",
        mine,
        "; ".join(notes),
        f"{gain:.1f}×",
        "≥ 2×, under 1 s",
        gain >= 2 and ours < 1,
    )


def _peak_gigabytes(function: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 1e9
    finally:
        tracemalloc.stop()


def _prediction() -> Iterator[Row]:
    levels, x, y, _ = standardised(as_problem(experiments.one_dimensional()), centre=False)
    peer = emukit_nargp(levels, 10)
    many = np.linspace(x.min(), x.max(), 10_000)[:, None]
    theirs, _ = timed(lambda: peer.predict(at_top(many)))
    peer_note = f"emukit {theirs:.1f} s, R² {_r2(y, peer.predict(at_top(x))[0]):.4f}"
    for model in NARGP(restarts=10).fit(levels), MultiFidelityGP().fit(levels):
        name = type(model).__name__
        ours, _ = timed(partial(model.predict, many), 5)
        mine = f"{1000 * ours:.0f} ms, R² {_r2(y, model.predict(x).mean):.4f}"
        yield Row(
            f"Predict 10,000 points, 1-D, {name}",
            mine,
            peer_note,
            f"{theirs / ours:.0f}×",
            "≥ 200×",
            theirs / ours >= 200,
        )
        seconds, memory = timed(partial(_peak_gigabytes, partial(model.predict, np.linspace(x.min(), x.max(), 10**6))))
        yield Row(
            f"Predict a million points, {name}",
            f"{seconds:.1f} s",
            "",
            f"{memory:.2f} GB allocated",
            "under 1 GB",
            memory < 1,
        )


def _per_call(function: Callable[[np.ndarray], object], points: np.ndarray) -> float:
    """Milliseconds, when each point is asked for alone."""
    function(points[:1])
    return 1000 * timed(lambda: [function(point[None]) for point in points], 3)[0] / len(points)


def _in_a_loop() -> Iterator[Row]:
    """As a transport solver or an acquisition asks: 7 inputs, 200 low rows and 60 high."""
    x_low, low, _ = threshold_flux(200, 0, 7)
    x, _, high = threshold_flux(60, 1, 7)
    points = threshold_flux(1000, 2, 7)[0]
    levels = [(x_low, low[:, None]), (x, high[:, None])]
    default = MultiFidelityGP().fit(levels)
    peer = emukit_nargp(levels, restarts=1)
    theirs = _per_call(lambda point: peer.predict(at_top(point)), points[:100])
    for job, function, least in [
        ("`MultiFidelityGP.predict`", default.predict, 2),
        ("`MultiFidelityGP.gradient`", default.gradient, 1),
        ("`NARGP.predict`", NARGP(restarts=2).fit(levels).predict, 5),
    ]:
        ours = _per_call(function, points[:100])
        times = f"{ours:.2f} ms", f"emukit's `predict` {theirs:.2f} ms"
        gain = theirs / ours
        yield Row(f"One point a call, 7 inputs: {job}", *times, f"{gain:.1f}×", f"≥ {least}×", gain >= least, gain < 1)

    space = ParameterSpace([ContinuousParameter(f"x{i}", 0, 1) for i in range(7)])
    stock = GPyModelWrapper(GPy.models.GPRegression(x, high[:, None], GPy.kern.RBF(7, ARD=True)))
    ours, theirs = (
        _per_call(IntegratedVarianceReduction(model, space, points).evaluate, points[:30])
        for model in (default.to_emukit(), stock)
    )
    job = "emukit's integrated variance reduction over 1,000 points, for one candidate"
    times = f"{ours:.1f} ms", f"on a GPy model of the high rows alone {theirs:.1f} ms"
    yield Row(job, *times, f"{theirs / ours:.2f}×", "≥ 0.5×", theirs / ours >= 0.5, ours > theirs)


def _large_table() -> Row:
    x, low, _ = threshold_flux(100_000, 0)
    x_high, _, high = threshold_flux(200, 1)
    x_test, _, y = threshold_flux(2000, 2)
    model = MultiFidelityGP()
    seconds, memory = timed(lambda: _peak_gigabytes(lambda: model.fit([(x, low), (x_high, high)])))
    exact = MultiFidelityGP().fit([(x[:3000], low[:3000]), (x_high, high)])
    ours, theirs = (scores(y, each.predict(x_test)) for each in (model, exact))
    notes = (f"RMSE {s['rmse']:.4f}, coverage {s['coverage']:.2f}" for s in (ours, theirs))
    met = seconds < 60 and memory < 2 and ours["rmse"] <= theirs["rmse"]
    return Row(
        "Fit 100,000 low rows in 10 inputs, 200 high",
        next(notes),
        f"exact on 3,000 rows: {next(notes)}",
        f"{seconds:.0f} s, {memory:.2f} GB allocated",
        "under 60 s and 2 GB, error no worse",
        met,
    )


def _jobs(folder: Path, size: int) -> dict[str, Callable[[], object]]:
    """Each public function on 3 inputs, with 50 low rows, 10 high and 1,000 queries, all times `size`."""
    x, low, high = threshold_flux(50 * size, 3, 3)
    queries = threshold_flux(1000 * size, 4, 3)[0]
    levels = [(x, low), (x[: 10 * size], high[: 10 * size])]
    model = MultiFidelityGP().fit(levels)
    pd.DataFrame(queries, columns=list("abc")).to_csv(folder / "table.csv")
    return {
        "`MultiFidelityGP.fit`": lambda: MultiFidelityGP().fit(levels),
        "`NARGP.fit`, 5 restarts": lambda: NARGP(restarts=5).fit(levels),
        "`AR1.fit`, 1 restart": lambda: AR1(restarts=1).fit(levels),
        "`predict`": lambda: model.predict(queries),
        "`gradient`": lambda: model.gradient(queries),
        "`sample`, 100 draws at a tenth of the points": lambda: model.sample(queries[::10], 100),
        "`covariance` at a tenth of the points": lambda: model.covariance(queries[::10]),
        "`unexplained`": model.unexplained,
        "`relevance`": model.relevance,
        "`validate`, 5 splits": lambda: validate(model, splits=5, jobs=1),
        "`suggest`, 5 runs": lambda: suggest(model, 5, candidates=queries),
        "`save` and `load_model`": lambda: (model.save(folder / "model.json"), load_model(folder / "model.json")),
        "`read_table`": lambda: read_table(folder / "table.csv", list("abc")),
    }


def _growth(folder: Path) -> Iterator[Row]:
    for warm_up in _jobs(folder, 1).values():
        warm_up()
    usual, tenfold = ({job: timed(run)[0] for job, run in _jobs(folder, size).items()} for size in (1, 10))
    for job, seconds in usual.items():
        times = f"{seconds:.3f} s, then {tenfold[job]:.3f} s"
        yield Row(
            job,
            times,
            "",
            f"grows {tenfold[job] / seconds:.1f}×",
            "",
            None,
        )


def measure() -> Iterator[Row]:
    paper = {name: each for name, each in paper_experiments().items() if name in ("1-D", "GKV", "JET", "LHD Gamma")}
    levels, x, *_ = standardised(as_problem(paper["1-D"]))
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        for warm_up in DEFAULTS.values():
            warm_up([(a[::4], b[::4]) for a, b in levels], x[:2])
        suggest(MultiFidelityGP().fit(levels), candidates=x)
        AR1(restarts=1).fit(levels)
        with threadpool_limits(1):
            for name, experiment in paper.items():
                restarts = experiment.recipe["restarts"]
                kernel = experiment.recipe.get("kernel", "rbf")
                yield _nargp_fit(name, standardised(as_problem(experiment), centre=False).levels, restarts, kernel, 10)
            x, low, high = threshold_flux(1000, 0, 3)
            low = low + np.random.default_rng(0).normal(0, 0.05, len(low))
            yield _nargp_fit("1,000 low rows", [(x, low[:, None]), (x[:30], high[:30, None])], 2, "rbf", 2.5)
            yield from (_ar1_fit(name, standardised(as_problem(paper[name])).levels) for name in ("1-D", "JET"))
            yield from (_default_fit(name, experiment) for name, experiment in paper.items())
            yield from _prediction()
            yield from _in_a_loop()
            yield _large_table()
            yield from _growth(Path(folder))
