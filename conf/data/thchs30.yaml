# THCHS-30: Mandarin sentences with pinyin and phones. speechlab download thchs30
name: thchs30
