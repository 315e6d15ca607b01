# A W&B sweep to copy and edit: `wandb sweep conf/wandb_sweep.yaml`, then `wandb agent SWEEP_ID`.
# The agent's jobs upload their results. See docs/logging.md.
project: speechlab
program: train.py
method: bayes
run_cap: 20
metric:
  name: val/cer # a key of metrics.json
  goal: minimize
parameters: # each name is a Hydra key
  optimizer.lr:
    distribution: log_uniform_values
    min: 0.001
    max: 0.01
  model.channels:
    values: [48, 96]
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - task=asr_wavenet # the overrides that all jobs share
  - ${args_no_hyphens} # key=value, as Hydra expects
