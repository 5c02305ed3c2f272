"""Pretrained networks and histogram descriptors that encode frames and sentences as vectors."""
