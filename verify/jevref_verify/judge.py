"""Puts one decider through all of the gate's checks against a reference."""

from collections.abc import Sequence

from jevref.backends.onnx import OnnxBackend
from jevref.decider import Decider
from jevref.manifest import HALF_PRECISIONS
from jevref_verify.compare import Case, Comparison
from jevref_verify.limits import Drift, pack_tolerance
from jevref_verify.outcomes import Outcome, run
from jevref_verify.ranges import RangeMeter
from jevref_verify.reference import Reference

_FIXTURES_RUN_ALONE = 3


def judge(reference: Reference, decider: Decider, limits: Drift) -> Comparison:
    comparison, meters = Comparison(limits), {}
    if decider.info.precision in HALF_PRECISIONS and isinstance(decider.backend, OnnxBackend):
        meters = {part: RangeMeter(graph) for part, graph in decider.backend.graphs.items()}
        decider = decider.with_backend(decider.backend.with_graphs(meters))

    def compare(cases: Sequence[Case], what: str | None) -> list[Outcome]:
        outcomes = run(decider, [case.request for case in cases], what)
        comparison.add(cases, outcomes)
        return outcomes

    packed = [*zip(reference.fixtures, compare(reference.fixtures, "fixtures"), strict=True)]
    compare(reference.probes, "probes")
    mates = [*zip(reference.mates, compare(reference.mates, None), strict=True)]
    for case, outcome in packed[:_FIXTURES_RUN_ALONE] + mates[:-1]:
        if fault := _differs_alone(decider, Case(case.request, outcome)):
            comparison.blame(case.request, fault)
    if meters:
        comparison.largest_fp16 = max(meter.largest for meter in meters.values())
        comparison.faults[:0] = [fault for meter in meters.values() for fault in meter.faults]
    return comparison


def _differs_alone(decider: Decider, packed: Case) -> str | None:
    """Drift can hide this: an answer must not depend on what it shared a pass with."""
    if packed.outcome.status != "answered":
        return None
    tolerance = pack_tolerance(decider.info.precision)
    alone = Comparison(Drift(tolerance, tolerance, tolerance))
    alone.add([packed], run(decider, [packed.request]))
    if alone.drift and alone.drift.worst > tolerance:
        return (
            f"its answers depend on its pack mates: alone they move by {alone.drift.worst:.2g}, "
            f"and the limit is {tolerance:g}."
        )
    return f"alone, it has another outcome. {alone.faults[0]}" if alone.faults else None
