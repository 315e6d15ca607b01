# @package _global_
# The published speech-to-text WaveNet: the baseline.
defaults:
  - wavenet@model
  - _self_

model:
  name: wavenet_classic
  n_mfcc: 60
  subsampling: 1
  channels: 128
  kernel_size: 7
  dilations: [1, 2, 4, 8, 16]
  stacks: 3
  dropout: 0.0
  classic_blocks: true

optimizer:
  lr: 2e-3
  weight_decay: ${unless_set:optimizer._target_,0.0}
