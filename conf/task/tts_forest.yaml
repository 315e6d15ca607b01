# @package _global_
# A random-forest voice, which trains in about a minute.
defaults:
  - /voice
  - _self_
  - /model: forest

task:
  name: tts_forest
  steps: null # one step fits all trees

trainer:
  precision: 32
  gradient_clip_val: null
