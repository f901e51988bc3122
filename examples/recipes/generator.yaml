# @package _global_
# The recipe generator of Bosselut et al. 2018, trained by likelihood.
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
  _name: recipe_generation
  data: ???
model:
  _name: recipe_gru
criterion:
  _name: scheduled_sampling
optimization:
  lr: [3e-4]
  clip_norm: 1
  max_epoch: 60
checkpoint:
  no_epoch_checkpoints: true
  patience: 5
