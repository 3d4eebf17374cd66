"""Fits a traced graph to each precision, from calibration requests alone."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import onnx_ir as ir
import torch

from jevref.decider import Decider
from jevref.errors import JevrefError, RequestError
from jevref.plan import Row
from jevref_export.observe import peaks, sample_passes
from jevref_export.precisions import BITS, Precision, Rounding
from jevref_export.products import find_products, find_tables, in_torso
from jevref_export.quantise.calibrate import Calibrated, calibrate, drift_shares
from jevref_export.quantise.nodes import ACCURACY_LEVELS
from jevref_export.quantise.rounding import Rounded
from jevref_export.quantise.search import HeldOut, Trial, choose_to_raise, search, spent
from jevref_export.quantise.tables import Table
from jevref_export.quantise.transform import BLOCK
from jevref_export.recipe import Recipe
from jevref_export.rewrite import Treatment, rewritten
from jevref_verify.fixtures import Fixture
from jevref_verify.limits import Drift
from jevref_verify.ranges import LARGEST_FP16

logger = logging.getLogger("jevref")

MAX_REQUESTS = 200  # bounds the time of a trial
_CALIBRATION_TOKENS, _MEASURING_TOKENS, _RANGE_TOKENS = 8192, 4096, 1024
# A model with more weights in its layers gets fewer tokens and held-out requests, down to half.
_FULL_EFFORT_WEIGHTS = 360e6
_FP16_HEADROOM = 4  # other requests will give larger values than the calibration's


@dataclass(frozen=True)
class _Choice:
    """What a search decides."""

    raised: tuple[str, ...]
    side_paths: bool


class Fitter:
    """Work that several precisions need is done once, when the first one needs it.

    Half of the requests set the scales. The other half judge each trial and rank the products:
    on the rows that it was fitted to, rounding looks better than it is.
    """

    def __init__(
        self,
        traced: Mapping[str, ir.Model],
        decider: Decider,
        requests: Sequence[Fixture],
        precisions: Sequence[Precision],
    ) -> None:
        self._traced, self._network = traced, decider.module
        self._roundings = list(dict.fromkeys(one.rounding for one in precisions if one.rounding))
        self._graphs = [model.graph for model in traced.values()]
        groups = [group for graph in self._graphs for group in find_products(graph, self._network)]
        self._products = [product.name for group in groups for product in group]
        weights = sum(self._weight(name).numel() for name in self._products)
        self._effort = min(max(_FULL_EFFORT_WEIGHTS / max(weights, 1), 0.5), 1)

        usable = _usable(requests, decider)
        fitting, held_out = usable[0::2], usable[1::2]
        held_out = held_out[: math.ceil(self._effort * len(held_out))]
        self._counts = {"fitting_requests": len(fitting), "held_out_requests": len(held_out)}
        self._fitting_rows = [row for _, rows in fitting for row in rows]
        self._held_out_rows = [row for _, rows in held_out for row in rows]
        decider.backend.encode_images([*self._fitting_rows, *self._held_out_rows])
        self._held_out = HeldOut(decider, [body for body, _ in held_out])
        self._tables: dict[int, dict[str, Table]] = {}
        self._shares: dict[tuple[Rounding, bool], Mapping[str, float]] = {}
        self._raised: dict[Rounding, list[str]] = {}

    def fit(
        self,
        precision: Precision,
        recipe: Recipe,
        write: Callable[[str, ir.Model], None],
        load: Callable[[], Decider],
    ) -> dict[str, Any]:
        """Write the graph of each part, and return what the manifest records of it."""

        def write_all(treatment: Treatment) -> None:
            for part, model in self._traced.items():
                write(part, rewritten(model, self._network, treatment))

        record: dict[str, Any] = {}
        half: set[str] = set()
        if precision.half:
            half, record["too_large_for_fp16"] = self._by_range
        if (rounding := precision.rounding) is None:
            write_all(Treatment(half=half))
            return record

        @lru_cache(maxsize=1)  # the last trial may be the graph to keep
        def write_with(choice: _Choice) -> None:
            products, tables = self._raising(rounding, precision.raised_rounding, choice)
            write_all(Treatment(products, half, tables, self._calibrated.first_token))

        def measure(choice: _Choice) -> Drift | None:
            write_with(choice)
            with load() as trial:
                return self._held_out.drift(trial, recipe.allowed[precision.name])

        total = sum(parameter.numel() for parameter in self._network.parameters())
        costs = {
            name: self._weight(name).numel() / total for name in self._rounded(rounding, False)
        }
        trials: list[Trial] = []
        if (raised := recipe.raised.get(precision.name)) is None:
            choice, trials = self._search(rounding, precision, recipe, costs, measure)
        else:
            _check_replay(precision.name, raised, costs, recipe.max_raised)
            choice = _Choice(tuple(raised), bool(recipe.side_paths))
        write_with(choice)

        if rounding == "int8":
            record["side_paths"] = choice.side_paths
        else:
            dtype = ir.DataType.FLOAT16 if precision.half else ir.DataType.FLOAT
            record["accuracy_level"] = ACCURACY_LEVELS[dtype]
        first_token = self._calibrated.first_token
        return record | {
            "block": BLOCK,
            "first_token_in_float": first_token and first_token.id,
            **self._counts,
            "trials": [asdict(trial) for trial in trials],
            "rounded_matrices": len(costs),
            "raised": list(choice.raised),
            "raised_to": precision.raised_rounding or "fp32",
            "raised_share": spent(costs, choice.raised),
        }

    def _search(
        self,
        rounding: Rounding,
        precision: Precision,
        recipe: Recipe,
        costs: Mapping[str, float],
        measure: Callable[[_Choice], Drift | None],
    ) -> tuple[_Choice, list[Trial]]:
        limits, budget = recipe.allowed[precision.name], recipe.max_raised
        side_paths = rounding == "int8" and bool(recipe.side_paths)
        raised, trials = search(
            lambda names: measure(_Choice(tuple(names), side_paths)),
            lambda: self._shares_of(rounding, side_paths),
            costs,
            limits,
            budget,
            self._raised.get(rounding, []),  # q4f16 goes on from q4, since they round alike
        )
        self._raised[rounding] = raised
        choice = _Choice(tuple(raised), side_paths)
        if rounding == "int8" and recipe.side_paths is None and trials:
            if spent(costs, raised) > trials[-1].raised_share:
                trials.append(Trial(spent(costs, raised), measure(choice)))
            if (drift := trials[-1].drift) and drift.over(limits):
                logger.info("Raising is not enough (%s). Adding side paths.", drift)
                # They help some products more than others, so the ranking is made anew.
                raised = choose_to_raise(self._shares_of(rounding, True), costs, [], 0, budget)
                choice = _Choice(tuple(raised), side_paths=True)
        return choice, trials

    @cached_property
    def _calibrated(self) -> Calibrated:
        tokens = round(self._effort * _CALIBRATION_TOKENS)
        return calibrate(self._graphs, self._network, self._fitting_rows, self._roundings, tokens)

    @cached_property
    def _by_range(self) -> tuple[set[str], list[str]]:
        """The torso's products that fp16 has room for, and those that it has not."""
        names = [name for name in self._products if in_torso(name, self._network)]
        logger.info("Measuring which layers fit fp16")
        passes = sample_passes(self._fitting_rows, self._network, _RANGE_TOKENS, seed=0)
        found = peaks(self._network, names, passes)
        too_large = [name for name in names if not found[name] * _FP16_HEADROOM <= LARGEST_FP16]
        return set(names).difference(too_large), too_large

    def _raising(
        self, rounding: Rounding, higher: Rounding | None, choice: _Choice
    ) -> tuple[dict[str, Rounded], dict[str, Table]]:
        """Every large weight rounded: the raised ones as `higher` does it, or not at all."""
        rounded = self._rounded(rounding, choice.side_paths)
        for name in choice.raised:
            one = rounded.pop(name)
            if higher and isinstance(one, Table):
                rounded[name] = self._tables_in(BITS[higher])[name]
            elif higher and isinstance(one, Rounded):
                rounded[name] = one.in_blocks_of(BITS[higher], self._weight(name))
        products = {name: one for name, one in rounded.items() if isinstance(one, Rounded)}
        return products, {name: one for name, one in rounded.items() if isinstance(one, Table)}

    def _rounded(self, rounding: Rounding, side_paths: bool) -> dict[str, Rounded | Table]:
        products = self._calibrated.rounded[rounding]
        if not side_paths:
            products = {name: replace(one, side_path=None) for name, one in products.items()}
        return {**products, **self._tables_in(BITS[rounding])}

    def _tables_in(self, bits: int) -> dict[str, Table]:
        if bits not in self._tables:
            logger.info("Rounding the embeddings to %d bits", bits)
            seen = torch.tensor([token for row in self._fitting_rows for token in row.ids])
            names = [name for graph in self._graphs for name in find_tables(graph, self._network)]
            self._tables[bits] = {name: Table.of(self._weight(name), bits, seen) for name in names}
        return self._tables[bits]

    def _shares_of(self, rounding: Rounding, side_paths: bool) -> Mapping[str, float]:
        if (rounding, side_paths) not in self._shares:
            self._shares[rounding, side_paths] = drift_shares(
                self._network,
                self._rounded(rounding, side_paths),
                self._held_out_rows,
                first_in_float=self._calibrated.first_token is not None,
                tokens=round(self._effort * _MEASURING_TOKENS),
            )
        return self._shares[rounding, side_paths]

    def _weight(self, name: str) -> torch.Tensor:
        return self._network.get_parameter(name).detach()


