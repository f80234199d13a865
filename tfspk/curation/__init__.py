"""Clustering unlabelled clips into speakers, and auditing a labelled corpus."""
