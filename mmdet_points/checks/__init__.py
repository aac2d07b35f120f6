"""Checks a device: whether each fast path agrees with the plain one there, and what it gains."""
