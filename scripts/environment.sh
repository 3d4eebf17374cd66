# Sourced by the other scripts: makes .venv in the checkout, installs into it and activates it.
# Usage: use_environment [EXTRAS], as in: use_environment '[dev]'

# The release that jevref is tested on. A torch that is already in .venv is left alone.
TORCH='torch==2.13.0'

use_environment() {
    local extras=${1:-} python=${PYTHON:-python3}
    if [ ! -x .venv/bin/pip ]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "error: jevref needs Python 3.11 or later. Set PYTHON to one." >&2
            exit 2
        fi
        "$python" -m venv .venv
    fi
    source .venv/bin/activate
    unset PYTHONDONTWRITEBYTECODE  # or each process would compile torch and transformers anew

    local installed=".venv/installed$extras.toml"
    if ! cmp -s pyproject.toml "$installed"; then
        echo "Installing jevref$extras into .venv" >&2
        python -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' ||
            pip install --quiet --no-compile "$TORCH"
        pip install --quiet --no-compile --editable ".$extras"
        cp pyproject.toml "$installed"
    fi
}
