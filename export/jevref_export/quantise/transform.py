"""What is done to a product's input, so that it and the weights round well.

    x W + b  =  ((x - mean) * gain) R  ·  R' (W / gain)  +  (mean W + b)

R is a Hadamard rotation in blocks. The right factor is rounded at export. int8 rounds the left
one too, per token, as the graph runs.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

BLOCK = 32  # larger rotations cost more time, and round no better
# A covariance is kept in diagonal parts no wider than this. Its memory grows with the square,
# and a few thousand tokens say little of a wider one.
_WIDEST_PART = 4096
_DIRECTIONS = 32


def block_for(width: int) -> int:
    return math.gcd(width, BLOCK)


class Moments:
    """The weighted mean and covariance of a product's input over tokens."""

    def __init__(self, width: int) -> None:
        block = block_for(width)
        sizes = range(min(width, _WIDEST_PART) // block * block, 0, -block)
        size = next(size for size in sizes if width % size == 0)
        self.tokens = 0
        self.mean = torch.zeros(width)
        self._weight = 0.0
        self._scatter = torch.zeros(width // size, size, size)

    def add(self, tokens: Tensor, weights: Tensor) -> None:
        # Batches are merged about their own means: about 0, a large offset would swamp fp32.
        weight = float(weights.sum())
        mean = weights @ tokens / weight
        moved, share = mean - self.mean, weight / (self._weight + weight)
        lines = torch.cat(
            [(tokens - mean) * weights.sqrt()[:, None], moved[None] * (self._weight * share) ** 0.5]
        )
        parts = lines.unflatten(1, self._scatter.shape[:2]).transpose(0, 1)
        self._scatter.baddbmm_(parts.mT, parts)
        self.mean += share * moved
        self._weight += weight
        self.tokens += len(tokens)

    @property
    def covariance(self) -> Tensor:
        """[parts, size, size]"""
        return self._scatter / self._weight


@dataclass(frozen=True)
class InputTransform:
    """Makes a token's channels alike in size, so that one scale serves them all."""

    mean: Tensor  # [in]
    gain: Tensor  # [in]

    @classmethod
    def fit(cls, weight: Tensor, mean: Tensor, variance: Tensor) -> "InputTransform":
        """Rounding noise grows with the size of both factors, and is least when each channel is
        as large in one as in the other."""
        return cls(mean, (_floored(weight.square().mean(0)) / _floored(variance)) ** 0.25)

    @property
    def rotation(self) -> Tensor:
        return _hadamard(block_for(len(self.gain)))

    def of_tokens(self, tokens: Tensor) -> Tensor:
        """The left factor, [tokens, in]."""
        return self._rotate((tokens - self.mean) * self.gain)

    def of_weight(self, weight: Tensor) -> Tensor:
        """The right factor [in, out], from a weight [out, in]."""
        return self._rotate(weight / self.gain).T.contiguous()

    def of_covariance(self, covariance: Tensor) -> Tensor:
        """That of the left factor, from the input's: [parts, size, size] each."""
        gain = self.gain.view(len(covariance), 1, -1)
        return self._rotate(self._rotate(covariance * gain * gain.mT).mT)

    def _rotate(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self.rotation)) @ self.rotation).view(rows.shape)


def _floored(variance: Tensor) -> Tensor:
    """A channel that was quiet during calibration may not stay so: limit its gain."""
    return variance.clamp(min=0) + 0.01 * variance.median().clamp(min=0) + 1e-12


@cache
def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def main_directions(covariance: Tensor) -> Tensor:
    """Orthonormal [in, few]: about those along which tokens vary most, by subspace iteration."""
    parts, size, _ = covariance.shape
    count = min(_DIRECTIONS, parts * size // 16)
    basis = torch.randn(parts * size, count, generator=torch.Generator().manual_seed(0))
    for _ in range(4):
        basis = torch.linalg.qr((covariance @ basis.reshape(parts, size, count)).flatten(0, 1)).Q
    return basis.contiguous()
