"""method="auto", the asymptotic error, and the picture of where orbits can go."""

from functools import partial

import numpy as np
import pytest
from numba import njit

from fusionlib import transitions as tr
from fusionlib.transitions.patience import check_patience, patience
from fusionlib.transitions.times import choice
from fusionlib.transitions.times.markov import occupancies
from tests.transitions.models import chain_drifts, model
from tests.transitions.random_models import Line, random_case

METHODS = ["pde", "asymptotic", "simulation"]


def choose(**answers):
    """The choice among made-up answers: each a value and an error, an exception, or a function to call."""

    def solve(method, as_check):
        answer = answers[method]
        if isinstance(answer, Exception):
            raise answer
        return answer() if callable(answer) else tr.PassageTime(*answer, method, 0.1, "x > 0")

    return choice.checked_time(solve, list(answers))


def test_the_best_answer_is_returned_with_its_check():
    time = choose(pde=(100, 0.1), asymptotic=(93, 10), simulation=AssertionError("two sharp answers are enough"))
    assert (time.value, time.error, time.method, time.checks[0].method) == (100, 0.1, "pde", "asymptotic")


def test_a_loose_check_is_enough_only_if_it_lands_close():
    assert len(choose(pde=(100, 0.1), asymptotic=(95, 30), simulation=AssertionError("it is confirmed")).checks) == 1
    assert choose(pde=(100, 0.1), asymptotic=(80, 30), simulation=(101, 5)).confirmation.method == "simulation"
    assert choose(pde=(100, 0.1), asymptotic=(80, 30)).confirmation is None


def test_answers_that_disagree_are_both_given_and_refused():
    with pytest.raises(tr.Refused, match=r"100 ± 0.1 by pde, and 60 ± 5 by asymptotic"):
        choose(pde=(100, 0.1), asymptotic=(60, 5))


def test_a_strained_agreement_widens_the_error():
    assert choose(pde=(100, 0.1), simulation=(87, 5)).error == pytest.approx(8)


def test_a_rough_answer_is_never_returned():
    with pytest.raises(tr.Refused, match=r"By pde: too long.*By asymptotic: the error, 90%"):
        choose(pde=tr.Refused("too long"), asymptotic=(100, 90))


def test_a_bug_does_not_pass_for_a_refusal():
    with pytest.raises(ValueError, match="shapes"):
        choose(pde=ValueError("shapes do not match"), asymptotic=(100, 1))


@pytest.mark.parametrize(("limit", "error"), [("CHECK_SECONDS", 0.1), ("IMPROVING_SECONDS", 20)])
def test_an_endless_method_is_stopped_once_there_is_an_answer(monkeypatch, limit, error):
    def endless():
        while True:
            check_patience()

    monkeypatch.setattr(choice, limit, 0.01)
    time = choose(pde=(100, error), asymptotic=tr.Refused("no"), simulation=endless)
    assert (time.value, time.notes[-1].split(":")[0]) == (100, "simulation")


def test_compiling_does_not_use_up_the_patience():
    with patience(0.1):
        assert njit(lambda x: np.sort(x).sum())(np.ones(3)) == 3  # which takes far longer than that
        check_patience()


def test_the_default_is_right_where_the_formula_is_not():
    # The asymptotic formula gives 37.0. The PDE converges to 52.96, and the simulation that checks it must agree.
    time = tr.mean_passage_time(tr.load_system("maier_stein"), [-1, 0], [1, 0], eps=0.1)
    assert time.value == pytest.approx(52.96, rel=5e-3)
    assert time.checks


@pytest.mark.parametrize("seed", [0, 1, 3, 6, 9, 12, 13, 15, 18, 21, 27, 36, 54, 63])
def test_the_asymptotic_error_covers_the_truth_and_is_not_idle(seed):
    case = random_case(seed)
    time = tr.mean_passage_time(case.system, case.start, case.until, eps=case.eps, method="asymptotic")
    assert abs(time.value - case.time) < time.error < 4 * time.value / case.depth


@pytest.mark.parametrize("end", [-0.5, -0.1, 0, 0.1, 0.3])
def test_the_asymptotic_error_covers_thresholds_near_the_saddle(end):
    time = tr.mean_passage_time(tr.load_system("double_well"), [-1], f"x > {end}", eps=0.04, method="asymptotic")
    assert abs(time.value - Line("x - x**3", "1", -1, end, -4).time(0.04)) < time.error < 0.25 * time.value


