"""Shift-Tab in JupyterLab evaluates a function's annotations, and shows no signature if one names nothing."""

import importlib
import inspect

import pytest

PUBLIC = [
    "multifidelity",
    "multifidelity.plots",
    "tables",
    "transitions",
    "transitions.plots",
    "transitions.paper_pinn",
]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_function_and_method_has_a_signature(name):
    module = importlib.import_module(f"fusionlib.{name}")
    ours = [value for value in vars(module).values() if getattr(value, "__module__", "").startswith("fusionlib.")]
    methods = [method for value in ours if inspect.isclass(value) for _, method in inspect.getmembers(value)]
    assert [inspect.signature(function) for function in ours + methods if inspect.isfunction(function)]
