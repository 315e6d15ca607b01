# The best extractor for minutes of CPU training. It separates both speakers, and a verifier then
# selects the target.
name: separator
network: separator
channels: 192
stacks: 2 # each is convolution blocks and an LSTM
convolution: gated # three depthwise blocks a stack; or dense, for two full ones
speeds: [0.9375, 1.09375] # inference averages the outputs at these speed factors
