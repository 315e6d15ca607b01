# @package _global_
# One batch each of training, validation and test.
trainer:
  fast_dev_run: true
