# A Kaldi data directory, or a directory of them named train, dev and test.
name: kaldi
