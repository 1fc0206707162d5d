"""Seeding, Lloyd's loop and the search, written once for every back end and source."""
