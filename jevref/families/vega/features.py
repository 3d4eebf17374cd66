"""From the reader's raw layer outputs to what the engine takes."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from jevref.families.vega.engine import EngineSizes, Features
from jevref.network import Tensors
from jevref.torsos.ops import span_means


class Pooler(nn.Module):
    """Pools spans and standardises them. vega-U then maps them into its shared space."""

    feat_mu: Tensor
    feat_sd: Tensor
    opt_mu: Tensor
    opt_sd: Tensor

    def __init__(self, sizes: EngineSizes, reader_width: int, ported: bool) -> None:
        super().__init__()
        self.feature_layers, self.option_layers = sizes.feature_layers, sizes.option_layers
        for name in ("mu", "sd"):
            self.register_buffer(
                f"feat_{name}", torch.ones(len(sizes.feature_layers), 3, reader_width)
            )
            self.register_buffer(f"opt_{name}", torch.ones(len(sizes.option_layers), reader_width))
        self.lin = nn.ModuleList(
            nn.Linear(reader_width, sizes.d_model) if ported else nn.Identity()
            for _ in sizes.feature_layers
        )

    def forward(self, taps: Mapping[int, Tensor], inputs: Tensors) -> Features:
        """`taps` has [reads, reader width] by layer."""

        def means(name: str, layers: Sequence[int], axis: int) -> Tensor:
            return torch.stack([span_means(taps[layer], inputs, name) for layer in layers], axis)

        raw = Features(
            pooled=means("features", self.feature_layers, 1),
            options=means("options", self.option_layers, 2),
            options_mask=inputs["options_mask"],
            chunks=span_means(taps[self.feature_layers[-1]], inputs, "chunks"),
            chunks_mask=inputs["chunks_mask"],
            chunk_slots=inputs["chunk_slots"],
            type=inputs["type"][:, 0],
        )
        return self.standardised(raw)

    def standardised(self, raw: Features) -> Features:
        by_layer = zip(
            self.lin, ((raw.pooled - self.feat_mu) / self.feat_sd).unbind(1), strict=True
        )
        return raw._replace(
            pooled=torch.stack([port(pooled) for port, pooled in by_layer], dim=1),
            options=self.lin[-1]((raw.options - self.opt_mu) / self.opt_sd),
            chunks=self.lin[-1]((raw.chunks - self.feat_mu[-1, 0]) / self.feat_sd[-1, 0]),
        )
