# @package _global_
# fairseq-hydra-train --config-dir examples/translation --config-name paper task.data=/absolute/path/to/bin
common:
  user_dir: fairseq_coherence
  log_format: json

task:
  _name: tree_translation
  data: ???
  eval_bleu: true
  eval_tokenized_bleu: true

model:
  _name: tree_transformer_iwslt_de_en
  tree_encoding: on
  end_head: on
  dropout: 0.2

criterion:
  _name: coaching_kl
  oracle: annealed
  anneal_start_epoch: 20
  anneal_end_epoch: 40
  rollin_start_epoch: 0
  rollin_end_epoch: 100

dataset:
  max_tokens: 4096

optimization:
  max_epoch: 120
  lr: [0.0005]
  clip_norm: 1.0

optimizer:
  _name: adam
  adam_betas: [0.9, 0.98]

lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 4000

checkpoint:
  no_epoch_checkpoints: true
  best_checkpoint_metric: bleu
  maximize_best_checkpoint_metric: true
