# @package _global_
# Speaker identification with one Gaussian mixture model (GMM) per speaker.
defaults:
  - _self_
  - /model: gmm
  - /embedding: none

task:
  name: speaker_gmm
  steps: null # the stopping criteria under optimizer end the training

data:
  # The first test list is also scored in added noise.
  noise_dir: null # a directory of noise recordings; null uses synthetic noise
  snrs_db: null # by default [20,10,5,0] with noise_dir, [5] for a single test list, otherwise none

optimizer:
  method: em # or gradient (maximum likelihood by Adam); or mmi (discriminative, initialised by EM)
  max_iterations: 500 # of EM
  tolerance: 0.05 # a GMM has converged once its log-likelihood changes by fewer nats per frame
  gradient_steps: 300 # per 50 GMMs
  lr: 0.01
  likelihood_weight: 0.1 # of the likelihood term in MMI; keeps speakers enrolled later comparable

trainer:
  precision: 32 # log-likelihoods are small differences of large terms
  gradient_clip_val: null
  log_every_n_steps: 5
