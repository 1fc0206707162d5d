"""Arithmetic and plumbing that every layer shares. Nothing here knows a back end."""
