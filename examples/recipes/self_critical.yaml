# @package _global_
# Fine-tuning as in Bosselut et al. 2018. Add criterion.credit=sentence for their Eq. 15.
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
  _name: scst_teacher
  reward: relative_order+bleu4
  teacher: ???
  rl_weight: 0.97
optimization:
  lr: [3e-5]
  clip_norm: 1
  max_update: 20000
checkpoint:
  finetune_from_model: ???
  no_epoch_checkpoints: true
  save_interval_updates: 500
  keep_interval_updates: 1
