# The default: robust to noise, gain and microphone mismatch.
name: gmm
n_components: 32 # Gaussians per GMM
covariance: diag # or full
variance_floor: 0.05 # added to every variance, as a fraction of that feature's global variance
relevance: null # the relevance factor for MAP adaptation from the UBM; null fits speakers independently
frame_floor: -0.3 # the lower bound of a frame's log-likelihood ratio, in nats; null disables it
impostor_odds: 3 # the prior odds of an impostor against an enrolled speaker, in the confidence

features:
  window_ms: 40 # also the FFT length
  hop_ms: 20
  n_mels: 96
  # Sub-bands, as fractions of the mel scale. Each has a separate GMM, to confine band-limited noise.
  bands: [[0, 1], [0, 0.36], [0.25, 0.72], [0.55, 1], [0, 1], [0, 0.36], [0.25, 0.72], [0.55, 1]]
  centred_bands: 4 # the last N bands get sliding cepstral mean normalisation, against channel mismatch
  n_mfcc: 20 # per band
  deltas: 10 # deltas of the first N MFCCs
  second_deltas: 0
  delta_frames: 3
  chroma: false
  zero_crossings: false
  pitch: false # the strongest peak of librosa's piptrack
  rolloff: false # at 85%
  ignore_gain: true # normalise each frame by its level
  speech_only: true # score only the frames that the energy-based VAD marks as speech

augment:
  copies: 16 # augmented copies of each recording; 0 trains on the unmodified recordings
  speaker_s: 600 # the maximum total duration of one speaker's copies
  noise_share: 0.8 # the probability of adding synthetic noise or babble to a copy
  snr_db: [-3, 25]
  room_share: 0.1 # the probability of a synthetic room impulse response
  colour_db: 4 # the maximum standard deviation of a random equaliser's gain
  warp: 0.015 # the maximum relative frequency warp, up or down
  decoys: [0.9, 1.1] # each factor warps a speaker's speech to train a cohort (impostor) model
