"""What can be said of a model without fetching its torso's weights, and where each fact is from."""

from collections import Counter
from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.errors import validated
from jevref.exports import open_export
from jevref.families import detect_family, family_named
from jevref.loading import Model, network_module
from jevref.manifest import MANIFEST_FILE
from jevref.settings import Settings, Sourced

_BUILT_IN = "the family's own rule"


def facts_about(
    model: Model, family_name: str | None, revision: str | None, subfolder: str | None
) -> dict[str, Sourced]:
    checkpoint = Checkpoint.open(model, revision, subfolder or "")
    facts = {"model": Sourced(str(checkpoint), "the hub" if checkpoint.revision else "a folder")}
    if checkpoint.revision:
        facts["revision"] = Sourced(checkpoint.revision, "the hub")
    if manifest := open_export(checkpoint, family_name):
        family = family_named(manifest.family)
        settings = validated(family.settings, manifest.settings, MANIFEST_FILE)
        recorded = {
            "family": family.name,
            "torso": manifest.torso,
            "source": manifest.source.model_dump(exclude_defaults=True, exclude={"fingerprint"}),
            "graphs": {precision: graph.status for precision, graph in manifest.graphs.items()},
        }
        origin = "its files" if manifest.made_up else MANIFEST_FILE
        facts |= {name: Sourced(value, origin) for name, value in recorded.items()}
    else:
        family = family_named(family_name) if family_name else detect_family(checkpoint)
        description = network_module(family).describe(checkpoint)
        settings = description.settings
        facts["family"] = Sourced(family.name, "the caller" if family_name else "its files")
        facts |= _torso(description.config)
    for name in ("questions", "choices", "levels"):
        facts[name] = Sourced("{} to {}".format(*getattr(family.rules, name)), _BUILT_IN)
    return facts | _settings(settings)


def _torso(config: Any) -> dict[str, Sourced]:
    kinds = getattr(config, "layer_types", None)
    shape = {
        "torso": config.model_type,
        "width": getattr(config, "hidden_size", None),
        "layers": dict(Counter(kinds)) if kinds else getattr(config, "num_hidden_layers", None),
    }
    return {name: Sourced(value, "the torso's config") for name, value in shape.items() if value}


def _settings(settings: Settings) -> dict[str, Sourced]:
    values = settings.model_dump(
        mode="json", exclude={"origins", *["vision"] * (not settings.vision)}
    )
    return {
        name: Sourced(value, settings.origins.get(name, _BUILT_IN))
        for name, value in values.items()
    }
