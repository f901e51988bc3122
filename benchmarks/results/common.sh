# What the table scripts share. Each takes OUT_DIR DATA_DIR [ROW...], and with no ROW runs all of its rows.
# Whatever is finished is kept, so run a script again after an interruption, or to add rows.

set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2; exit 2; }
out=$1 data=$2 SIZE=small
shift 2
results=$(dirname "${BASH_SOURCE[0]}")
examples=$results/../../examples
mkdir -p "$out"

no_such_row() {
    echo "error: there is no row $1" >&2
    exit 2
}

# best_system SCORE EVALUATE_FLAG...: the name of the system with the highest score.
best_system() {
    fairseq-coherence evaluate --json --only "$@" | python "$results/table.py" --best "$1"
}

# tabulate TABLE EVALUATE_FLAG...: keeps the scores in TABLE.json, and prints them.
tabulate() {
    local scores=$out/$1.json
    shift
    fairseq-coherence evaluate --json "$@" | python "$results/table.py" --compact >"$scores.$$"
    mv "$scores.$$" "$scores"
    python "$results/table.py" <"$scores"
}
