# @package _global_
# SpEx+ (Ge et al., 2020), for a GPU.
model:
  name: spex_plus
  network: spex_plus
  channels: 256
  stacks: 4 # each is eight dilated blocks
  speeds: [1] # only the separator uses speed factors

data:
  batch_size: 8
  crop_s: 4.0
  composition: pt85_at15
  mixing:
    lone_share: 0.25

optimizer:
  muon: ${unless_set:optimizer._target_,false}
  lr: 1e-3
  weight_decay: ${unless_set:optimizer._target_,0.0}
