import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import wofz

from fusionlib.transitions.systems.expressions.graph import FUNCTIONS
from tests.transitions.models import model

# sympy 1.14 calls a function that newer versions of mpmath deprecate.
pytestmark = pytest.mark.filterwarnings("ignore:bitcount function is deprecated")

POINTS = np.random.default_rng(0).uniform(0.1, 0.9, (70, 2))  # more than one batch of lanes


def sympy_form(text):
    x = sympy.Symbol("x", real=True)
    names = {"x": x, "y": sympy.Symbol("y", real=True), "min": sympy.Min, "max": sympy.Max}
    names |= {f"log{base}": lambda a, base=base: sympy.log(a, base) for base in (2, 10)}
    names |= {"arcsin": sympy.asin, "arccos": sympy.acos, "arctan": sympy.atan}
    return sympy.sympify(text, locals=names), (x, names["y"])


def call(name):
    if name in ("min", "max", "pow", "atan2"):
        return f"({name}(x*y + x, y*y + 0.2))".replace("pow", "Pow")
    return f"{name}({1.1 if name == 'acosh' else 0.05} + x*y)"


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"reZ", "imZ", "sign"}))
def test_values_and_derivatives_match_sympy(name):
    system = model({"x": call(name).replace("Pow", "pow") + "/(1 + y**3)", "y": "-y"}, span=(0.1, 0.9))
    expression, symbols = sympy_form(call(name) + "/(1 + y**3)")
    expected = [sympy.lambdify(symbols, e, "scipy")(*POINTS.T) for e in (expression, *map(expression.diff, symbols))]
    np.testing.assert_allclose(system.drift(POINTS)[:, 0], expected[0], rtol=1e-11, atol=1e-14)
    np.testing.assert_allclose(system.jacobian(POINTS)[:, 0].T, expected[1:], rtol=1e-10, atol=1e-13)


def test_dispersion_function_matches_wofz_in_both_half_planes():
    points = np.random.default_rng(1).uniform([-12, -1.5], [12, 12], (2000, 2))
    system = model({"x": "reZ(x, y)", "y": "imZ(x, y)"}, span=(-1, 1))

    def exact(z):
        return 1j * np.sqrt(np.pi) * wofz(z)

    z = points @ [1, 1j]
    np.testing.assert_allclose(system.drift(points) @ [1, 1j], exact(z), rtol=1e-12)
    for axis, step in enumerate([1e-5, 1e-5j]):
        slope = (exact(z + step) - exact(z - step)) / 2e-5
        np.testing.assert_allclose(system.jacobian(points)[..., axis] @ [1, 1j], slope, rtol=1e-6)


arithmetic = st.recursive(
    st.sampled_from(["x", "y", "0", "1", "2", "0.5", "3"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({} / (1 + {}**2))".format, inner, inner),
        st.builds("{}({})".format, st.sampled_from(["sin", "tanh", "-"]), inner),
        st.builds("({}**{})".format, inner, st.integers(0, 3)),
    ),
    max_leaves=8,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(arithmetic)
def test_random_arithmetic_matches_sympy(text):
    system = model({"x": text, "y": "-y"})
    expression, symbols = sympy_form(text)
    expected = [
        float(e.subs(dict(zip(symbols, POINTS[0], strict=True)))) for e in (expression, expression.diff(symbols[0]))
    ]
    found = [system.drift(POINTS[0])[0], system.jacobian(POINTS[0])[0, 0]]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


TOKENS = [
    *"xy()[]{}+-*/%^<>=!,.:;'\"\\#@~ \n\0",
    "**",
    "9",
    "1e308",
    "1j",
    "0x1f",
    "9" * 400,
    "True",
    "None",
    "pi",
    "é",
]
TOKENS += ["lambda", " if ", " else ", " for ", " in ", "not ", "__import__", "await ", "yield", *FUNCTIONS]


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(st.one_of(st.lists(st.sampled_from(TOKENS), max_size=10).map("".join), st.text(max_size=12)))
def test_any_text_gives_a_finite_model_or_a_value_error(text):
    try:
        system = model({"x": text, "y": "-y"})
    except ValueError as error:
        assert "drift of x" in str(error)
    else:
        assert np.isfinite(system.drift(system.sample(5))).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9**9**9", "size limit"),
        ("x*10**400", "size limit"),
        ("1/0", "not a finite number"),
        ("x" + "+x" * 6000, "limit is 10,000"),
        ("-" * 3000 + "x", "nests"),
        ("sin(" * 150 + "-" * 60 + "x" + ")" * 150, "nests"),
        ("(" * 300 + "x" + ")" * 300, "nested"),
        ("x^2", r"\*\*"),
        ("x.real", "not arithmetic"),
        ("x if y else 1", "not arithmetic"),
        ("[x][0]", "not arithmetic"),
        ("'x'", "not arithmetic"),
        ("True", "not arithmetic"),
        ("", "not arithmetic"),
        ("sin(x, y)", "takes 1"),
        ("gamma(x)", "unknown function 'gamma'"),
        ("z", "unknown name 'z'"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        model({"x": text, "y": "-y"})


def test_an_expression_cannot_run_code(tmp_path):
    trace = tmp_path / "trace"
    for text in (f"open({str(trace)!r}, 'w')", f"__import__('pathlib').Path({str(trace)!r}).touch()"):
        with pytest.raises(ValueError, match="not arithmetic"):
            model({"x": text})
    assert not trace.exists()


def test_definitions_that_double_at_each_step_stay_small():
    definitions = {"d0": "x"} | {f"d{n + 1}": f"(d{n} + d{n})/2" for n in range(500)}
    assert model({"x": "-d500"}, definitions=definitions).jacobian([0.3]) == pytest.approx(-1)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_those_of_numpy_at_any_size(name):
    random = np.random.default_rng(0)
    angles = random.normal(size=20_000) * 10 ** random.uniform(-300, 20, 20_000)
    angles = np.concatenate([angles, random.uniform(-1e6, 1e6, 20_000), np.pi / 2 * np.arange(-500, 500), [np.nan]])
    found = model({"x": f"{name}(x)"}).drift(angles[:, None])[:, 0]
    np.testing.assert_allclose(found, getattr(np, name)(angles), rtol=5e-16)
