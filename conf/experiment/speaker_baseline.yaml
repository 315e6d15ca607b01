# @package _global_
# The classic study's system: 20 MFCCs and 8 Gaussians, fitted as scikit-learn fits them.
defaults:
  - override /task: speaker_gmm
  - override /model: gmm_plain

seed: 1

optimizer:
  tolerance: 0.001
