# What all the example scripts share. Set `out` first. A finished step is skipped from then on.

# glibc would hand every large tensor back to the system, and fault it in again on the next update.
export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000

# decaying RATE UPDATES WARMUP: flags for a learning rate that rises to RATE, then falls linearly to 0.
decaying() {
    echo --lr "$1" --lr-scheduler polynomial_decay --warmup-updates $(($2 < 2 * $3 ? $2 / 2 : $3)) \
        --total-num-update "$2" --max-update "$2"
}

# logged LOG COMMAND...: the command's output goes to the log, and its end is shown if it fails.
logged() {
    local log=$1 status=0
    shift
    "$@" >>"$log" 2>&1 || status=$?
    [ $status = 0 ] || { tail -n 5 "$log" >&2; echo "The whole log is $log" >&2; exit $status; }
}

# prepare_once DESCRIPTION KIND ARGUMENT...: the description tells a resumed run from another in the same folder.
prepare_once() {
    local asked=$1
    shift
    if [ ! -f "$out/prepared" ]; then
        fairseq-coherence prepare "$@" --destdir "$out/bin" >&2
        echo "$asked" >"$out/prepared"
    elif [ "$(cat "$out/prepared")" != "$asked" ]; then
        echo "error: $out holds a run of other input ($(cat "$out/prepared")): name another folder" >&2
        exit 2
    fi
}

# train_once NAME FLAG...: on the corpus that `corpus` names, or on bin.
train_once() {
    local name=$1
    shift
    [ ! -f "$out/$name/done" ] || return 0
    echo "Training $name (log: $out/$name.log)" >&2
    logged "$out/$name.log" fairseq-train "$out/${corpus:-bin}" --user-dir fairseq_coherence --save-dir "$out/$name" \
        --optimizer adam --num-workers 0 --log-format json --no-epoch-checkpoints "$@"
    touch "$out/$name/done"
}

# generate_once NAME FILE FLAG...
generate_once() {
    local name=$1 file=$out/$2
    shift 2
    [ ! -f "$file" ] || return 0
    rm -f "$file.partial"
    logged "$file.partial" fairseq-generate "$out/bin" --user-dir fairseq_coherence \
        --path "$out/$name/checkpoint_best.pt" --num-workers 0 --no-progress-bar "$@"
    mv "$file.partial" "$file"
}
