"""Text input, normalisation, pronunciations and n-gram language models."""
