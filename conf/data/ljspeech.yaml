# The layout of LJ Speech: metadata.csv and wavs/.
name: ljspeech
