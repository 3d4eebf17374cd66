"""The physics engine: pooled features in, the particle's end state out. Always fp32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jevref.families.vega.adapters import TARGETS, GatedAdapter
from jevref.families.vega.settings import GATE_LEARNED, GATE_OPEN
from jevref.questions import QUESTION_TYPES

PADDED_LOGIT = -1e4
_MEMORY_HEADS = 4


@dataclass(frozen=True)
class EngineSizes:
    """As `vega_config.json` names them."""

    d_model: int
    feature_layers: Sequence[int]
    option_layers: Sequence[int]
    latent_dim: int
    world_dim: int
    proj_hidden: int
    n_steps: int
    dt_max: float
    settle_eps: float
    ssm_state: int = 32
    force_max: float = 20.0
    memory_chunks: int = 0


class Features(NamedTuple):
    """Pooled and standardised states of the reader."""

    pooled: Tensor  # [rows, feature layers, 3, width]: state, question, last token
    options: Tensor  # [rows, options, option layers, width]
    options_mask: Tensor  # [rows, options]
    chunks: Tensor  # [rows, chunks, width]
    chunks_mask: Tensor  # [rows, chunks]
    chunk_slots: Tensor  # [rows, chunks]
    type: Tensor  # [rows]


class Wells(NamedTuple):
    centres: Tensor  # [rows, options, latent]
    log_depths: Tensor  # [rows, options]
    widths: Tensor  # [rows, options]
    present: Tensor  # [rows, options]

    def distance(self, position: Tensor) -> Tensor:
        """Half the squared distance to each well, in its own widths: [rows, options]."""
        return (position[:, None] - self.centres).square().sum(-1) / (2 * self.widths.square())

    def pull(self, position: Tensor) -> Tensor:
        """The gradient of the wells' potential: [rows, latent]."""
        strength = (
            (self.log_depths - self.distance(position)).exp() * self.present / self.widths.square()
        )
        return (strength[..., None] * (position[:, None] - self.centres)).sum(1)


