"""Adding a LoRA with peft, and saving it together with the one that a checkpoint came with."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from jevref.checkpoint import Checkpoint
from jevref.training import save_tensors
from jevref.weights.lora import PREFIX, Update, read_updates


def add_lora(model: nn.Module, rank: int) -> Any:
    """Adapt every linear layer of a torso, in place. Returns the peft model around it."""
    import peft

    targets = sorted({name.rpartition(".")[2] for name in _linear_layers(model)})
    return peft.get_peft_model(
        model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets)
    )


def save_lora(
    folder: Path, model: Any, earlier: Checkpoint | None, adapted: Any, base: str
) -> dict[str, Any]:
    """One adapter on the base that does what both do: their ranks lie side by side.

    With neither it changes nothing. Returns its rank and its targets.
    """
    import peft

    updates: dict[str, list[Update]] = {}
    if adapted is not None:
        for name, layer in model.named_modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                up, down = layer.lora_B["default"].weight, layer.lora_A["default"].weight
                updates[name] = [Update(layer.scaling["default"] * up.detach(), down.detach())]
        model = adapted.unload()
    for name, update in read_updates(model, earlier)[0].items() if earlier else ():
        updates.setdefault(name, []).append(update)

    layers = _linear_layers(model)
    targets = sorted({name.rpartition(".")[2] for name in updates or layers})
    rank = max([1, *(sum(len(one.down) for one in both) for both in updates.values())])
    tensors = {}
    for name, layer in layers.items():
        if name.rpartition(".")[2] in targets:
            own = updates.get(name, [])
            spare = rank - sum(len(one.down) for one in own)
            own.append(
                Update(
                    torch.zeros(layer.out_features, spare), torch.zeros(spare, layer.in_features)
                )
            )
            tensors[f"{PREFIX}{name}.lora_A.weight"] = torch.cat([one.down for one in own])
            tensors[f"{PREFIX}{name}.lora_B.weight"] = torch.cat([one.up for one in own], dim=1)
    save_tensors(folder / "adapter_model.safetensors", tensors)
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=rank,
        target_modules=targets,
        task_type="FEATURE_EXTRACTION",
        base_model_name_or_path=base,
    )
    config.save_pretrained(str(folder))
    return {"rank": rank, "targets": targets}


def _linear_layers(model: nn.Module) -> dict[str, nn.Linear]:
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and name.startswith("layers.")
    }