def _check_replay(
    precision: str, raised: Sequence[str], costs: Mapping[str, float], max_raised: float
) -> None:
    if len(set(raised)) < len(raised):
        raise JevrefError(f"raised.{precision} names a weight twice. Name each once.")
    if unknown := [name for name in raised if name not in costs]:
        raise JevrefError(
            f"raised.{precision} names {unknown[0]!r}, which this model does not round. "
            "Use a recipe that was made for it, or leave raised out."
        )
    if (share := spent(costs, raised)) > max_raised + 1e-9:
        raise JevrefError(
            f"raised.{precision} names {share:.1%} of the weights, and max_raised is "
            f"{max_raised:.1%}. Name fewer, or allow more."
        )


def _usable(requests: Sequence[Fixture], decider: Decider) -> list[tuple[Fixture, Sequence[Row]]]:
    """Requests that the model takes, with their rows, from all through the list."""
    count = min(len(requests), MAX_REQUESTS)
    usable = []
    for body in (requests[index * len(requests) // count] for index in range(count)):
        with suppress(RequestError):
            if rows := decider.plan(body)[1].rows:
                usable.append((body, rows))
    if len(usable) < 2:
        raise JevrefError(
            f"{decider.info.model} takes {len(usable)} of {count} calibration requests, and 2 or "
            "more are needed. Run them through `jevref decide` to see why."
        )
    return usable
