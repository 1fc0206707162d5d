"""Seeding, Lloyd's loop and refinement, written once for every back end and source."""
