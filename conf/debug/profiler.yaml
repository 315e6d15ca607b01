# @package _global_
# A short run that prints the time of each Lightning hook.
task:
  steps: 50
  demo_steps: 50
  validations: 1
trainer:
  profiler: simple
