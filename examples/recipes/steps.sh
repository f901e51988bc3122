# The settings of each size, and the steps that the recipe scripts share. Set `out` first.
# A finished step leaves a mark, and is skipped from then on.

# glibc would hand every large tensor back to the system, and fault it in again on the next update.
export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000

width() { echo --encoder-embed-dim "$1" --encoder-hidden-size "$1" --decoder-embed-dim "$1" --decoder-hidden-size "$1"; }
every() { echo --save-interval-updates "$1" --keep-interval-updates 1 --save-interval 99999 --validate-interval 99999; }

teacher_flags=(--task sentence_order --arch order_teacher --criterion sentence_order --lr 1e-3)
generator_flags=(--task recipe_generation --arch recipe_gru --clip-norm 1)
case ${SIZE:=small} in
paper)
    corpus_flags=()
    teacher_flags+=(--max-epoch 3)
    pretraining_flags=(--criterion scheduled_sampling --lr 3e-4 --max-epoch 60 --patience 5)
    finetuning_flags=(--lr 3e-5 --max-update 20000 $(every 500))
    ;;
small)
    corpus_flags=(--max-words 120 --vocab-size 3000)
    teacher_flags+=(--max-epoch 1)
    generator_flags+=($(width 128) --dropout 0.1)
    pretraining_flags=(--criterion cross_entropy --lr 2e-3 --max-epoch 2)
    finetuning_flags=(--lr 3e-4 --max-update 800 $(every 200))
    ;;
demo)
    corpus_flags=(--max-words 200 --vocab-size 1500)
    teacher_flags+=(--lr 3e-3 --max-update 150 $(every 150))
    generator_flags+=($(width 64) --dropout 0.1 --max-tokens 2400)
    pretraining_flags=(--criterion cross_entropy --lr 1e-2 --max-update 400 $(every 400))
    finetuning_flags=(--lr 5e-4 --max-update 60 $(every 30))
    ;;
*)
    echo "error: SIZE must be small, paper or demo, not $SIZE" >&2
    exit 2
    ;;
esac

# logged LOG COMMAND...: the command's output goes to the log, and its end is shown if it fails.
logged() {
    local log=$1 status=0
    shift
    "$@" >>"$log" 2>&1 || status=$?
    [ $status = 0 ] || { tail -n 5 "$log" >&2; echo "The whole log is $log" >&2; exit $status; }
}

prepare() {
    local asked="SIZE=$SIZE $*"
    if [ ! -f "$out/prepared" ]; then
        fairseq-coherence prepare recipes --destdir "$out/bin" ${corpus_flags[@]+"${corpus_flags[@]}"} "$@" >&2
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
    logged "$out/$name.log" fairseq-train "$out/bin" --user-dir fairseq_coherence --save-dir "$out/$name" \
        --optimizer adam --batch-size 32 --num-workers 0 --log-format json --log-interval 20 \
        --no-epoch-checkpoints "$@"
    touch "$out/$name/done"
}

# generate NAME SPLIT [FLAG...]: greedy, into NAME.SPLIT.out. `as=OTHER` names the output instead.
generate() {
    local name=$1 split=$2 file="$out/${as:-$1}.$2.out"
    shift 2
    [ ! -f "$file" ] || return 0
    rm -f "$file.partial"
    logged "$file.partial" fairseq-generate "$out/bin" --user-dir fairseq_coherence --task recipe_generation \
        --path "$out/$name/checkpoint_best.pt" --gen-subset "$split" --beam 1 --num-workers 0 \
        --no-progress-bar "$@"
    mv "$file.partial" "$file"
}
