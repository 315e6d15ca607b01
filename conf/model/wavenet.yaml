# The default WaveNet, tuned for minutes of training on a CPU.
name: wavenet
n_mels: 80
n_mfcc: null # a number replaces the convolutional front end with that many MFCCs
front_channels: 32
subsampling: 4 # the number of 10 ms input frames for each output frame
channels: 96
kernel_size: 3
dilations: [1, 2, 4]
stacks: 3 # repetitions of the dilation cycle
dropout: 0.0
classic_blocks: false # true normalises after every convolution, as published
blocks_ahead: null # N makes every block after the first N causal, for streaming
