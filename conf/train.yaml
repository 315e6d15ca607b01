# Later entries override earlier ones, and the command line overrides all.
defaults:
  - common
  - _self_
  - trainer: default
  - logger: wandb
  - callbacks: null
  - task: ???
  - data: demo
  - experiment: null
  - from_checkpoint # the settings from resume= or init_from=
  - debug: null
  - override hydra/job_logging: none

# Defaults, which the task's file overrides.
task:
  steps: 1000 # the budget when no trainer.max_* is set
  demo_steps: ${task.steps} # task.NAME_steps replaces task.steps on data=NAME
  validations: 1
  average_share: 0
model:
  name: default
optimizer: {} # optimizer._target_=CLASS selects a torch optimiser, with its arguments beside it
scheduler: {} # the same for a learning-rate scheduler
callbacks: {} # +callbacks.NAME._target_=CLASS adds a Lightning callback

resume: null # a run directory, to continue that run
init_from: null # a checkpoint, to initialise the weights from it

hydra:
  job:
    name: train
  run:
    dir: outputs/${task.name}/${run_name:}
