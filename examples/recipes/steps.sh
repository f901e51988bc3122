# The settings of each size, and the steps that the recipe scripts share. Set `out` first.

source "$(dirname "${BASH_SOURCE[0]}")/../resumable.sh"

width() { echo --encoder-embed-dim "$1" --encoder-hidden-size "$1" --decoder-embed-dim "$1" --decoder-hidden-size "$1"; }
every() { echo --save-interval-updates "$1" --keep-interval-updates 1 --save-interval 99999 --validate-interval 99999; }

teacher_flags=(--task sentence_order --arch order_teacher --criterion sentence_order --lr 1e-3)
generator_flags=(--task recipe_generation --arch recipe_gru --clip-norm 1)
overlap_reward=2*bleu1+2*bleu4
case ${SIZE:=small} in
paper)
    corpus_flags=()
    teacher_flags+=(--max-epoch 3)
    pretraining_flags=(--criterion scheduled_sampling --lr 3e-4 --max-epoch 60 --patience 5)
    finetuning_flags=(--lr 3e-5 --max-update 20000 $(every 500))
    ;;
small)
    corpus_flags=(--max-words 120 --allow-skips --vocab-size 3000)
    teacher_flags+=(--max-epoch 1)
    generator_flags+=($(width 128) --dropout 0.1)
    pretraining_flags=(--criterion cross_entropy --lr 2e-3 --max-epoch 2)
    finetuning_flags=($(decaying 6e-4 200 20) $(every 200))
    ;;
demo)
    corpus_flags=(--max-words 200 --allow-skips --vocab-size 1500)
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

prepare() { prepare_once "SIZE=$SIZE ${variant:-}$*" recipes ${corpus_flags[@]+"${corpus_flags[@]}"} "$@"; }

# train NAME FLAG...
train() { train_once "$1" --batch-size 32 --log-interval 20 "${@:2}"; }

# generate NAME SPLIT [FLAG...]: greedy, into NAME.SPLIT.out. `as=OTHER` names the output instead.
generate() { generate_once "$1" "${as:-$1}.$2.out" --task recipe_generation --gen-subset "$2" --beam 1 "${@:3}"; }
