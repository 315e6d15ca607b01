"""The steps around a build: prompts, splitting a take, preparing, checking and ranking."""
