# @package _global_
# fairseq-hydra-train --config-dir examples/infilling --config-name paper task.data=/absolute/path/to/bin
common:
  user_dir: fairseq_coherence
  log_format: json

task:
  _name: tree_language_modeling
  data: ???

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
