"""The web target: a family's published files, side files and signature."""

import logging
from functools import partial
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import onnx_ir as ir
import torch

from jevref.checkpoint import Checkpoint
from jevref.decider import Decider
from jevref.errors import CheckpointError
from jevref.exports import layout_of, read_side_files
from jevref.manifest import HALF_PRECISIONS, Graph, Manifest, Part, Web, sha256_of
from jevref.network import Tensors
from jevref.plan import Arrays
from jevref.signatures import Signature
from jevref.training import save_json
from jevref.web import EXTRA_KEY, Origin, Published
from jevref_export.graphs import BODY_PREFIX
from jevref_export.joining import joined, with_inputs
from jevref_export.targets import Target
from jevref_export.trace import SIZES, example_rows, trace_body

logger = logging.getLogger("jevref")

_FILE_LIST, _TOKENIZER_CONFIG = "MANIFEST.json", "tokenizer_config.json"
_EXAMPLE_WORDS = (150,)  # enough for several blocks of attention
_WASM_BYTES, _LARGEST_DOWNLOAD = 2**32, 2**31


class WebTarget(Target):
    def __init__(self, decider: Decider, source: Checkpoint, split: bool) -> None:
        self._decider, self._web = decider, layout_of(decider.family, split)
        torso: Any = decider.module.torso
        config = torso.model.config.to_dict()
        config.pop("_name_or_path", None)
        self._side_files = self._web.write(
            Origin(source, decider.info.settings, decider.tokenizer, config)
        )
        if torso.plain or (split and config["model_type"].startswith("gemma")):
            raise CheckpointError(
                f"The published signature of {decider.info.family} is not implemented on this "
                f"{decider.info.torso} torso. Use the native target."
            )
        self._side_files[_TOKENIZER_CONFIG] = _tokenizer_config(source, self._web.tokenizer_folder)
        self.layout = self._web.layout
        names = [*self._side_files, *[_FILE_LIST] * self._web.file_list]
        self.web = Web(split=split, folder=self._web.folder, side_files=list(map(self._at, names)))
        self.exact_parts = tuple(
            part for part, file in self._web.graphs.items() if "{}" not in file
        )
        self._fronts: dict[str, ir.Model] = {}
        self._examples: dict[str, list[Arrays]] = {part: [] for part in self._web.graphs}
        self._published = Published(decider.info.settings, decider.tokenizer, self._settings_file)
        module = import_module(f"{str(decider.family.web).rpartition('.')[0]}.signature")
        self._signatures: dict[str, Signature] = module.signatures(self._published, split)

    @property
    def _settings_file(self) -> dict[str, Any]:
        return self._side_files[self._web.side_files[0]]

    def _at(self, file: str) -> str:
        return str(PurePosixPath(self._web.folder, file))

    def files(self, precision: str) -> Graph:
        suffix, files = self._web.weights_suffix, self._web.files(precision)
        return Graph(
            parts={
                part: Part(file=self._at(file), weights=[self._at(file + suffix)] if suffix else [])
                for part, file in files.items()
            }
        )

    def write_side_files(self, draft: Path) -> None:
        """Whatever setting the published keys do not give back goes under the extra key."""
        folder, decider = draft / self._web.folder, self._decider
        self._settings_file.pop(EXTRA_KEY, None)
        self._save(folder)
        found = read_side_files(
            Checkpoint.open(folder), decider.family, self._web, decider.tokenizer
        )
        read_back = found.settings.model_dump(mode="json")
        wanted = decider.info.settings.model_dump(mode="json", exclude={"origins", "vision"})
        self._settings_file[EXTRA_KEY] = {
            name: value
            for name, value in wanted.items()
            if name in found.defaults or read_back[name] != value
        }
        self._save(folder)

    def _save(self, folder: Path, file_list: dict[str, Any] | None = None) -> None:
        listed = {_FILE_LIST: file_list or {}} if self._web.file_list else {}
        for name, content in (self._side_files | listed).items():
            save_json(folder / name, content)

    def trace(self) -> dict[str, ir.Model]:
        """The examples are what the layout's own `run` feeds each part."""
        decider, outputs = self._decider, {}

        def run_in_torch(part: str, fed: dict[str, Arrays], feeds: Arrays) -> Arrays:
            fed[part], signature = feeds, self._signatures[part]
            with torch.no_grad():
                outputs[part] = signature.body(decider.module, _through_front(signature, feeds))
            return {name: one.numpy() for name, one in outputs[part].items()}

        for size in SIZES:
            fed: dict[str, Arrays] = {}
            graphs = {part: partial(run_in_torch, part, fed) for part in self._signatures}
            self._web.run(example_rows(decider, size, _EXAMPLE_WORDS), graphs, self._published)
            for part, feeds in fed.items():
                self._examples[part].append(feeds)
        return {part: self._trace(part, list(outputs[part])) for part in self._signatures}

    def _trace(self, part: str, outputs: list[str]) -> ir.Model:
        decider, signature, given = self._decider, self._signatures[part], self._examples[part]
        if (front := signature.front) is None:
            return trace_body(decider, decider.module, signature.body, given, outputs)
        packed = [
            {n: one.numpy().copy() for n, one in _through_front(signature, feeds).items()}
            for feeds in given
        ]
        self._fronts[part] = trace_body(
            decider,
            None,
            lambda _, inputs: {name: one.clone() for name, one in front(inputs).items()},
            given,
            [BODY_PREFIX + name for name in packed[0]],
        )
        return trace_body(decider, decider.module, signature.body, packed, outputs, BODY_PREFIX)

    def finished(self, part: str, model: ir.Model) -> ir.Model:
        if part in self._fronts:
            model = joined(self._fronts[part], model)
        return with_inputs(model, self._examples[part], self._signatures[part].optional)

    def describe_graphs(self, draft: Path, manifest: Manifest) -> None:
        def about(files: list[str]) -> dict[str, dict[str, Any]]:
            return {
                one: {"bytes": (draft / one).stat().st_size, "sha256": sha256_of(draft / one)}
                for one in files
            }

        graphs = list(dict.fromkeys(file for one in manifest.graphs.values() for file in one.files))
        if self._web.about_graphs:
            self._settings_file.update(self._web.about_graphs(about(graphs[:1])))
        if config := self._side_files.get("config.json"):  # or Transformers.js fetches no weights
            external = {PurePosixPath(file).name: 1 for file in graphs if f"{file}_data" in graphs}
            config["transformers.js_config"] = {"use_external_data_format": external}
        self._save(
            draft / self._web.folder, {"files": about(graphs)} if self._web.file_list else None
        )
        for precision, graph in manifest.graphs.items():
            if note := fit_in_browser(
                precision, [(draft / file).stat().st_size for file in graph.files]
            ):
                graph.recipe["web"] = note
                logger.warning("warning: %s", note)


