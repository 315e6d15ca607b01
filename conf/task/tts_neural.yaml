# @package _global_
# A neural voice: more intelligible than the forest, and slower to train.
defaults:
  - /voice
  - _self_
  - /model: voice_net

task:
  name: tts_neural
  steps: 6000 # the budget when no trainer.max_* is set
  demo_steps: 400 # the same, on data=demo
  validations: 10

data:
  batch_s: 24 # seconds of audio in a batch

optimizer:
  lr: 1.3e-2
  waveform_weight: 0 # of a loss that trains the acoustic model through the vocoder; slower
  weight_decay: ${unless_set:optimizer._target_,0.4}
  warmup_share: ${unless_set:scheduler._target_,0.05}
  decay_share: ${unless_set:scheduler._target_,0.7}
