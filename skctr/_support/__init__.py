"""Plumbing that knows nothing of models: threads, memory, checks and documents."""
