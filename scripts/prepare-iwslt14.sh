#!/usr/bin/env bash
# Turn the IWSLT'14 German-English release into a binarised corpus. --help lists the flags.
# Usage: scripts/prepare-iwslt14.sh [de-en.tgz] --destdir DIR [--bpe none]
set -euo pipefail

# An active environment wins over the checkout's own.
PATH="$PATH:$(dirname "${BASH_SOURCE[0]}")/../.venv/bin"
if ! command -v fairseq-coherence > /dev/null; then
    echo "error: fairseq-coherence is not installed: run 'pip install .' or scripts/demo.sh first" >&2
    exit 2
fi
exec fairseq-coherence prepare iwslt14 "$@"
