"""The arithmetic of int8: what is done to a product's input, and how its weights are rounded.

    x W + b  =  ((x - mean) * gain) R  ·  R' (W / gain)  +  (mean W + b)

R is a Hadamard rotation in blocks. The left factor is rounded per token as the graph runs,
and the right one here, per output channel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

ROTATION_BLOCK = 32  # larger blocks cost more time, and round no better
LARGEST = 127
# AVX2 adds two neighbouring uint8 x int8 products in 16 bits, which hold 255 * 128 and no more.
LARGEST_PAIR = 128
_DAMPING = 0.01
_ROWS_PER_UPDATE = 128


@dataclass(frozen=True)
class InputTransform:
    """Makes a token's channels alike in size, so that one scale serves them all."""

    mean: Tensor  # [in]
    gain: Tensor  # [in]

    @property
    def rotation(self) -> Tensor:
        return _hadamard(math.gcd(len(self.gain), ROTATION_BLOCK))

    def rotate(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self.rotation)) @ self.rotation).view(rows.shape)

    def rounded(self, tokens: Tensor) -> Tensor:
        """The left factor, as the graph has it after rounding."""
        rotated = self.rotate((tokens - self.mean) * self.gain)
        step = rotated.abs().amax(-1, keepdim=True).clamp(min=1e-20) / LARGEST
        return (rotated / step).round() * step


@dataclass(frozen=True)
class Rounded:
    transform: InputTransform
    weight: Tensor  # int8 [in, out]
    scale: Tensor  # [out]
    shift: Tensor  # [out]: mean W

    def __call__(self, tokens: Tensor) -> Tensor:
        """What the graph gives for `tokens @ W`."""
        return (self.transform.rounded(tokens) @ self.weight.float()) * self.scale + self.shift


def round_group(
    weights: Sequence[Tensor], mean: Tensor, covariance: Tensor, tokens: int
) -> list[Rounded]:
    """Round weights [out, in] that share an input, given its moments over `tokens` tokens."""
    joined = torch.cat(list(weights))
    # Rounding noise grows with the size of both factors, and is least when each channel is as
    # large in one as in the other.
    gain = (_floored(joined.square().mean(0)) / _floored(covariance.diagonal())) ** 0.25
    transform = InputTransform(mean, gain)
    hessian = transform.rotate(transform.rotate(covariance * gain * gain[:, None]).T)
    # With few tokens for its width, a covariance overstates how far errors can cancel.
    damping = _DAMPING + 0.1 * len(gain) / tokens
    rounded, scale = _round_with_feedback(transform.rotate(joined / gain).T, hessian, damping)
    sizes = [len(weight) for weight in weights]
    parts = rounded.split(sizes, dim=1), scale.split(sizes), (joined @ mean).split(sizes)
    return [
        Rounded(transform, w.contiguous(), s, shift) for w, s, shift in zip(*parts, strict=True)
    ]


def _floored(variance: Tensor) -> Tensor:
    """A channel that was quiet during calibration may not stay so: limit its gain."""
    return variance.clamp(min=0) + 0.01 * variance.median().clamp(min=0) + 1e-12


def _round_with_feedback(weight: Tensor, hessian: Tensor, damping: float) -> tuple[Tensor, Tensor]:
    """Round [in, out] row by row, letting later rows make up for the errors so far (GPTQ)."""
    pair_sums = (weight[0::2] + weight[1::2]).abs().amax(0)
    scale = torch.maximum(weight.abs().amax(0) / LARGEST, pair_sums / LARGEST_PAIR).clamp(min=1e-20)
    target = (weight / scale).contiguous()

    # hessian = U D U' with U unit upper triangular; U[j, k] is row j's claim on row k.
    size = hessian.diagonal().mean().clamp(min=1e-20)
    damped = hessian / size + damping * torch.eye(len(hessian))
    upper = torch.linalg.cholesky(damped.flip(0, 1)).flip(0, 1)
    claims = (upper / upper.diagonal()).T.contiguous()

    errors = torch.zeros_like(target)
    rounded = np.empty(target.shape, dtype=np.float32)
    for start in range(0, len(target), _ROWS_PER_UPDATE):
        stop = start + _ROWS_PER_UPDATE
        wanted = torch.addmm(target[start:stop], claims[start:stop, :start], errors[:start])
        for row, want in enumerate(wanted, start):
            want = torch.addmv(want, errors[start:row].T, claims[row, start:row])
            whole = np.clip(np.rint(want.numpy()), -LARGEST, LARGEST)
            if row % 2:
                whole = np.clip(
                    whole, -LARGEST_PAIR - rounded[row - 1], LARGEST_PAIR - rounded[row - 1]
                )
            rounded[row] = whole
            errors[row] = target[row] - torch.from_numpy(whole)
    return torch.from_numpy(rounded).to(torch.int8), scale


@cache
def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
