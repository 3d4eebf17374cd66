"""Rounds weights: per output channel for int8, and in blocks for q8, q4 and embeddings."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jevref_export.precisions import BITS, Rounding
from jevref_export.quantise.transform import InputTransform, Moments, block_for, main_directions

LARGEST = 127
# AVX2 adds two neighbouring uint8 x int8 products in 16 bits, which hold 255 * 128 and no more.
LARGEST_PAIR = 128
_DAMPING = 0.01
# Where a 4-bit block's largest weight may land. Past 8 it is clipped, for the sake of the rest.
_PEAK_LEVELS = (7.0, 7.5, 8.0, 8.5, 9.0)
_TABLE_ROWS = 1024  # rounded at a time

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Blocks:
    """A matrix whose lines are cut into blocks with a scale each, as ONNX Runtime stores it."""

    bits: int
    packed: Tensor  # uint8 [lines, width * bits / 8]: offset by half the range, low bits first
    scales: Tensor  # fp16 [lines, blocks]

    @classmethod
    def of(cls, whole: Tensor, scales: Tensor, bits: int) -> "Blocks":
        offset = (whole + 2 ** (bits - 1)).to(torch.uint8)
        packed = offset if bits == 8 else offset[:, 0::2] | offset[:, 1::2] << 4
        return cls(bits, packed.contiguous(), scales.half().contiguous())

    @classmethod
    def nearest(cls, matrix: Tensor, bits: int) -> "Blocks":
        parts = []
        for lines in matrix.split(_TABLE_ROWS):
            blocks = lines.unflatten(1, (-1, block_for(lines.shape[1])))
            scales = _block_scales(blocks, bits, dim=2)
            parts.append(cls.of(_nearest(blocks, scales, bits).flatten(1), scales[..., 0], bits))
        return cls(bits, torch.cat([p.packed for p in parts]), torch.cat([p.scales for p in parts]))

    @property
    def width(self) -> int:
        return self.packed.shape[1] * 8 // self.bits

    def lines(self, indices: Tensor) -> "Blocks":
        return Blocks(self.bits, self.packed[indices], self.scales[indices])

    def values(self) -> Tensor:
        """[lines, width]"""
        packed = self.packed
        offset = packed if self.bits == 8 else torch.stack([packed & 15, packed >> 4], dim=2)
        whole = offset.view(*self.scales.shape, block_for(self.width)).float() - 2 ** (
            self.bits - 1
        )
        return (whole * self.scales.float()[..., None]).flatten(1)


@dataclass(frozen=True)
class Columns:
    whole: Tensor  # int8 [in, out]
    scales: Tensor  # [out]

    def lines(self, indices: Tensor) -> "Columns":
        """Some of the output channels, as `Blocks.lines` gives them."""
        return Columns(self.whole[:, indices].contiguous(), self.scales[indices])


@dataclass(frozen=True)
class SidePath:
    """A few directions of the input hold much of its size. Multiplied apart, in fp32, they leave
    a smaller rest to be rounded."""

    directions: Tensor  # [in, few]
    weight: Tensor  # [few, out]


@dataclass(frozen=True)
class Rounded:
    transform: InputTransform
    weight: Columns | Blocks  # the lines of blocks are output channels
    shift: Tensor  # [out]: mean W
    side_path: SidePath | None = None  # int8 only

    def __call__(self, tokens: Tensor) -> Tensor:
        """What the graph gives for `tokens @ W`."""
        left = self.transform.of_tokens(tokens)
        if isinstance(self.weight, Blocks):
            return left @ self.weight.values().T + self.shift
        exact = self.shift
        if side := self.side_path:
            along = left @ side.directions
            left, exact = left - along @ side.directions.T, exact + along @ side.weight
        step = left.abs().amax(-1, keepdim=True).clamp(min=1e-20) / LARGEST
        product = (left / step).round() @ self.weight.whole.float()
        return product * step * self.weight.scales + exact

    def error(self, tokens: Tensor, weight: Tensor) -> Tensor:
        return self(tokens) - tokens @ weight.T

    def split(self, count: int) -> list["Rounded"]:
        """Products for equal runs of the output channels."""
        parts, side = [], self.side_path
        for some in torch.arange(len(self.shift)).chunk(count):
            own = side and SidePath(side.directions, side.weight[:, some])
            parts.append(Rounded(self.transform, self.weight.lines(some), self.shift[some], own))
        return parts

    def in_blocks_of(self, bits: int, weight: Tensor) -> "Rounded":
        """The same product's `weight` [out, in], plainly rounded."""
        blocks = Blocks.nearest(self.transform.of_weight(weight).T, bits)
        return Rounded(self.transform, blocks, self.shift)


