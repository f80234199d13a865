"""Checking, splitting and packing a corpus; downloads; the demo voices."""
