#!/usr/bin/env bash
# Run the tests at the lower bounds of setup.py, in an environment of their own. Arguments go to pytest.
set -euo pipefail
ROOT=$(cd "$(dirname "$0")/.." && pwd)
export PYTHON=${PYTHON:-python3.10} VENV=${VENV:-$ROOT/.venv-lowest}
CONSTRAINTS=$(mktemp)
export CONSTRAINTS
trap 'rm -f "$CONSTRAINTS"' EXIT

# "name>=1.2; marker" becomes "name==1.2; marker". A requirement with no bound gets its newest release.
sed -nE "s/^ +[\"']([a-z0-9-]+)>=(.+)[\"'],\$/\1==\2/p" "$ROOT/setup.py" >"$CONSTRAINTS"
# fairseq brings torchaudio, which must be no newer than torch.
torch=$(grep '^torch==' "$CONSTRAINTS")
echo "${torch/torch/torchaudio}" >>"$CONSTRAINTS"
"$ROOT/scripts/test.sh" "$@"
