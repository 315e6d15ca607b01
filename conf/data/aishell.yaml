# AISHELL-1: Mandarin sentences. speechlab download aishell
name: aishell
