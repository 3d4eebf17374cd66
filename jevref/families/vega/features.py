"""From the reader's raw layer outputs to what the engine takes."""

from collections.abc import Mapping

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
        pooled = [
            port((span_means(taps[layer], inputs, "features") - mean) / deviation)
            for layer, port, mean, deviation in zip(
                self.feature_layers, self.lin, self.feat_mu, self.feat_sd, strict=True
            )
        ]
        options = torch.stack(
            [span_means(taps[layer], inputs, "options") for layer in self.option_layers], dim=2
        )
        chunks = span_means(taps[self.feature_layers[-1]], inputs, "chunks")
        return Features(
            pooled=torch.stack(pooled, dim=1),
            options=self.lin[-1]((options - self.opt_mu) / self.opt_sd),
            options_mask=inputs["options_mask"],
            chunks=self.lin[-1]((chunks - self.feat_mu[-1, 0]) / self.feat_sd[-1, 0]),
            chunks_mask=inputs["chunks_mask"],
            chunk_slots=inputs["chunk_slots"],
            type=inputs["type"][:, 0],
        )
