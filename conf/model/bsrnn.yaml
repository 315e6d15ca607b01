# @package _global_
# A band-split RNN (Luo and Yu, 2023), for a GPU. It is conditioned on the pretrained embedding of
# the enrolment, and so requires embedding=campplus.
model:
  name: bsrnn
  network: bsrnn
  channels: 128
  stacks: 6 # each is an LSTM across time and an LSTM across bands
  speeds: [1] # only the separator uses speed factors

data:
  batch_size: 8
  crop_s: 3.0
  composition: pt85_at15
  mixing:
    lone_share: 0.15

optimizer:
  muon: ${unless_set:optimizer._target_,false}
  lr: 1e-3
  weight_decay: ${unless_set:optimizer._target_,0.01}
