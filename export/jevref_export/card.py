"""An export's model card, and the licence that goes with it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from jevref.catalogue import catalogue
from jevref.checkpoint import Checkpoint
from jevref.manifest import Manifest
from jevref_verify.environment import describe
from jevref_verify.reports import Report
from jevref_verify.reports.markdown import literal, table, verdict_table

CARD_FILE = "README.md"
# A licence's terms may ask for these to be passed on.
LICENCE_FILES = ("LICENSE", "LICENSE.md", "LICENSE.txt", "NOTICE", "NOTICE.md", "NOTICE.txt")
UNKNOWN = "unknown"  # the hub's own word for it
_START, _END = "<!-- jevref: this part is rewritten by each export -->", "<!-- jevref: end -->"
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n---[ \t]*\n", re.DOTALL)


def licence_of(source: Checkpoint) -> str:
    """The hub's id for it: from the source's own card, else from the catalogue."""
    if source.has(CARD_FILE):
        named = _split(source.path(CARD_FILE))[0].get("license")
        if isinstance(named, str) and named:
            return named
    listed = {one.repository: one.licence for one in catalogue()}.get(source.label)
    return listed.lower() if listed in ("Apache-2.0", "MIT") else UNKNOWN


def write_card(
    draft: Path, manifest: Manifest, report: Report | None, output: Path, earlier: Manifest | None
) -> None:
    """What the user wrote in the card of an `earlier` export, outside jevref's part, is kept."""
    source = manifest.source
    facts, text = _split(output / CARD_FILE) if (output / CARD_FILE).is_file() else ({}, "")
    if earlier and facts.get("base_model") == earlier.source.model:
        facts = {key: value for key, value in facts.items() if not key.startswith("base_model")}
    facts = {"library_name": "jevref", "tags": ["onnx", "typed-decisions"], **facts}
    facts["license"] = source.licence or UNKNOWN
    if source.revision:  # the hub refuses a base_model that is not one of its ids
        facts |= {"base_model": source.model, "base_model_relation": "quantized"}
    before, _, rest = text.partition(_START)
    after = rest.partition(_END)[2] if _END in rest else rest
    own = "\n\n".join([_START, *_sections(draft, manifest, report), _END])
    body = "\n\n".join(filter(None, [before.strip("\n"), own, after.strip("\n")]))
    front = yaml.safe_dump(facts, sort_keys=False, allow_unicode=True)
    (draft / CARD_FILE).write_text(f"---\n{front}---\n\n{body}\n", "utf-8", "surrogateescape")


def _split(card: Path) -> tuple[dict[str, Any], str]:
    """A card's front matter, and the rest. Front matter that cannot be read counts as text."""
    text = card.read_text("utf-8-sig", "surrogateescape")
    if found := _FRONT_MATTER.match(text):
        with suppress(yaml.YAMLError):
            if isinstance(facts := yaml.safe_load(found[1]), dict):
                return facts, text[found.end() :]
    return {}, text


def _sections(draft: Path, manifest: Manifest, report: Report | None) -> list[str]:
    source = manifest.source
    origin = f"the folder {literal(source.model)}"
    if source.revision:
        address = f"https://huggingface.co/{source.model}/tree/{source.revision}"
        origin = f"[{literal(source.model)}]({address}) at `{source.revision[:12]}`"
    if source.subfolder:
        origin += f", subfolder {literal(source.subfolder)}"
    files = [
        [
            name,
            ", ".join(f"`{part.file}`" for part in graph.by_part.values()),
            f"{sum((draft / file).stat().st_size for file in graph.files) / 1e6:,.1f}",
            f"{graph.recipe.get('raised_share', 0):.1%}",
            graph.status,
        ]
        for name, graph in manifest.graphs.items()
    ]
    gate = ["**These graphs are unverified.** Check them with `jevref verify SOURCE EXPORT`."]
    if report is not None:
        gate = [
            "The change in each question's final probabilities, against the source in torch fp32. "
            "Questions are fixtures + probes.",
            verdict_table({name: report.graphs[name] for name in manifest.graphs}),
            f"Measured on {literal(describe(report.environment))}.",
        ]
    return [
        f"# {literal(source.model.rpartition('/')[2])} in ONNX",
        f"A typed-decision model of the `{manifest.family}` family on a `{manifest.torso}` torso, "
        f"exported by jevref {manifest.versions['jevref']} from {origin}. The source's licence "
        f"applies: {literal(source.licence or UNKNOWN)}.",
        "```python\nimport jevref\n\n"
        'decider = jevref.load("this repository or folder")\n'
        'result = decider.decide("I was charged twice.", [jevref.Noul("It is about a payment.")])\n'
        "```",
        table(["graph", "file", "MB", "weights raised", "gate"], files, 2),
        *(literal(one.recipe["web"]) for one in manifest.graphs.values() if "web" in one.recipe),
        "## Drift",
        *gate,
    ]
