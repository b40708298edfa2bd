"""Watching PyTorch's dispatcher: what runs, which line caused it, and what could not be seen."""
