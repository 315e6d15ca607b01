# The best network for minutes of speech and minutes of CPU training.
name: voice_net
channels: 128
dilations: [1, 1, 2, 1] # one per encoder layer, over letters
frame_channels: 96
frame_dilations: [1, 2] # one per decoder layer, over steps of 10 ms
dropout: 0.25
sharpness: 1.35 # the gain of the cepstral postfilter, against over-smoothing; 1 disables it
compression: 0.17 # the fraction by which quiet sounds approach the vowels' level; less for a noisy corpus
filter_steps: 1000 # of training the learnt filter on waveforms; 0 for no filter
filter_channels: 64
