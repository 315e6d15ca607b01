# @package _global_
# For hours of speech and a GPU.
model:
  name: voice_net_large
  channels: 384
  dilations: [1, 1, 2, 2, 1, 4, 8, 1]
  frame_channels: 192
  frame_dilations: [1, 2, 4, 1]
  dropout: 0.2
  sharpness: 1.3
  compression: 0.17
  filter_steps: 8000
  filter_channels: 128

task:
  steps: 40000

data:
  batch_s: 160

optimizer:
  lr: 4e-3
  waveform_weight: 0.5
  weight_decay: ${unless_set:optimizer._target_,0.2}
