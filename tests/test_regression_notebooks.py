"""Notebooks 09 and 11 under a reader's own parameters, with their cells run in this process."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fusionlib.multifidelity import load_model
from fusionlib.tables import TableError
from tests.notebook_runs import run_cells
from tests.tables.test_binary import workbook


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """A cheap table, and a workbook of shots with merged labels and one failed run."""
    monkeypatch.chdir(tmp_path)
    x = np.linspace(0, 1, 30)
    pd.DataFrame({"x": x, "Q": np.sin(5 * x)}).to_csv("low.csv", index=False)
    rows = [[None if i % 2 else 880 + i, x[3 * i], 2 * np.sin(5 * x[3 * i])] for i in range(10)]
    workbook("high.xlsx", [["shot", "x", "Q"], *rows, [899, 1.0, -999]], [f"A{i}:A{i + 1}" for i in range(2, 12, 2)])
    return {"files": "low.csv, high.xlsx", "inputs": None, "target": "Q", "group": "shot", "missing": -999}


def test_your_own_data_are_validated_by_shot_predicted_and_saved(tables):
    saving = {"save_as": "m.json", "save_predictions": "p.csv", "save_runs": "r.csv"}
    names = run_cells(
        9, "## Are suggested", **tables, **saving, splits="loo", candidates="low.csv", low="Q", aim=1, runs=2
    )
    assert (names["validation"].predictions.query("model == 'fusion'").groupby("split").size() == 2).all()
    low = pd.read_csv("low.csv")
    assert_allclose(pd.read_csv("p.csv")["mean"], load_model("m.json").predict(low, low=low["Q"]).mean)
    assert pd.read_csv("r.csv")["x"].lt(1).tolist() == [True, True]


def test_your_own_data_are_never_overwritten(tables):
    with pytest.raises(TableError, match="one of the tables"):
        run_cells(9, **tables, save_predictions="low.csv")


def test_the_transport_notebook_takes_a_flux_of_either_sign():
    names = run_cells(11, flux="Gamma", repeats=2, seed=3)
    assert names["along"]["fusion"].interval()[0].min() < 0
    assert list(names["ratios"])[2:4] == ["$Q_i$, 20 runs", "$Q_e$, 20 runs"]
    assert names["typical"]["fusion", 80] < names["held_out"]["Gamma_tglf"].std()
