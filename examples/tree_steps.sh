# The settings and steps that the tree examples share. Set `out` and `task` first.
# A finished step leaves a mark, and is skipped from then on.

# glibc would hand every large tensor back to the system, and fault it in again on the next update.
export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000

case ${SIZE:=small} in
paper | small) ;;
*)
    echo "error: SIZE must be small or paper, not $SIZE" >&2
    exit 2
    ;;
esac

# stack WIDTH INNER LAYERS: a transformer's size flags.
stack() {
    for side in encoder decoder; do
        echo --$side-embed-dim "$1" --$side-ffn-embed-dim "$2" --$side-layers "$3" --$side-attention-heads 4
    done
}

: "${UPDATES:=4000}"
small_run=($(stack 128 512 2) --dropout 0.1 --adam-betas '(0.9,0.98)' --lr 3e-3 --lr-scheduler polynomial_decay
    --warmup-updates $((UPDATES < 400 ? UPDATES / 2 : 200)) --total-num-update "$UPDATES" --max-update "$UPDATES"
    --batch-size 64)
small_policy=(--arch tree_transformer --slot-context on --anneal-start $((UPDATES / 4)) --anneal-end $((UPDATES * 3 / 4))
    --rollin-start $((UPDATES / 4)) --rollin-end $((UPDATES * 3 / 4)))
by_bleu=(--eval-bleu --eval-tokenized-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric)

# logged LOG COMMAND...: the command's output goes to the log, and its end is shown if it fails.
logged() {
    local log=$1 status=0
    shift
    "$@" >>"$log" 2>&1 || status=$?
    [ $status = 0 ] || { tail -n 5 "$log" >&2; echo "The whole log is $log" >&2; exit $status; }
}

# prepare KIND ARGUMENT...
prepare() {
    local asked="SIZE=$SIZE UPDATES=$UPDATES $*"
    if [ ! -f "$out/prepared" ]; then
        fairseq-coherence prepare "$@" --destdir "$out/bin" >&2
        echo "$asked" >"$out/prepared"
    elif [ "$(cat "$out/prepared")" != "$asked" ]; then
        echo "error: $out holds a run of other input ($(cat "$out/prepared")): name another folder" >&2
        exit 2
    fi
}

# train NAME FLAG...
train() {
    local name=$1
    shift
    [ ! -f "$out/$name/done" ] || return 0
    echo "Training $name (log: $out/$name.log)" >&2
    logged "$out/$name.log" fairseq-train "$out/bin" --user-dir fairseq_coherence --task "$task" \
        --save-dir "$out/$name" --criterion coaching_kl --optimizer adam --clip-norm 1 --num-workers 0 \
        --log-format json --no-epoch-checkpoints "$@"
    touch "$out/$name/done"
}

# generate NAME OUTPUT FLAG...: the test set, into OUTPUT.out.
generate() {
    local name=$1 file="$out/$2.out"
    shift 2
    [ ! -f "$file" ] || return 0
    rm -f "$file.partial"
    logged "$file.partial" fairseq-generate "$out/bin" --user-dir fairseq_coherence --task "$task" \
        --path "$out/$name/checkpoint_best.pt" --batch-size 128 --num-workers 0 --no-progress-bar "$@"
    mv "$file.partial" "$file"
}
