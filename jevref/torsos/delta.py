"""Gated DeltaNet over a pack. No mask can keep questions apart in a recurrence, so each branch
takes its own copy of the state, and of the convolution's window, from where it forks."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from jevref.network import Tensors
from jevref.torsos.ops import rms_norm
from jevref.torsos.past import Past

# The exporter turns this operator into a loop over runs.
DELTA_RULE = "jevref::DeltaRule"
_CHUNK = 64
_EPS = 1e-6


def forked_convolution(module: Any, tokens: Tensor, inputs: Tensors) -> Tensor:
    """A causal depthwise convolution of [1, tokens, width], along each token's own row.

    The input `previous` is the token before each one, and -1 at the start of a row.
    """
    taps = module.weight[:, 0].T.contiguous().unbind()  # the last is the token's own
    before = Past.of(inputs).window(module, tokens, len(taps) - 1)
    if before is None:
        before = tokens.new_zeros(1, tokens.shape[2])
    lines, source = torch.cat([before, tokens[0]]), inputs["previous"] + len(before)
    lead = (torch.arange(len(before), device=source.device) - 1).clamp(min=0)
    step_back = torch.cat([lead, source])
    output = tokens[0] * taps[-1]
    for tap in reversed(taps[:-1]):
        output = output.addcmul(lines.index_select(0, source), tap)
        source = step_back.index_select(0, source)
    return output[None]


def delta_rule(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    log_decay: Tensor,
    strength: Tensor,
    inputs: Tensors,
    dtype: torch.dtype,
) -> Tensor:
    """[1, tokens, value width]. `log_decay` and `strength` are [1, tokens, value heads].

    A line of the input `runs` is (first token, end, the run that it goes on from), where that last
    counts from 1, and 0 is the empty state. `dtype` is the torso's.
    """
    runs, past, key_size = inputs["runs"], Past.of(inputs), module.head_k_dim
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
    kernel = fla_kernel(value.device, dtype)
    scan = partial(_scan_with, kernel, dtype) if kernel else _scan
    forks = set(runs[:, 2].tolist())
    first_state = past.first_state(module)
    states, outputs = {0: empty[0] if first_state is None else first_state}, []
    for number, (first, end, parent) in enumerate(runs.tolist(), 1):
        output, state = scan(states[parent], *(part[:, first:end] for part in by_head))
        outputs.append(output.transpose(0, 1))
        past.after_run(module, end, state)
        if number in forks:
            states[number] = state
    return torch.cat(outputs).flatten(1)[None]


@cache
def fla_kernel(device: torch.device, dtype: torch.dtype) -> Callable[..., Any] | None:
    """flash-linear-attention's, if installed. Only for 16 bits on a GPU, so fp32 stays exact."""
    if device.type != "cuda" or dtype == torch.float32 or find_spec("fla") is None:
        return None
    return import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule


def _scan_with(
    kernel: Callable[..., Any], dtype: torch.dtype, state: Tensor, *by_head: Tensor
) -> tuple[Tensor, Tensor]:
    query, key, value, log_decay, strength = (
        part.transpose(0, 1)[None].contiguous() for part in by_head
    )
    output, state = kernel(
        *(part.to(dtype) for part in (query, key, value)),
        g=log_decay[..., 0],
        beta=strength[..., 0].to(dtype),
        scale=1.0,
        initial_state=state[None],
        output_final_state=True,
    )
    return output[0].transpose(0, 1).float(), state[0]


def _scan(state: Tensor, *by_head: Tensor) -> tuple[Tensor, Tensor]:
    """One run. Each of `by_head` is [heads, tokens, size], and so is its output."""
    outputs = []
    for chunk in zip(*(part.split(_CHUNK, dim=1) for part in by_head), strict=True):
        output, state = _chunk(state, *chunk)
        outputs.append(output)
    return torch.cat(outputs, dim=1), state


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
