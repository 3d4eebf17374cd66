"""The optional dependencies, which are imported only by the features that need them."""

from importlib.util import find_spec

from jevref.errors import JevrefError

_MODULES = {
    "images": ("PIL",),
    "ray": ("ray", "pyarrow"),
    "research": ("matplotlib", "peft", "scipy", "sklearn"),
    "serve": ("fastapi", "python_multipart", "uvicorn"),
    "tables": ("pyarrow",),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str, purpose: str) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise JevrefError(
            f"{purpose} needs {missing[0]}, which is not installed. "
            f"In jevref's folder, run: pip install '.[{extra}]'"
        )
