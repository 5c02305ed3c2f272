"""Ray: the session, Data extraction, Train workers and their shared memory."""