def fit_in_browser(precision: str, sizes: list[int]) -> str | None:
    """A sentence on a graph that WebAssembly cannot run, or runs badly, from its files' sizes."""
    # While it loads, the runtime holds the weights beside its own copy, in which fp16 is widened.
    needed = sum(sizes) * (3 if precision == "fp16" else 2)
    if max(sizes) >= _LARGEST_DOWNLOAD:
        return (
            f"{precision} has a file of {max(sizes) / 1e9:.1f} GB, and a browser holds at most "
            "2.1 GB of one. It fits neither WebAssembly's memory nor jev-web's loader: choose a "
            "smaller precision."
        )
    if needed >= _WASM_BYTES * 0.94:  # the rest is for activations
        return (
            f"{precision} needs about {needed / 1e9:.1f} GB to load, and will not fit "
            "WebAssembly's 4 GB of memory. It needs WebGPU, or choose a smaller precision."
        )
    if precision in HALF_PRECISIONS:
        return (
            f"{precision} needs WebGPU with shader-f16 to be of use: WebAssembly widens it to fp32."
        )
    return None


def _through_front(signature: Signature, feeds: Arrays) -> Tensors:
    given = {name: torch.from_numpy(array) for name, array in feeds.items()}
    return signature.front(given) if signature.front else given


def _tokenizer_config(source: Checkpoint, folder: str) -> dict[str, Any]:
    """The source's named tokens, under the class that takes tokenizer.json as it is."""
    file = str(PurePosixPath(folder, _TOKENIZER_CONFIG))
    own = source.json(file) if source.has(file) else {}
    kept = {
        key: one for key, one in own.items() if key.endswith("_token") or key == "model_max_length"
    }
    return kept | {"tokenizer_class": "PreTrainedTokenizerFast"}
