# @package _global_
# Prosody as a Superposition of Functional Contours.
defaults:
  - _self_
  - /model: sfc_context

task:
  name: prosody_sfc
  steps: 400 # full-batch iterations

data:
  preset: null # french, mandarin, english, any, or a YAML file; null selects by data.language
  pitch: robust # or pysfc, which reproduces PySFC's processing of pitch marks, for comparison
  pitch_points: [0.1, 0.5, 0.9] # the F0 sampling positions, as fractions of a vowel's duration

model:
  hidden: 17 # hidden units per generator
  bootstraps: 0 # the number of fits to resampled corpora, for 95% confidence bands in the plots

optimizer:
  method: joint # or analysis_by_synthesis
  lr: 0.05
  # Each penalty is added to the sum of squared errors, so its effect falls with corpus size.
  weight_penalty: 4.0
  attitude_penalty: 3.0 # on the attitude-specific residuals of a shared generator
  context_penalty: 12.0

trainer:
  precision: 32
  gradient_clip_val: null
  log_every_n_steps: 5
