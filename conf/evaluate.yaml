defaults:
  - common
  - _self_
  - trainer: default
  - logger: wandb
  - from_checkpoint # the task and data groups of ckpt
  - data: null
  - override hydra/job_logging: none

ckpt: ???

hydra:
  job:
    name: evaluate
  run:
    dir: outputs/evaluate/${run_name:}
