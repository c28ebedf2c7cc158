"""The notebooks under other parameters and on stand-ins: what they may say, and what they may not."""

import ast
import re
from collections import namedtuple
from functools import partial

import numpy as np
import pytest
from IPython.display import Markdown

from fusionlib import datasets
from fusionlib import transitions as tr
from fusionlib.essay import INCOMPLETE, WITHHELD, Essay
from tests.notebook_runs import code_cells, run_cells
from tests.transitions.random_models import Line

# Every number that a claim may attribute to a paper, read from the papers' text.
PRINTED = {
    # Maeyama et al., experiment 1
    "benchmark.length.single": 0.10,
    "benchmark.length.low": 0.28,
    "benchmark.length.rho": 4.68,
    "benchmark.length.f": 2.37,
    "benchmark.length.w": 5.5,
    # Experiment 2, after Eq. 13
    "gkv.gp.r2": 0.752,
    "gkv.mixed.r2": 0.87,
    "gkv.nargp.r2": 0.96,
    # Experiment 3, after Eqs. 14 and 15
    "jet.quasilinear.c0": 0.716,
    "jet.quasilinear.c1": 0.840,
    "jet.quasilinear.c2": -0.592,
    "jet.quasilinear.r2": 0.222,
    "jet.quasilinear.msle": 0.205,
    "jet.gp.r2": 0.777,
    "jet.gp.msle": 0.0294,
    "jet.nargp.r2": 0.854,
    "jet.nargp.msle": 0.0243,
    # The L-H paper, section 2.1
    "lh.field": 1.3962,
    "lh.n3": 1,
    "lh.bistable": 2,
    "lh.j22.wells": -0.023,
    "lh.j22.saddle": 0.620,
    "lh.determinant": 0.0235,
    "lh.trace": 1.113,
    # Section 2.3, the caption of Fig. 1, and the proof of Prop. 3.1
    "lh.pinn.loss": 1e-4,
    "lh.landscape.minima": 2,
    "lh.rate.decoupled": 1,
}

Run = namedtuple("Run", "text claims names")


@pytest.fixture
def run(monkeypatch):
    """Runs a notebook in this process. No figure is rendered, which would take most of the time."""
    shown = []
    monkeypatch.setattr("fusionlib.essay.display", lambda output, **options: shown.append(output))
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
    monkeypatch.setattr(Essay, "explore", lambda *arguments, **sliders: None)

    def run(number, before=None, **parameters):
        names = run_cells(number, before, **parameters)
        text = "\n".join(output.data for output in shown if isinstance(output, Markdown))
        claims = names["essay"].claims.records()
        assert INCOMPLETE not in text
        assert not re.search(r"\b(nan|inf)\b", text)
        assert [claim["paper"] for claim in claims] == [PRINTED.get(claim["id"]) for claim in claims]
        return Run(text, claims, names)

    return run


def verdicts(run):
    return {claim["verdict"] for claim in run.claims}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")  # GPy's and emukit's own
def test_the_benchmark_from_three_points_gives_no_verdict_and_claims_no_gain(run):
    found = run(1, high_points=3, splits=2, seed=1)
    assert verdicts(found) == {"not checked"}
    assert "and so it extrapolates" not in found.text
    assert "The paper's Fig." not in found.text


def test_two_splits_of_gkv_give_no_verdict_on_the_gain(published_data, run):
    found = run(2, splits=2, seed=1)
    assert [claim["id"] for claim in found.claims if claim["verdict"] != "reproduced"] == ["gkv.gain"]
    assert "The paper's Fig. 2, made anew." in found.text
    assert "the gain is real" not in found.text


def test_a_gain_too_small_to_see_is_not_announced(published_data, run):
    found = run(4, channel="Qi", case=2, splits=2)
    assert found.names["after"] == pytest.approx(found.names["before"], abs=0.01)
    assert "lift the reduced model" not in found.text
    assert WITHHELD in found.text
    assert verdicts(found) == {"not checked"}


def test_every_choice_of_radii_faces_the_same_test(published_data, run):
    found = run(4, channel="Qe", case=3, splits=2)
    errors = found.names["corrected"].mean - found.names["nonlinear"]
    assert found.names["even"] == pytest.approx((errors**2).mean() ** 0.5)
    assert "RMSE over all 5" in found.text


@pytest.mark.parametrize(("number", "parameters"), [(2, {}), (3, {"optimiser_seeds": 1}), (4, {})])
def test_stand_ins_say_nothing_of_the_paper(monkeypatch, run, number, parameters):
    def offline(path):
        raise datasets.Unreachable(path)

    monkeypatch.setattr(datasets, "fetch", offline)
    monkeypatch.setattr("fusionlib.multifidelity.models.nargp._HOPPING_ROWS", 0)  # no fit need be the best here
    found = run(number, splits=1, **parameters)
    assert verdicts(found) == {"not checked"}
    assert not re.search(r"The paper's Fig|\*\*Figure\.|overshoot|typing error|NARGP's wins", found.text)


def test_another_calibration_of_the_l_h_model_runs_and_gives_no_verdict(monkeypatch, run):
    # The maps of bistability, whose grids are fixed, and the barriers of cycles would take a minute.
    monkeypatch.setattr(tr, "scan", partial(tr.scan, barriers=False))
    monkeypatch.setattr(tr, "count_attractors", lambda _, grid, **options: np.ones([*map(len, grid.values())], int))
    found = run(5, nu_star=0.5, draws=100)
    assert verdicts(found) == {"not checked"}
    assert "leaves $F$ nearly linear" not in found.text


def test_strong_noise_gives_no_verdict_on_a_formula_for_weak_noise(run):
    found = run(8, "## Prop. 3.2", halvings=1)
    assert [claim["verdict"] for claim in found.claims if claim["id"] == "lh.rate.arrhenius"] == ["not checked"]
    assert "The three methods agree" not in found.text


@pytest.mark.parametrize(("names", "start"), [("x", None), ("xyz", [1, 0, 0])])
def test_your_own_model_may_have_one_well(tmp_path, run, names, start):
    path = tmp_path / "one.toml"
    path.write_text("".join(f'[variables.{name}]\ndrift = "-{name}"\nnoise = "1"\nrange = [-2, 2]\n' for name in names))
    found = run(10, "## A second example", model=str(path), start=start, until="x > 1", eps=1, jobs=1)
    time = found.names["time"]
    assert abs(time.value - Line("-x", "1", start=0, end=1, wall=-8).time(eps=1)) < 2 * time.error + 1e-5
    assert "error-field locking" not in found.text


@pytest.mark.parametrize("number", [5, 6, 7, 8])
def test_the_slow_notebooks_spell_out_each_paper_value_and_count_their_claims(number):
    source = "\n".join(cell.source for cell in code_cells(number))
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    claims = [call for call in calls if re.fullmatch(r"(essay\.)?claims\.\w+", ast.unparse(call.func))]
    for claim in claims:
        paper = next((ast.literal_eval(given.value) for given in claim.keywords if given.arg == "paper"), None)
        assert paper == PRINTED.get(claim.args[0].value)
    assert f"show_claims(total={len(claims)})" in source
