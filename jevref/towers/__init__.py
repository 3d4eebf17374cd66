"""Vision towers: from one image's patches to a line of the torso's input for each of its tokens."""

from functools import partial
from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.images.placing import image_tokens
from jevref.network import Network, Placement
from jevref.settings import Sourced, Vision
from jevref.tokenizer import Tokenizer
from jevref.towers.gemma4 import Gemma4Tower
from jevref.towers.qwen3_5 import Qwen35Tower
from jevref.weights.pretrained import read_config

_KINDS = {"qwen3_5": "qwen", "qwen3_5_moe": "qwen", "gemma4": "gemma"}
_TOWERS: dict[str, Any] = {"qwen": Qwen35Tower, "gemma": Gemma4Tower}
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def describe_vision(
    base: Checkpoint,
    tokenizer: Tokenizer,
    most_images: int,
    pixels: tuple[int | None, int] | None = None,
    gemma: bool = False,
    **sizing: Any,
) -> dict[str, Sourced]:
    """The setting `vision`, if `base` has a tower and a processor for it.

    `pixels` is the maker's fewest and most, in place of the processor's. `gemma` says that the
    maker takes images on Gemma 4 too.
    """
    config = base.json("config.json")
    kind, file = (
        _KINDS.get(config.get("model_type", "")),
        next(filter(base.has, _PROCESSOR_FILES), None),
    )
    if not (kind and file and config.get("vision_config")) or (kind == "gemma" and not gemma):
        return {}
    if not set(image_tokens(kind)) <= set(tokenizer.control_tokens):
        return {}
    processor = base.json(file).get("image_processor", base.json(file))
    if pixels:
        size = processor.get("size") or {}
        fewest = pixels[0] or processor.get("min_pixels") or size.get("shortest_edge") or 56 * 56
        processor = {
            key: one for key, one in processor.items() if key not in ("min_pixels", "max_pixels")
        }
        processor["size"] = {"shortest_edge": fewest, "longest_edge": pixels[1]}
    vision = Vision(kind=kind, processor=processor, most_images=most_images, **sizing)  # type: ignore[arg-type]
    return {"vision": Sourced(vision, file)}


def with_tower(
    network: Network, base: Checkpoint, vision: Vision | None, placement: Placement
) -> Any:
    """The tower is read when the first image comes, so that text alone never pays for it."""
    if vision is not None:
        network.read_tower = partial(_read_tower, base, vision.kind, placement)
    return network


def _read_tower(base: Checkpoint, kind: str, placement: Placement) -> Any:
    return _TOWERS[kind](base, read_config(base), placement).to(placement.device).eval()