class Mlp(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        # The Identity holds the place of training's dropout, so that the names match.
        self.net = nn.Sequential(
            nn.LayerNorm(inputs),
            nn.Linear(inputs, hidden),
            nn.GELU(),
            nn.Identity(),
            nn.Linear(hidden, outputs),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.net(inputs)


class MemoryReader(nn.Module):
    """Lets the question pick among the chunks of a long state."""

    def __init__(self, sizes: EngineSizes) -> None:
        super().__init__()
        width, world = sizes.d_model, sizes.world_dim
        self.q = Mlp(2 * width, sizes.proj_hidden // 2, world)
        self.kv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * world))
        self.pos = nn.Parameter(torch.zeros(sizes.memory_chunks, 2 * world))
        self.out = nn.Linear(world, world)

    def forward(self, asked: Tensor, features: Features) -> Tensor:
        query = self.q(asked).unflatten(-1, (_MEMORY_HEADS, -1))[:, None]  # [rows, 1, heads, size]
        both = self.kv(features.chunks) + self.pos[features.chunk_slots]
        key, value = both.unflatten(-1, (2, _MEMORY_HEADS, -1)).unbind(2)
        scores = (query * key).sum(-1, keepdim=True) * key.shape[-1] ** -0.5
        weights = scores.masked_fill(~features.chunks_mask[..., None, None], -1e30).softmax(1)
        # A state without chunks gets nothing, not even the bias.
        return self.out((weights * value).sum(1).flatten(1)) * features.chunks_mask[:, :1]


class Foresight(nn.Module):
    def __init__(self, world: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(world)
        self.inp = nn.Linear(world, 4 * world)
        self.out = nn.Linear(2 * world, world)

    def forward(self, world: Tensor) -> Tensor:
        signal, gate = self.inp(self.norm(world)).chunk(2, dim=-1)
        return world + self.out(functional.gelu(signal) * gate.sigmoid())


class Engine(nn.Module):
    def __init__(self, sizes: EngineSizes) -> None:
        super().__init__()
        self.sizes = sizes
        width, hidden, latent, world = (
            sizes.d_model,
            sizes.proj_hidden,
            sizes.latent_dim,
            sizes.world_dim,
        )
        self.mix = nn.Parameter(torch.zeros(3, len(sizes.feature_layers)))
        self.opt_mix = nn.Parameter(torch.zeros(len(sizes.option_layers)))
        self.world = Mlp(width, hidden, world)
        self.memory = MemoryReader(sizes) if sizes.memory_chunks else None
        self.foresight = Foresight(world)
        self.probe, self.impulse = Mlp(width, hidden, latent), Mlp(width, hidden, latent)
        self.qtype_emb = nn.Embedding(3, latent)
        self.to_z0 = Mlp(2 * world + 2 * latent, hidden // 2, latent)
        self.to_p0 = Mlp(2 * world + 2 * latent, hidden // 2, latent)
        self.well = Mlp(width + latent, hidden, latent + 3)
        self.rail_dir = Mlp(latent, hidden // 4, latent)
        self.log_kappa = nn.Parameter(torch.zeros(()))
        self.force_scale = nn.Parameter(torch.zeros(()))
        self.ssm_in = nn.Linear(3 * latent + 1, sizes.ssm_state + 2)
        self.ssm_out = nn.Linear(sizes.ssm_state, latent)
        self.A_log = nn.Parameter(torch.zeros(sizes.ssm_state))

    def forward(
        self,
        features: Features,
        adapters: Sequence[GatedAdapter] = (),
        gate_modes: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """logits [rows, options]; kinetic, nearest, steps, slope [rows]; gates [rows, adapters]."""
        mixed = (features.pooled * self.mix.softmax(-1).T[..., None]).sum(1)
        state, question, last = mixed.unbind(1)
        options = (features.options * self.opt_mix.softmax(-1)[:, None]).sum(2)
        asked = torch.cat([question, last], dim=-1)
        gates = _gates(adapters, asked, gate_modes) if adapters else None

        def adapted(name: str, hidden: Tensor) -> Tensor:
            for index, layer in enumerate(self.get_submodule(f"{name}.net").children()):
                source, hidden, target = hidden, layer(hidden), f"{name}.net.{index}"
                if gates is not None and target in TARGETS:
                    for gate, adapter in zip(gates.unbind(1), adapters, strict=True):
                        hidden = hidden + gate.view(-1, *[1] * (hidden.ndim - 1)) * adapter.update(
                            target, source
                        )
            return hidden

        world = adapted("world", state)
        if self.memory is not None:
            world = world + self.memory(asked, features)
        kind = self.qtype_emb(features.type)
        probe = adapted("probe", question) + kind
        context = torch.cat([world, self.foresight(world), probe, adapted("impulse", last)], dim=-1)
        probes = probe[:, None].expand(-1, options.shape[1], -1)
        wells = self._wells(
            adapted("well", torch.cat([options, probes], dim=-1)), probe, kind, features
        )

        position, momentum, steps, slope = self._settle(
            adapted("to_z0", context), adapted("to_p0", context), wells.pull
        )
        distance = wells.distance(position)
        outputs = {
            "logits": (wells.log_depths - distance).masked_fill(~wells.present, PADDED_LOGIT),
            "kinetic": momentum.square().sum(-1) / 2,
            "nearest": distance.masked_fill(~wells.present, torch.inf).amin(-1),
            "steps": steps,
            "slope": slope,
        }
        return outputs if gates is None else {**outputs, "gates": gates}

    def _wells(self, raw: Tensor, probe: Tensor, kind: Tensor, features: Features) -> Wells:
        present, latent = features.options_mask, self.sizes.latent_dim
        centres, log_depths, widths, gaps = raw.split([latent, 1, 1, 1], dim=-1)
        centres = centres + kind[:, None]

        # A score's wells lie in order along one line.
        weights = (present / present.float().sum(1, keepdim=True))[..., None]
        along = functional.softplus(gaps).cumsum(1)
        along = along - (along * weights).sum(1, keepdim=True)
        direction = functional.normalize(self.rail_dir(probe), dim=-1)[:, None]
        on_rail = (centres * weights).sum(1, keepdim=True) + along * direction
        is_score = (features.type == QUESTION_TYPES.index("score"))[:, None, None]
        return Wells(
            torch.where(is_score, on_rail, centres),
            log_depths[..., 0].clamp(-4, 4),
            0.3 + functional.softplus(widths[..., 0]),
            present,
        )

    def _settle(
        self, position: Tensor, momentum: Tensor, pull: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Integrate. A row that has settled is frozen while the others go on."""
        sizes = self.sizes

        def field(position: Tensor) -> tuple[Tensor, Tensor]:
            gradient = self.log_kappa.exp() * position + pull(position)
            return gradient, torch.linalg.vector_norm(gradient, dim=-1, keepdim=True)

        gradient, slope = field(position)
        memory = position.new_zeros(1, sizes.ssm_state)
        steps = torch.zeros_like(slope)
        moving = steps == 0
        for _ in range(sizes.n_steps):
            control = self.ssm_in(torch.cat([position, momentum, gradient, slope], dim=-1))
            drive, pace, friction = control.split([sizes.ssm_state, 1, 1], dim=-1)
            dt = sizes.dt_max * pace.sigmoid()
            memory = (-self.A_log.exp() * dt).exp() * memory + dt * drive
            pushed = (
                momentum * (-functional.softplus(friction) * dt).exp()
                - dt * gradient / (1 + slope / sizes.force_max)
                + dt * self.force_scale * self.ssm_out(memory).tanh()
            )
            momentum = torch.where(moving, pushed, momentum)
            position = torch.where(moving, position + dt * momentum, position)
            steps = steps + moving
            gradient, slope = field(position)
            slow = momentum.square().sum(-1, keepdim=True) / 2 < sizes.settle_eps
            moving = moving & ~(slow & (slope < 10 * sizes.settle_eps))
        return position, momentum, steps[:, 0], slope[:, 0]


def _gates(adapters: Sequence[GatedAdapter], asked: Tensor, modes: Tensor | None) -> Tensor:
    learned = torch.cat([adapter.gate(asked) for adapter in adapters], dim=1).sigmoid()
    if modes is None:
        return learned
    return learned * (modes == GATE_LEARNED) + (modes == GATE_OPEN)
