"""The text-video space: SemNet's corpus, training, sweep and saved model."""
