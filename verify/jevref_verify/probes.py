"""Requests built from a model's own limits, at the sizes where graphs go wrong."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

from jevref.decider import Decider
from jevref.errors import RequestError
from jevref.plan import Plan
from jevref_verify.fixtures import Fixture

CHUNK = 64  # of the delta rule; attention's blocks are two of them
LONG_ROW = 1100  # past the 512 and 1,024 at which exports are often capped
MOST_OPTIONS = 255
_LONG_MATE = 320
_STORY = """The crates left the depot on Monday with two pallets of floor tiles and a box of brass
fittings. At the border the driver found that one form had no stamp, so the load waited overnight.
The customer called twice the next morning, since her builders were standing idle. By Wednesday the
tiles had arrived, but eleven were cracked and the fittings were the wrong size. She has asked for
replacements by the end of the week, and wants to know who will pay for the lost days."""
_WORDS = _STORY.split()
_NOUL = {"type": "noul", "instructions": "Is it late?"}
_LEVELS = ["none", "slight", "some", "much", "severe", "total"]


def build_probes(decider: Decider) -> tuple[list[Fixture], list[Fixture]]:
    """Probes, and requests that `decide_many` puts in one pass, of which the last is long.

    Planning decides what the model takes; none of it runs the network.
    """
    limit = decider.info.settings.max_length
    rules = decider.family.rules
    levels = min(max(3, rules.levels[0]), rules.levels[1])
    alone = {"noul": _NOUL, "choice": _choice(max(3, rules.choices[0])), "score": _score(levels)}
    short = _state(12)

    probes = [_probe(f"{kind} alone", short, {"q": question}) for kind, question in alone.items()]
    probes.append(_probe("mixed", _state(70), alone))
    for kind, make, (fewest, most) in [
        ("options", _choice, rules.choices),
        ("levels", _score, (rules.levels[0], min(rules.levels[1], 10))),
    ]:
        counts = range(min(most, MOST_OPTIONS), fewest - 1, -1)
        requests = [_probe(f"{count} {kind}", short, {"q": make(count)}) for count in counts]
        taken = bisect_left(requests, True, key=lambda one: _plan(decider, one) is not None)
        probes += requests[-1:] + requests[taken:-1][:1]

    window = decider.info.window or 0
    long = max(LONG_ROW, min(3 * window, window + LONG_ROW))
    shortest = _row_length(decider, _probe("", _state(1), {"q": _NOUL}))
    for length in sorted(set(_lengths(shortest, window))):
        if shortest <= length < min(long, limit):
            probes.append(_of_length(decider, length))
    probes.append(_of_length(decider, min(long, limit)))
    if limit <= long:  # both sides must cut it alike, or both refuse it
        probes.append(_probe("too long", _state(limit + 8), {"q": _NOUL}))

    mates = [
        _probe("short beside long", short, {"q": _NOUL}),
        _probe("odd beside long", "#### 99999999 ЖЖЖ \t~~ 😀", {"q": _NOUL}),
        _probe("long beside short", _state(min(_LONG_MATE, limit // 2) // 2), {"q": _NOUL}),
    ]
    return probes, mates


def _lengths(shortest: int, window: int) -> Iterator[int]:
    """Either side of the first two chunk ends that a row can straddle, and of the window."""
    first = (shortest // CHUNK + 1) * CHUNK
    yield from (first - 1, first, first + 1, first + CHUNK, first + CHUNK + 1)
    if window:
        yield from (window - 1, window, window + 1, 2 * window + 1)


def _of_length(decider: Decider, length: int) -> Fixture:
    """A request whose row has that many tokens, or as near below as its words and limits allow."""

    def request(words: int, ending: str = "") -> Fixture:
        return _probe(f"{length} tokens", _state(words) + ending, {"q": _NOUL})

    def too_long(one: Fixture) -> bool:
        return not 0 < _row_length(decider, one) <= length

    words = max(bisect_left(range(1, length), True, key=lambda n: too_long(request(n))), 1)
    # A word may be several tokens. Marks after fewer words fill the gap.
    endings = [" ." * stops + last for stops in range(5) for last in ("", "!")]
    nearby = (request(n, one) for n in range(words, max(words - 3, 0), -1) for one in endings)
    return next((one for one in nearby if _row_length(decider, one) == length), request(words))


def _row_length(decider: Decider, request: Fixture) -> int:
    """0 if the request is refused or cut."""
    plan = _plan(decider, request)
    return max(map(len, plan.rows)) if plan and not plan.cuts else 0


def _plan(decider: Decider, request: Fixture) -> Plan | None:
    try:
        return decider.plan(request)[1]
    except RequestError:
        return None


def _probe(name: str, state: str, questions: dict[str, Any]) -> Fixture:
    return {"id": f"probe: {name}", "state": state, "questions": questions}


def _state(words: int) -> str:
    return " ".join(islice(cycle(_WORDS), words))


def _choice(count: int) -> dict[str, Any]:
    options = dict.fromkeys(f"bay {number}" for number in range(1, count + 1))
    return {"type": "choice", "instructions": "Where next?", "criteria": options}


def _score(count: int) -> dict[str, Any]:
    levels = _LEVELS[:count] if count <= len(_LEVELS) else [f"grade {n}" for n in range(count)]
    return {"type": "score", "instructions": "How bad is the damage?", "criteria": levels}
