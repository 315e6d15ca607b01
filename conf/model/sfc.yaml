# @package _global_
# The classic model: four position ramps as input, one generator per function and attitude,
# fitted by analysis-by-synthesis.
model:
  name: sfc
  shared: false
  knows_side: false
  context: none

task:
  steps: 40

optimizer:
  method: analysis_by_synthesis
  lr: 0.03
