"""Rows that do not fit on their device, as many blocks."""
