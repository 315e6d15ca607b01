"""Corpus records, one reader per format, consistency checks and splits."""
