#!/usr/bin/env bash
# From a file of titles and abstracts to a score table: teacher, generator, guided decoding.
#
#   [TITLE=title] [ABSTRACT=abstract] examples/abstracts/run.sh OUT_DIR FILE... [--valid F --test F]
#
# The two variables name the fields. Run it again after an interruption, and it goes on.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1
shift
source "$(dirname "$0")/../document_steps.sh"

documents_to_table --source-field "${TITLE:-title}" --text-field "${ABSTRACT:-abstract}" --vocab-size 6000 "$@"
