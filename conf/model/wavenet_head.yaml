# The WaveNet over a pretrained front end, whose encoder supplies the long context.
name: wavenet_head
subsampling: 4 # in frames of 10 ms: the encoder's frames are averaged in pairs
channels: 128
kernel_size: 3
dilations: [1, 2]
stacks: 2
dropout: 0.1
