"""The search for better centers than Lloyd's loop finds."""
