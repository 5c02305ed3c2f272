"""Stored feature sets, and features that were computed elsewhere."""
