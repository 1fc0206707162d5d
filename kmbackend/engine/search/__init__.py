"""The search for better centers than Lloyd's loop finds. `refine.py` puts its parts together."""
