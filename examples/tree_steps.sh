# The settings and steps that the tree examples share. Set `out` and `task` first.

source "$(dirname "${BASH_SOURCE[0]}")/resumable.sh"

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

# prepare KIND ARGUMENT...
prepare() { prepare_once "SIZE=$SIZE UPDATES=$UPDATES $*" "$@"; }

# train NAME FLAG...
train() { train_once "$1" --task "$task" --criterion coaching_kl --clip-norm 1 "${@:2}"; }

# generate NAME OUTPUT FLAG...: the test set, into OUTPUT.out.
generate() { generate_once "$1" "$2.out" --task "$task" --batch-size 128 "${@:3}"; }
