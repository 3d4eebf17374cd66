"""Tells an export from a checkpoint, and describes one that has no manifest."""

from dataclasses import dataclass
from importlib import import_module
from itertools import count, takewhile
from typing import Any

from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError
from jevref.families import Family, all_families, family_named
from jevref.manifest import (
    MANIFEST_FILE,
    PRECISIONS,
    TOKENIZER_FILE,
    Graph,
    Manifest,
    Part,
    Source,
    Web,
)
from jevref.packing import window_of
from jevref.settings import Defaulted, Settings, Sourced
from jevref.tokenizer import Tokenizer
from jevref.web import EXTRA_KEY, WebLayout

_WEIGHTS = (".safetensors", ".safetensors.index.json", ".pt", ".bin", "0_BekkoInference")


@dataclass(frozen=True)
class SideSettings:
    settings: Settings
    defaults: list[str]  # the settings that no file gave


def open_export(
    folder: Checkpoint, family: str | None = None, prefer_graphs: bool = False
) -> Manifest | None:
    """The manifest of an export, or one that is made up for graphs in a published layout.

    A folder with both weights and such graphs is a checkpoint, unless `prefer_graphs`.
    """
    if folder.has(MANIFEST_FILE):
        return Manifest.read(folder)
    if not prefer_graphs and any(name.endswith(_WEIGHTS) for name in folder.names()):
        return None
    for one in [family_named(family)] if family else all_families():
        for web in layouts_of(one):
            for inside in dict.fromkeys(
                [web.folder, ""]
            ):  # the caller may have named the subfolder
                if graphs := _graphs_in(folder, inside, web):
                    files = folder.inside(inside) if inside else folder
                    side_file = next(filter(files.has, web.side_files), None)
                    if family or web.detect(files, files.json(side_file) if side_file else {}):
                        return _made_up(
                            folder, files, one, web, Web(split=web.split, folder=inside), graphs
                        )
    return None


def layouts_of(family: Family[Any]) -> list[WebLayout]:
    return import_module(family.web).LAYOUTS if family.web else []


def layout_of(family: Family[Any], split: bool) -> WebLayout:
    layouts = layouts_of(family)
    if found := [web for web in layouts if web.split == split]:
        return found[0]
    able = sorted(
        one.name for one in all_families() if any(w.split == split for w in layouts_of(one))
    )
    raise CheckpointError(
        f"{family.name} has no published {'split ' * split}layout for the web. "
        f"These have: {', '.join(able)}."
    )


def read_side_files(
    files: Checkpoint, family: Family[Any], web: WebLayout, tokenizer: Tokenizer
) -> SideSettings:
    name = next(filter(files.has, web.side_files), web.side_files[0])
    extra = side_file_of(files, web).get(EXTRA_KEY, {})
    if not isinstance(extra, dict):
        raise CheckpointError(f"{EXTRA_KEY} in {files}/{name} is not an object. Export it again.")
    fields = web.read(files, name, tokenizer)
    fields |= {key: Sourced(value, f"{name}: {EXTRA_KEY}.{key}") for key, value in extra.items()}
    defaults = [
        key
        for key, one in fields.items()
        if isinstance(one, Defaulted) or not isinstance(one, Sourced)
    ]
    return SideSettings(family.settings.gather(files, **fields), defaults)


def side_file_of(files: Checkpoint, web: WebLayout) -> dict[str, Any]:
    return next((files.json(name) for name in web.side_files if files.has(name)), {})


def _graphs_in(folder: Checkpoint, inside: str, web: WebLayout) -> dict[str, Graph]:
    def part(file: str) -> Part:
        numbered = takewhile(folder.has, (f"{file}_data_{number}" for number in count(1)))
        return Part(
            file=file, weights=[*filter(folder.has, [f"{file}.data", f"{file}_data"]), *numbered]
        )

    graphs = {}
    for precision in PRECISIONS:
        for q8_suffix in ("_q8", "_quantized"):
            files = {
                name: f"{inside}/{file}".lstrip("/")
                for name, file in web.files(precision, q8_suffix).items()
            }
            if all(map(folder.has, files.values())):
                graphs[precision] = Graph(parts={name: part(file) for name, file in files.items()})
    return graphs


def _made_up(
    folder: Checkpoint,
    files: Checkpoint,
    family: Family[Any],
    web: WebLayout,
    place: Web,
    graphs: dict[str, Graph],
) -> Manifest:
    found = read_side_files(files, family, web, Tokenizer.from_file(files.path(TOKENIZER_FILE)))
    values = found.settings.model_dump(mode="json")
    config = files.json("config.json") if files.has("config.json") else {}
    manifest = Manifest(
        family=family.name,
        torso=str(config.get("model_type", "unknown")),
        source=Source(model=folder.label, revision=folder.revision),
        versions={},
        settings=values,
        layout=web.layout,
        window=window_of(config),
        graphs=graphs,
        web=place,
        made_up=True,
    )
    if shown := [f"{name} = {values[name]}" for name in found.defaults if name != "position_limit"]:
        manifest.notes.append(
            f"{files} does not give these, so they take the published defaults: {'; '.join(shown)}."
        )
    return manifest
