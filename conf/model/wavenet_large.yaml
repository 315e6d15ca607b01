# @package _global_
# For a GPU, and tens of hours of speech or more.
defaults:
  - wavenet@model
  - _self_

model:
  name: wavenet_large
  front_channels: 64
  subsampling: 3
  channels: 256
  kernel_size: 5
  stacks: 5
  dropout: 0.15

data:
  batch_s: 240

optimizer:
  lr: 2e-3
  weight_decay: ${unless_set:optimizer._target_,0.1}
