# `monitor` and `mode` default to the task's.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  patience: 3 # validations without improvement
  min_delta: 0.0
