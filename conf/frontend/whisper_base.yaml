# @package _global_
# The encoder of Whisper base (20 M parameters, multilingual), with a head and a budget that suit it.
defaults:
  - log_mel
  - override /model: wavenet_head
  - _self_

frontend:
  name: whisper_base
  model_id: openai/whisper-base
  dropout: 0.4

task:
  steps: 4000
  demo_steps: 300
  validations: 5

data:
  batch_s: 28
  augment:
    tempo: 0.15
    crosstalk: 0.3
    time_mask_share: 0.3
    copies_s: 3600
    time_mask_frames: 12
    # An encoder's features have no frequency axis.
    warp: 0
    colour: 0
    lead_s: 0
    band_masks: 0
    narrowband_share: 0

optimizer:
  weight_decay: ${unless_set:optimizer._target_,0.3}
