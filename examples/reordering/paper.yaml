# @package _global_
# fairseq-hydra-train --config-dir examples/reordering --config-name paper task.data=/absolute/path/to/bin
common:
  user_dir: fairseq_coherence
  log_format: json

task:
  _name: word_reordering
  data: ???
  use_all_words: off
  eval_bleu: true
  eval_tokenized_bleu: true

model:
  _name: tree_lstm
  slot_context: off
  end_head: off

criterion:
  _name: coaching_kl
  oracle: annealed
  anneal_start_epoch: 20
  anneal_end_epoch: 40
  rollin_start_epoch: 0
  rollin_end_epoch: 100

dataset:
  batch_size: 32

optimization:
  max_epoch: 120
  lr: [0.001]
  clip_norm: 1.0

optimizer:
  _name: adam

lr_scheduler:
  _name: fixed

checkpoint:
  no_epoch_checkpoints: true
  best_checkpoint_metric: bleu
  maximize_best_checkpoint_metric: true
