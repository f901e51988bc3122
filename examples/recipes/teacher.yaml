# @package _global_
# The relative order teacher of Bosselut et al. 2018.
common:
  user_dir: fairseq_coherence
  log_format: json
dataset:
  batch_size: 32
optimizer:
  _name: adam
lr_scheduler:
  _name: fixed
task:
  _name: sentence_order
  data: ???
  order: relative
model:
  _name: order_teacher
criterion:
  _name: sentence_order
optimization:
  lr: [1e-3]
  max_epoch: 3
checkpoint:
  no_epoch_checkpoints: true
