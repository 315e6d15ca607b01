# @package _global_
# All of THCHS-30 on a GPU: the large network.
defaults:
  - override /task: asr_wavenet
  - override /model: wavenet_large
  - override /data: thchs30

task:
  steps: 40000 # about 100 epochs
  validations: 20

data:
  augment:
    # The training split has only 750 distinct sentences, which the network would overfit.
    time_mask_share: 0.35
