# Extra-trees for spectrum, pitch and duration, with a baseline of one tree each.
name: forest
trees: 40
leaf_states: 3 # minimum samples per leaf; raised for large corpora, to bound the checkpoint size
question_share: 0.9 # the fraction of the context features that each split considers
sharpness: 1.6 # the gain of the cepstral postfilter, against over-smoothing; 1 disables it
compression: 0.17 # the fraction by which quiet sounds approach the vowels' level; less for a noisy corpus
filter_steps: 200 # of training the learnt filter on waveforms; 0 for no filter
filter_channels: 48
