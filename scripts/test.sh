#!/usr/bin/env bash
# Set up .venv if need be, and run the tests. Arguments go to pytest.
set -euo pipefail
EXTRAS="test"
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
cd "$(dirname "$0")/.."

# The models are tiny: a process for each core beats threads.
export OMP_NUM_THREADS=1
exec python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