def round_group(
    weights: Sequence[Tensor], moments: Moments, roundings: Collection[Rounding]
) -> dict[Rounding, list[Rounded]]:
    """Round weights [out, in] that share an input, in each of several ways."""
    joined, covariance = torch.cat(list(weights)), moments.covariance
    variance = covariance.diagonal(dim1=1, dim2=2).flatten()
    transform = InputTransform.fit(joined, moments.mean, variance)
    target, sizes = transform.of_weight(joined), [len(weight) for weight in weights]
    covariance = transform.of_covariance(covariance)
    claims = _claims(covariance, moments.tokens)

    results: dict[Rounding, list[Rounded]] = {}
    for rounding in roundings:
        stored: list[Columns | Blocks]
        sides: list[SidePath | None] = [None] * len(sizes)
        if rounding == "int8":
            columns = _round_columns(target, claims)
            pairs = zip(columns.whole.split(sizes, dim=1), columns.scales.split(sizes), strict=True)
            stored = [Columns(whole.contiguous(), scales) for whole, scales in pairs]
            if moments.tokens >= len(target):  # else its directions are guesses
                main = main_directions(covariance)
                sides = [SidePath(main, main.T @ part) for part in target.split(sizes, dim=1)]
        else:
            one = _round_blocks(target, claims, BITS[rounding])
            pairs = zip(one.packed.split(sizes), one.scales.split(sizes), strict=True)
            stored = [Blocks(one.bits, *pair) for pair in pairs]
        shifts = (joined @ moments.mean).split(sizes)
        results[rounding] = [
            Rounded(transform, *one) for one in zip(stored, shifts, sides, strict=True)
        ]
    return results


def _round_columns(target: Tensor, claims: Tensor) -> Columns:
    pair_sums = (target[0::2] + target[1::2]).abs().amax(0)
    scales = torch.maximum(target.abs().amax(0) / LARGEST, pair_sums / LARGEST_PAIR)
    scales = scales.clamp(min=1e-20)
    whole = np.empty(target.shape, dtype=np.int8)

    def round_row(row: int, wanted: Floats) -> Floats:
        rounded = np.rint(wanted).clip(-LARGEST, LARGEST)
        if row % 2:
            neighbour = whole[row - 1].astype(np.float32)
            rounded = np.minimum(rounded, LARGEST_PAIR - neighbour)
            rounded = np.maximum(rounded, -LARGEST_PAIR - neighbour)
        whole[row] = rounded
        return rounded

    _feed_back(target / scales, claims, lambda _: round_row)
    return Columns(torch.from_numpy(whole), scales)


def _round_blocks(target: Tensor, claims: Tensor, bits: int) -> Blocks:
    whole, scales = np.empty(target.shape, dtype=np.int16), []
    half_range = 2 ** (bits - 1)

    def for_block(block: Tensor) -> Callable[[int, Floats], Floats]:
        scales.append(_block_scales(block, bits, dim=0))
        step = scales[-1][0].numpy()

        def round_row(row: int, wanted: Floats) -> Floats:
            whole[row] = rounded = np.rint(wanted / step).clip(-half_range, half_range - 1)
            return rounded * step

        return round_row

    _feed_back(target, claims, for_block)
    return Blocks.of(torch.from_numpy(whole).T, torch.cat(scales).T, bits)


def _claims(hessian: Tensor, tokens: int) -> Tensor:
    """[parts, size, size]: at [row, earlier row], how much of that one's error it makes up for."""
    size = hessian.shape[1]
    # With few tokens for its width, a covariance overstates how far errors can cancel.
    damping = _DAMPING + 0.1 * size / tokens
    damped = hessian / hessian.diagonal(dim1=1, dim2=2).mean().clamp(min=1e-20)
    damped.diagonal(dim1=1, dim2=2).add_(damping)
    # hessian = U D U' with U unit upper triangular.
    upper = torch.linalg.cholesky(damped.flip(1, 2)).flip(1, 2)
    return (upper / upper.diagonal(dim1=1, dim2=2)[:, None]).mT.contiguous()


def _feed_back(
    target: Tensor, claims: Tensor, for_block: Callable[[Tensor], Callable[[int, Floats], Floats]]
) -> None:
    """Round [in, out] row by row, letting later rows make up for the errors so far (GPTQ).

    `for_block` sees what a block of rows should be, and gives the function that rounds each.
    """
    block, size = block_for(len(target)), claims.shape[1]
    for part, (exact, claimed) in enumerate(zip(target.split(size), claims, strict=True)):
        errors = torch.zeros_like(exact)
        for start in range(0, size, block):
            stop = start + block
            wanted = torch.addmm(exact[start:stop], claimed[start:stop, :start], errors[:start])
            round_row = for_block(wanted)
            for row, want in enumerate(wanted, start):
                want = torch.addmv(want, errors[start:row].T, claimed[row, start:row])
                rounded = round_row(part * size + row, want.numpy())
                errors[row] = exact[row] - torch.from_numpy(rounded)


def _block_scales(blocks: Tensor, bits: int, dim: int) -> Tensor:
    """A step for each block along `dim`, which fp16 holds exactly.

    Its sign puts the block's largest weight on the negative side, which has one level more.
    """
    highest, lowest = blocks.amax(dim, keepdim=True), blocks.amin(dim, keepdim=True)
    peak = torch.where(highest > -lowest, highest, lowest)
    levels = torch.tensor(_PEAK_LEVELS if bits == 4 else [LARGEST]).view(-1, *[1] * peak.ndim)
    steps = (peak / -levels).half().float()
    steps[steps == 0] = 2**-24  # the least that fp16 holds
    if len(steps) == 1:
        return steps[0]
    errors = [
        _nearest(blocks, step, bits).mul_(step).sub_(blocks).square_().sum(dim, keepdim=True)
        for step in steps
    ]
    return steps.gather(0, torch.stack(errors).min(0, keepdim=True).indices)[0]


def _nearest(blocks: Tensor, steps: Tensor, bits: int) -> Tensor:
    return (blocks / steps).round_().clamp_(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
