# @package _global_
# The classic study's 75-dimensional feature set.
defaults:
  - speaker_baseline
  - _self_

model:
  features:
    deltas: 20
    second_deltas: 20
    chroma: true
    zero_crossings: true
    pitch: true
    rolloff: true
