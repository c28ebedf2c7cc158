"""Models that fit one level after another, each on the inputs and the level below (Perdikaris et al. 2017)."""

from abc import abstractmethod
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from fusionlib.multifidelity.data.levels import Level
from fusionlib.multifidelity.data.zeros import positive
from fusionlib.multifidelity.gp.carrying import Anchors
from fusionlib.multifidelity.gp.process import Sample
from fusionlib.multifidelity.joint.expansions import ChainFields
from fusionlib.multifidelity.models.base import Model
from fusionlib.multifidelity.models.propagation import Start, average, propagate
from fusionlib.multifidelity.models.records import expect, numbers, restored_stage, stage_record
from fusionlib.multifidelity.models.stages import Stage, condition


class Chain(Model):
    """The base of `NARGP` and `MultiFidelityGP`, which differ only in how they fit a stage."""

    stages: tuple[Stage, ...] = ()
    _floor = np.zeros(0)  # the least of a low-fidelity function's values, under a log target
    _function_names: tuple[str, ...] = ()  # of its outputs

    @abstractmethod
    def _fit_stage(self, number: int, level: Level) -> Stage:
        """Fit level `number`, whose data are `level`, above the stages so far."""

    def _targets(self, number: int, level: Level) -> np.ndarray:
        """What the processes of level `number` learn, (n, outputs)."""
        return level.y

    def _anchors(self, number: int, level: Level, trust: np.ndarray | None) -> Anchors | None:
        """The errors of the level below at this one's rows, if it allows for them."""
        return None

    def _scatter_below(self, number: int) -> np.ndarray:
        """The variance, for each output beneath level `number`, of a known value about what that level depends on."""
        return np.zeros(len(self.stages[number - 1].outputs))

    def _train(self, keep: int, optimise: bool) -> None:
        before = self.stages
        self.stages = before[:keep]
        if optimise and keep == 0:
            self._floor = np.zeros(0)
            self._function_names = ()
            if self.tables.function:
                values, self._function_names = self.tables.call(self.tables.levels[0].x)
                self._floor = np.where(positive(values) & self.log_target, values.min(0), 0.0)
        for number in range(keep, len(self.tables.levels)):
            level = self.modelled(number)
            stage = self._fit_stage(number, level) if optimise else self._conditioned(before[number], number, level)
            self.stages += (stage,)

    def _conditioned(self, stage: Stage, number: int, level: Level) -> Stage:
        """The stage on new data, with the hyperparameters that it has."""
        features = self.features(level.x, number, stage.trust)
        anchors = self._anchors(number, level, stage.trust)
        outputs = []
        for output, y, errors in zip(stage.outputs, self._targets(number, level).T, level.errors.T, strict=True):
            new = condition(output.members, Sample(features, y, errors**2), anchors)
            outputs.append(replace(output, processes=new.processes, error_bars=new.error_bars))
        return Stage(level, tuple(outputs), stage.trust, anchors)

    def _names_below(self, level: int) -> tuple[str, ...]:
        return super()._names_below(level) or self._function_names

    def _logged_below(self, level: int) -> np.ndarray:
        """Which of the outputs beneath a level are taken in logarithms."""
        return self._logged[level - 1] if level else self._floor > 0

    def _function_values(self, x: np.ndarray) -> np.ndarray:
        if self.tables.function is None:
            return np.empty((len(x), 0))
        values, names = self.tables.call(x)
        if len(names) != len(self._floor):
            raise ValueError(f"the low-fidelity function returned {len(names)} outputs, but had {len(self._floor)}")
        if set(names) == set(self._function_names):
            return values[:, [names.index(name) for name in self._function_names]]
        return values

    def _base(self, values: np.ndarray) -> np.ndarray:
        """A function's `values`, or under a log target their logarithms, continued below the floor by the tangent."""
        if self.log_target:
            logged = self._floor > 0
            inside = np.maximum(values[:, logged], self._floor[logged])
            values[:, logged] = np.log(inside) + values[:, logged] / inside - 1
        return values

    def features(self, x: np.ndarray, level: int, trust: np.ndarray | None = None) -> np.ndarray:
        """What a level's processes take as input: `x`, then the mean of each output of the level below; see `Stage`."""
        if level == 0:
            return np.hstack([x, self._base(self._function_values(x))])
        below, variance = self._moments(x, level - 1, plug_in=True)
        if trust is not None:
            below, _ = self.stages[level - 1].as_tabulated(x, below, variance, trust)
        return np.hstack([x, below])

    def tabulated_below(self, x: np.ndarray, level: int) -> np.ndarray:
        """The outputs of the level below: from its table where that has a row, and elsewhere from its mean."""
        return self.features(x, level, trust=np.array(np.inf))[:, x.shape[1] :]

    def surface(self, x: Any, below: Any) -> tuple[np.ndarray, np.ndarray]:
        """g(x, f): the highest level as a function of the inputs and of the level below.

        Args:
            x: m points, as for `predict`.
            below: The values that the level below is taken to have there, (m,) or (m, its outputs).

        Returns:
            The mean and the std of a new observation, each (m, outputs). Where a level is modelled in logarithms
            under `log_target`, its values here are logarithms too.
        """
        points = self.tables.query(x)
        mean, variance = self.stages[-1].predict(points, np.reshape(below, (1, len(points), -1)), noisy=True)
        return mean[0], np.sqrt(variance[0])

    def _moments(
        self, x: np.ndarray, level: int, *, plug_in: bool = False, together: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        base = self._base(self._function_values(x))
        return propagate(self.stages[: level + 1], x, base, plug_in=plug_in, together=together)

    def _moments_given(self, x: np.ndarray, level: int, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if level == 0:
            return propagate(self.stages[:1], x, self._base(low))
        std = np.broadcast_to(np.sqrt(self._scatter_below(level)), low.shape)
        return average([self.stages[level]], Start(x, low, std))

    def _fields(self) -> ChainFields:
        return ChainFields(self)

    def _scales(self, x: np.ndarray) -> np.ndarray:
        scalings = [stage.outputs[0].processes[0].member.space.features for stage in self.stages]
        return np.minimum.reduce([scaling.stretch(x) for scaling in scalings])

    def _nonnegative(self, level: int) -> np.ndarray:
        return np.array([output.nonnegative for output in self.stages[level].outputs])

    @property
    def noise(self) -> list[np.ndarray]:
        return [np.sqrt(stage.noise) for stage in self.stages]

    @property
    def log_likelihood(self) -> float:
        return sum(output.score for stage in self.stages for output in stage.outputs)

    @property
    def failed_restarts(self) -> int:
        return sum(output.failed for stage in self.stages for output in stage.outputs)

    def _describe(self, level: int, output: int) -> str:
        fitted = self.stages[level].outputs[output]
        weights: dict[str, float] = defaultdict(float)
        for member in fitted.members:
            weights[member.name] += member.weight
        ranked = sorted(weights, key=lambda name: weights[name], reverse=True)
        text = ", ".join(f"{name} ({weights[name]:.0%})" for name in ranked) if len(ranked) > 1 else ranked[0]
        rows = len(fitted.processes[0].sample.y)
        return f"{text}; sparse, {rows} inducing rows" if rows < len(self.stages[level].level) else text

    def _state(self) -> dict[str, Any]:
        stages = list(map(stage_record, self.stages))
        return {"function_outputs": self._function_names, "floor": self._floor, "stages": stages}

    def _restore(self, state: dict[str, Any]) -> None:
        self._function_names = tuple(map(str, state["function_outputs"]))
        self._floor = numbers(state["floor"], (len(self._function_names),), "the function's floor")
        expect(bool(self._function_names) == bool(self.tables.function), "it is unclear whether it has a function")
        levels = len(self.tables.levels)
        expect(len(state["stages"]) == levels, f"it has {levels} levels but {len(state['stages'])} fitted stages")
        stages: list[Stage] = []
        for number, record in enumerate(state["stages"]):
            lower = stages[-1] if stages else None
            stages.append(restored_stage(record, self.modelled(number), lower, len(self._names_below(number))))
        self.stages = tuple(stages)