def test_a_flat_well_has_no_asymptotic_time():
    system = model({"x": "x - x**3 + x*y**2", "y": "-(1.001 - x**2)*y - 2*y**3"})
    with pytest.raises(tr.Refused, match="far from quadratic around the stable node"):
        tr.mean_passage_time(system, [-1, 0], "x > 0.8", eps=0.04, method="asymptotic")


def test_a_deep_well_that_is_rarely_entered_is_counted():
    drift = "-x*(x - 0.8)*(x - 1.8)*(x + 1)*(x + 2.3)"
    time = tr.mean_passage_time(model({"x": drift}, span=(-3, 2.5)), [0], "x > 1.5", eps=0.1, method="asymptotic")
    assert abs(time.value - Line(drift, "1", 0, 1.5, -4).time(0.1)) < time.error < 0.1 * time.value


def test_a_trap_that_is_a_cycle_is_not_dropped():
    drifts = {"x": "-x*(x - 0.8)*(x - 1.8)*(x + 1)*(x + 1.8)", "y": "mu*y - z", "z": "mu*z + y"}
    system = model(drifts, span=(-2.5, 2.5), definitions={"mu": "-x - 1.4 - y**2 - z**2"})
    with pytest.raises(tr.Refused, match="no prefactor for leaving the stable cycle"):
        tr.mean_passage_time(system, [0, 0, 0], "x > 1.5", eps=0.05, method="asymptotic")


@pytest.mark.parametrize("span", [(-3.2, 3.2), (-1, 7), (-20, 20)])
def test_a_chain_of_wells_goes_on_beyond_the_range(span):
    system = model({"x": "0.01 - sin(x)", "y": "-y"}, span={"x": span, "y": (-1, 1)})
    time = tr.mean_passage_time(system, [0, 0], [2 * np.pi, 0], eps=0.2, method="asymptotic")
    assert time.value == pytest.approx(Line("0.01 - sin(x)", "1", 0.01, 6, -300).time(0.2), rel=0.04)


@pytest.mark.parametrize("method", ["auto", *METHODS])
@pytest.mark.parametrize("drift", ["-sin(x)", "-0.05 - sin(x)", "-x*(x + 1)"])
def test_an_infinite_time_is_called_so(drift, method):
    system = model({"x": drift, "y": "-y"}, span={"x": (-3.2, 3.2), "y": (-1, 1)})
    with pytest.raises(tr.Refused, match="infinite"):
        tr.mean_passage_time(system, [0, 0], "x > 5", eps=0.4, method=method)


def test_occupancies_match_a_linear_solve():
    random = np.random.default_rng(0)
    rates = random.random((6, 6)) * (random.random((6, 6)) < 0.6) * (1 - np.eye(6))
    exits = random.random(6)
    expected = np.linalg.inv(np.diag(rates.sum(axis=1) + exits) - rates)[0]
    with np.errstate(divide="ignore"):
        relative, first = occupancies(np.log(rates), np.log(exits))
    np.testing.assert_allclose(np.exp(relative + first), expected)


@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_asking_a_system_again_gives_the_same_time(method):
    """The second call finds the first one's picture of the wells, whose ways must still end at its target."""
    case = random_case(19)  # a side well in one variable
    ask = partial(tr.mean_passage_time, case.system, case.start, case.until, eps=2 * case.eps, method=method)
    assert ask().value == ask().value


def across(dimension, **options):
    system = model(chain_drifts(dimension))
    return tr.mean_passage_time(system, *tr.attractors(system), **options)


def test_variables_that_do_not_act_back_do_not_delay_the_arrival():
    """In twelve variables, orbits would hardly ever find a ball as small as the one that serves in two."""
    time = across(12, eps=0.25, method="simulation", precision=0.05)
    assert time.value == pytest.approx(across(2, eps=0.25, method="pde").value, abs=time.error)


def test_nor_do_they_widen_the_asymptotic_error():
    time = across(12, eps=0.05, method="asymptotic")
    assert abs(time.value - across(2, eps=0.05, method="pde").value) < time.error < 0.2 * time.value


def test_a_cycle_that_orbits_in_many_variables_seldom_come_near_is_no_target():
    ring = {"u": "u*(1 - u**2 - v**2) - v", "v": "v*(1 - u**2 - v**2) + u"}
    system = model(chain_drifts(8) | ring)
    start = np.r_[-1, np.zeros(7), 1, 0]
    with pytest.raises(tr.Refused, match=r"seldom come near the stable cycle.*give a condition"):
        tr.mean_passage_time(system, start, -start, eps=0.3)
