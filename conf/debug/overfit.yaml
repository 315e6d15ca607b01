# @package _global_
# Repeats one training batch, whose loss should approach its minimum.
task:
  steps: 200
  demo_steps: 200
  validations: 1
trainer:
  overfit_batches: 1
  log_every_n_steps: 10
