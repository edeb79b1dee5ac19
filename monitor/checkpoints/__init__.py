"""What `phi-monitor measure` watches: saved models, each reading the same text in turn."""
