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

# A run that sees each sentence only a few times has no use for dropout.
: "${UPDATES:=4000}"
dropout=$([ "$UPDATES" -gt 2000 ] && echo 0.1 || echo 0)
small_run=($(stack 128 512 2) --dropout "$dropout" --adam-betas '(0.9,0.98)' --batch-size 64 $(decaying 3e-3 "$UPDATES" 200))
# The paper's LSTM and schedule.
paper_lstm=(--arch tree_lstm --slot-context off --end-head off)
paper_annealing=(--anneal-start-epoch 20 --anneal-end-epoch 40 --rollin-end-epoch 100)
finetuning=(--criterion scst_teacher --reward bleu4 $(decaying 3e-4 200 20))
by_bleu=(--eval-bleu --eval-tokenized-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric)

# prepare KIND ARGUMENT...
prepare() { prepare_once "SIZE=$SIZE UPDATES=$UPDATES $*" "$@"; }

# train NAME FLAG...
train() { train_once "$1" --task "$task" --clip-norm 1 "${@:2}"; }

# generate NAME OUTPUT FLAG...: the test set, into OUTPUT.out.
generate() { generate_once "$1" "$2.out" --task "$task" --batch-size 128 "${@:3}"; }
