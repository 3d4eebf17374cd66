"""Finds Chromium, and fetches onnxruntime-web from npm."""

import logging
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from jevref.errors import JevrefError

logger = logging.getLogger("jevref")

RUNTIME_VERSION = "1.31.1"
RUNTIME_FILES = ("ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm")

_BROWSERS = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "msedge"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "C:/Program Files/Google/Chrome/Application/chrome.exe",
)


def find_browser() -> str:
    named = os.environ.get("JEVREF_BROWSER")
    if found := next(filter(None, map(shutil.which, [named] if named else _BROWSERS)), None):
        return found
    raise JevrefError(
        f"The web runtime needs a browser, and {named or 'none'} was {'not ' * bool(named)}found. "
        "Install Chromium (apt install chromium) or Chrome, or set JEVREF_BROWSER to its path."
    )


def runtime_folder() -> Path:
    """Fetched once, into the user's cache. npm only downloads it, and runs none of its scripts."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jevref"
    package = f"onnxruntime-web@{os.environ.get('JEVREF_ORT_WEB') or RUNTIME_VERSION}"
    folder = cache / package.replace("@", "-")
    if all((folder / name).is_file() for name in RUNTIME_FILES):
        return folder
    if not (npm := shutil.which("npm")):
        raise JevrefError(
            f"The web runtime needs {package}, which npm fetches. Install Node.js, which has npm "
            "(apt install nodejs npm, or from nodejs.org)."
        )
    logger.info("Fetching %s from npm", package)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as aside:
        command = [npm, "pack", "--ignore-scripts", "--loglevel=error", package]
        done = subprocess.run(command, cwd=aside, capture_output=True, text=True, check=False)
        if done.returncode:
            reason = next(iter(done.stderr.strip().splitlines()), "no reason given")
            raise JevrefError(f"npm cannot fetch {package} ({reason}). Check its connection.")
        with tarfile.open(next(Path(aside).glob("*.tgz"))) as archive:
            for member in archive:
                name = member.name.removeprefix("package/dist/")
                if name in RUNTIME_FILES and (source := archive.extractfile(member)):
                    Path(aside, name).write_bytes(source.read())
                    Path(aside, name).replace(folder / name)
    return folder
