"""Decode media files into sampled frames, audio and clips, as a player presents them."""
