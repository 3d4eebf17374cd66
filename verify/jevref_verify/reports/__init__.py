"""The gate's verdict, and the forms in which it is written."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

from jevref_verify.compare import Comparison
from jevref_verify.environment import environment
from jevref_verify.fixtures import Fixture
from jevref_verify.reference import Reference

Form = Literal["json", "junit", "markdown", "html"]


@dataclass
class Report:
    """True only if there are graphs and all of them pass."""

    reference: Reference
    export: str
    graphs: dict[str, Comparison] = field(default_factory=dict)
    devices: dict[str, str] = field(default_factory=dict)  # what ran each graph
    notes: list[str] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=environment)

    @property
    def passed(self) -> bool:
        return bool(self.graphs) and all(self.graphs.values())

    def __bool__(self) -> bool:
        return self.passed

    @property
    def worst_requests(self) -> list[Fixture]:
        """Those behind the failures, once each: fixtures to look into them with."""
        requests = (one for graph in self.graphs.values() for one in graph.worst_requests)
        return list({json.dumps(request): request for request in requests}.values())

    def to_dict(self) -> dict[str, Any]:
        about = ("family", "backend", "precision", "environment")
        return {
            "model": self.reference.source.model,
            "export": self.export,
            "passed": self.passed,
            "notes": self.notes,
            "reference": {
                **self.reference.source.model_dump(exclude_defaults=True),
                **{name: getattr(self.reference, name) for name in about},
            },
            "environment": self.environment,
            "graphs": {
                name: {**comparison.to_dict(), "device": self.devices[name]}
                for name, comparison in self.graphs.items()
            },
        }

    def render(self, form: Form) -> str:
        """The report as the text of a file."""
        if form == "json":
            return json.dumps(self.to_dict(), indent=2) + "\n"
        render: Callable[[Report], str] = import_module(f"{__name__}.{form}").render
        return render(self)

    def show(self) -> None:
        """A table for a terminal. A pipe gets a JSON line per graph, and stderr the table."""
        import_module(f"{__name__}.terminal").show(self)
