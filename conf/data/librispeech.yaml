# LibriSpeech or LibriTTS: English audiobooks. speechlab download librispeech
name: librispeech
