"""Gated DeltaNet over a pack. No mask can keep questions apart in a recurrence, so each branch
takes its own copy of the state, and of the convolution's window, from where it forks."""

import torch
from torch import Tensor
from torch.nn import functional

from jevref.torsos.ops import rms_norm

# The exporter turns this operator into a loop over runs.
DELTA_RULE = "jevref::DeltaRule"
_CHUNK = 64
_EPS = 1e-6


def forked_convolution(tokens: Tensor, weight: Tensor, previous: Tensor) -> Tensor:
    """A causal depthwise convolution of [1, tokens, width], along each token's own row.

    `previous` is the token before each one, and -1 at the start of a row.
    """
    taps = weight[:, 0].T.contiguous().unbind()  # the last is the token's own
    padded = functional.pad(tokens[0], (0, 0, 1, 0))  # line 0 is the zeros before a row
    step_back = functional.pad(previous + 1, (1, 0))
    output, source = tokens[0] * taps[-1], previous + 1
    for tap in reversed(taps[:-1]):
        output = output.addcmul(padded.index_select(0, source), tap)
        source = step_back.index_select(0, source)
    return output[None]


def delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    log_decay: Tensor,
    strength: Tensor,
    runs: Tensor,
    key_size: int,
) -> Tensor:
    """[1, tokens, value width]. `log_decay` and `strength` are [1, tokens, value heads].

    A line of `runs` is (first token, end, the run that it goes on from), where that last counts
    from 1, and 0 is the empty state.
    """
    heads, key_heads = log_decay.shape[-1], key.shape[-1] // key_size
    value_size = value.shape[-1] // heads
    # Keys have unit length, and queries 1 / sqrt(size).
    query = rms_norm(query, query.new_full((key_size,), 1 / key_size), _EPS / key_size)
    key = rms_norm(key, key.new_full((key_size,), key_size**-0.5), _EPS / key_size)
    if heads != key_heads:
        query, key = (
            part.view(-1, 1, key_size)
            .expand(-1, heads // key_heads, -1)
            .reshape(1, -1, heads * key_size)
            for part in (query, key)
        )
    empty = value.new_zeros(1, heads, key_size, value_size)
    if torch.compiler.is_exporting():
        return torch.onnx.ops.symbolic(
            DELTA_RULE,
            (query, key, value, log_decay, strength, empty, runs),
            {"q_num_heads": heads, "kv_num_heads": heads},
            dtype=value.dtype,
            shape=value.shape,
            version=1,
        )

    # [heads, tokens, size] each
    by_head = [
        part[0].unflatten(-1, (heads, -1)).transpose(0, 1)
        for part in (query, key, value, log_decay, strength)
    ]
    forks = set(runs[:, 2].tolist())
    states, outputs = {0: empty[0]}, []
    for number, (first, end, parent) in enumerate(runs.tolist(), 1):
        state = states[parent]
        for start in range(first, end, _CHUNK):
            output, state = _chunk(
                state, *(part[:, start : min(start + _CHUNK, end)] for part in by_head)
            )
            outputs.append(output.transpose(0, 1))
        if number in forks:
            states[number] = state
    return torch.cat(outputs).flatten(1)[None]


def _chunk(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, strength: Tensor
) -> tuple[Tensor, Tensor]:
    """Some steps of  S <- decay S;  S <- S + k strength (v - k S);  output = q S  at once."""
    since_start = log_decay.cumsum(1)  # [heads, tokens, 1]
    between = (since_start - since_start.mT).tril().exp().tril()  # decay from column to row
    kept = since_start.exp()
    # What each step writes depends on what the earlier ones wrote: a triangular system.
    writes = torch.linalg.solve_triangular(
        strength * (key @ key.mT) * between,
        strength * (value - kept * (key @ state)),
        upper=False,
        unitriangular=True,
    )
    output = torch.baddbmm(kept * (query @ state), (query @ key.mT) * between, writes)
    return output, torch.baddbmm(kept[:, -1:] * state, key.mT * between[:, -1:], writes)
