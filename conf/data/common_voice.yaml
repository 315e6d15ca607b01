# One language of Common Voice: train.tsv, dev.tsv, test.tsv and clips/.
name: common_voice
