# The textbook system: librosa's MFCCs of every frame, and the summed log-likelihood.
defaults:
  - gmm
  - _self_

name: gmm_plain
n_components: 8
variance_floor: 0.001
frame_floor: null

features:
  window_ms: 20 # 320 samples at 16 kHz
  hop_ms: 10
  n_mels: 40
  bands: [[0, 1]]
  centred_bands: 0
  n_mfcc: 20
  deltas: 0
  delta_frames: 9
  ignore_gain: false
  speech_only: false

augment:
  copies: 0
  warp: 0
  decoys: []
