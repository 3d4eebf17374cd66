"""A recipe: all that decides an export, from a YAML file, an earlier export, or arguments."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, field_validator

from jevref.checkpoint import Checkpoint
from jevref.errors import JevrefError, validated
from jevref.manifest import MANIFEST_FILE, PRECISIONS, Manifest
from jevref_verify.fixtures import BUNDLED_SETS
from jevref_verify.limits import Drift, limits_for

_PATHS = ("model", "base", "calibration", "fixtures", "temperatures")
_RECORDED = ("max_raised", "calibration_sha256", "side_paths", "limits", "temperatures")


class Recipe(BaseModel):
    """docs/export.md describes the keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    revision: str | None = None
    subfolder: str | None = None
    family: str | None = None
    base: str | None = None
    licence: str | None = None
    target: Literal["native", "web"] = "native"
    split: bool = False
    text_only: bool = False
    temperatures: str | dict[str, float] | None = None
    precisions: list[str] = ["fp32"]
    calibration: Any = None
    calibration_sha256: str | None = None
    max_raised: float = 0.15
    raised: dict[str, list[str]] = {}
    side_paths: bool | None = None
    fixtures: Any = "standard"
    limits: dict[str, float] = {}

    @field_validator("precisions", mode="before")
    @classmethod
    def _as_on_the_command_line(cls, value: Any) -> Any:
        return value.replace(" ", "").split(",") if isinstance(value, str) else value

    @classmethod
    def gather(cls, config: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> "Recipe":
        """The recipe in `config`, with whatever is `given` and not None in place of its own."""
        fields = {} if config is None else _read(Path(config).expanduser())
        changes = {name: value for name, value in given.items() if value is not None}
        changes |= {n: os.fspath(v) for n, v in changes.items() if isinstance(v, os.PathLike)}
        if "model" not in fields | changes:
            raise JevrefError("There is no model to export. Name one, or give a recipe that does.")
        if changes.get("model", fields.get("model")) != fields.get("model"):
            fields.pop("revision", None)  # it was the other model's
        if "max_raised" in changes and "raised" in fields:  # it asks for a new search
            fields.pop("side_paths", None)
            fields.pop("raised", None)
            fields.pop("calibration_sha256", None)
        limits = {k: v for k, v in changes.pop("limits", {}).items() if v is not None}
        recipe = validated(cls, fields | changes, config or "the options given")
        recipe = recipe.model_copy(update={"limits": recipe.limits | limits})
        recipe._check()
        return recipe

    @property
    def allowed(self) -> dict[str, Drift]:
        """The limits of each precision, the most exact first."""
        chosen = [name for name in PRECISIONS if name in self.precisions]
        return {name: limits_for(name, self.limits) for name in chosen}

    def _check(self) -> None:
        for key, names in [("precision", self.precisions), ("raised", [*self.raised, "fp32"])]:
            if not names or not set(names) <= set(PRECISIONS):
                unknown = [name for name in names if name not in PRECISIONS]
                raise JevrefError(f"{key} has {unknown!r}. List any of: {', '.join(PRECISIONS)}.")
        if self.split and self.target != "web":
            raise JevrefError("split is a layout of the web target. Add --target web.")
        if not 0 <= self.max_raised < 1:
            raise JevrefError(
                f"max_raised is {self.max_raised}. Give a share from 0 up to, but not, 1."
            )
        limits_for("fp32", self.limits)


def _read(path: Path) -> dict[str, Any]:
    if path.name == MANIFEST_FILE and path.is_file():
        path = path.parent
    if (path / MANIFEST_FILE).is_file():
        return _replay(Manifest.read(Checkpoint.open(path)))
    if not path.is_file():
        raise JevrefError(f"There is no recipe at {path}. Give a YAML file, or an earlier export.")
    try:
        fields = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise JevrefError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it, and save it "
            "as UTF-8."
        ) from None
    if not isinstance(fields, dict):
        raise JevrefError(f"{path} is not a recipe. Give lines such as `model: laya`.")
    for key, value in fields.items():
        if key not in Recipe.model_fields:
            near = get_close_matches(str(key).lower(), Recipe.model_fields, n=1)
            remedy = (
                f"Did you mean {near[0]}?" if near else f"Use: {', '.join(Recipe.model_fields)}."
            )
            raise JevrefError(f"{path} has the unknown key {key!r}. {remedy}")
        if key == "temperatures" and isinstance(value, dict):
            continue
        if key in _PATHS and not isinstance(value, str | None):
            raise JevrefError(f"{key} in {path} is {value!r}. Give a name or a path, as text.")
        if key in _PATHS and value and not (key == "fixtures" and value in BUNDLED_SETS):
            beside = path.parent / Path(value).expanduser()
            if beside.exists() or key in ("calibration", "fixtures"):
                fields[key] = str(beside)
    return {key: value for key, value in fields.items() if value is not None}


def _replay(manifest: Manifest) -> dict[str, Any]:
    recipes = {name: graph.recipe for name, graph in manifest.graphs.items()}
    shared = {key: value for recipe in recipes.values() for key, value in recipe.items()}
    return {
        **manifest.source.model_dump(exclude_defaults=True, exclude={"fingerprint"}),
        **{key: shared[key] for key in _RECORDED if key in shared},
        "text_only": not manifest.settings.get("vision"),
        "family": manifest.family,
        **({"target": "web", "split": manifest.web.split} if manifest.web else {}),
        "precisions": list(recipes),
        "raised": {name: one["raised"] for name, one in recipes.items() if "raised" in one},
    }
