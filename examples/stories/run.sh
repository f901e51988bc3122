#!/usr/bin/env bash
# From a file of stories to a score table: teacher, generator, guided decoding.
#
#   examples/stories/run.sh OUT_DIR STORY_FILE... [--valid F --test F]
#
# A story's first sentence is the prompt. Run it again after an interruption, and it goes on.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1
shift
source "$(dirname "$0")/../document_steps.sh"

documents_to_table --source-sentences 1 --vocab-size 4000 "$@"
