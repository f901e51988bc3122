# shellcheck shell=bash
# Source this file: it makes .venv if that is missing or broken, installs the project, and activates it.
#   VENV         another place for the environment
#   PYTHON       the interpreter to make it with
#   EXTRAS       extras to install too, such as test,lint
#   CONSTRAINTS  the whole path of other versions than those in constraints.txt

_coherence_python() {
    local candidate
    # fairseq comes ready built for 3.11 and 3.12.
    for candidate in ${PYTHON:-python3.11 python3.12 python3 python3.13 python3.10 python}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "error: Python 3.10 or later is needed. Install it, or name it in \$PYTHON." >&2
    return 1
}

# False if the first install was interrupted, the interpreter is gone, or the folder was moved.
_coherence_usable() (
    # shellcheck source=/dev/null
    [ ! -e "$1/.unfinished" ] && . "$1/bin/activate" && [ "$VIRTUAL_ENV" -ef "$1" ] &&
        "$1/bin/python" -c 'import pip'
) 2>/dev/null

_coherence_create() {
    local venv=$1 python
    python=$(_coherence_python) || return
    if [ -n "$(ls -A "$venv" 2>/dev/null)" ] && [ ! -e "$venv/pyvenv.cfg" ] && [ ! -e "$venv/.unfinished" ] &&
        [ "$venv" != "$2/.venv" ]; then
        echo "error: $venv holds other files. Name a new folder in \$VENV." >&2
        return 1
    fi
    echo "Making $venv" >&2
    mkdir -p "$venv" && touch "$venv/.unfinished" || return
    find "$venv/" -mindepth 1 -maxdepth 1 ! -name .unfinished -exec rm -rf {} + || return
    "$python" -m venv "$venv"
}

_coherence_install() (
    cd "$2" || return
    pip=("$1/bin/python" -m pip install --quiet --constraint "$3")
    # Python compiles the few modules that it imports, unless it may not keep the result.
    [ -n "${PYTHONDONTWRITEBYTECODE:-}" ] || pip+=(--no-compile)
    echo "Installing into $1. The first time takes a few minutes." >&2
    # Later versions of pip reject the metadata of a package that the makers' fairseq needs.
    if "$1/bin/python" -c 'import sys; sys.exit(sys.version_info >= (3, 11))'; then
        "${pip[@]}" 'pip<24.1' || return
    fi
    "${pip[@]}" "$(grep '^torch==' "$3")" && "${pip[@]}" --editable ".${EXTRAS:+[$EXTRAS]}"
) >&2

_coherence_setup() {
    local root venv constraints wanted
    root=$(cd "$(dirname "${BASH_SOURCE[0]:-$1}")/.." >/dev/null && pwd -P) || return
    venv=${VENV:-$root/.venv}
    [[ $venv == /* ]] || venv=$PWD/$venv
    constraints=${CONSTRAINTS:-$root/constraints.txt}
    _coherence_usable "$venv" || _coherence_create "$venv" "$root" || return

    # One line that says what is installed, followed by the extras.
    wanted="$root $(cat "$root/setup.py" "$constraints" | cksum)"
    if ! grep -qsF "$wanted ${EXTRAS:-}" "$venv/.installed"; then
        grep -qsF "$wanted " "$venv/.installed" || rm -f "$venv/.installed"
        if ! _coherence_install "$venv" "$root" "$constraints"; then
            echo "error: the install failed. Run this again to retry, or see docs/install.md." >&2
            return 1
        fi
        echo "$wanted ${EXTRAS:-}" >>"$venv/.installed"
        rm -f "$venv/.unfinished"
    fi
    # shellcheck source=/dev/null
    . "$venv/bin/activate"
}

_coherence_setup "$0"
