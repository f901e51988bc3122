#!/usr/bin/env bash
# Turn a pair of plain parallel files into a binarised corpus. --help lists the flags.
# Usage: scripts/prepare-parallel.sh train.de train.en --destdir DIR [--valid F F] [--test F F]
set -euo pipefail

# An active environment wins over the checkout's own.
PATH="$PATH:$(dirname "${BASH_SOURCE[0]}")/../.venv/bin"
if ! command -v fairseq-coherence > /dev/null; then
    echo "error: fairseq-coherence is not installed: run 'pip install .' or scripts/demo.sh first" >&2
    exit 2
fi
exec fairseq-coherence prepare parallel "$@"
