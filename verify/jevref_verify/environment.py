"""The software and the processor behind a set of answers. Rounding depends on both."""

import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

# Public only as the printout of `numpy.show_runtime`.
from numpy._core._multiarray_umath import __cpu_features__

_PACKAGES = ("jevref", "torch", "transformers", "tokenizers", "onnxscript", "onnxruntime", "numpy")
# The instruction sets by which matrix kernels are chosen, as numpy and Linux name them.
_FEATURES = (
    *("avx", "avx2", "fma3", "f16c", "avx512f", "avx512vnni", "avx_vnni", "amx_int8"),
    *("avx512bf16", "avx512fp16", "neon", "asimdhp", "asimddp", "i8mm", "sve"),
)


def versions() -> dict[str, str]:
    found = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):  # gating against a baseline needs no torch
            found[package] = version(package)
    return found


def environment() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (one.partition(":") for one in lines)}
    features = {name.lower() for name, present in __cpu_features__.items() if present}
    features.update(facts.get("flags", facts.get("Features", "")).split())
    return {
        "versions": {"python": platform.python_version(), **versions()},
        "cpu": facts.get("model name") or platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "cpu_features": [name for name in _FEATURES if name in features],
    }


def describe(facts: dict[str, Any]) -> str:
    packages = ", ".join(f"{name} {number}" for name, number in facts["versions"].items())
    features = " ".join(facts["cpu_features"]) or "no vector features"
    return f"{facts['cpu']} ({features}), {facts['cores']} cores; {packages}"
