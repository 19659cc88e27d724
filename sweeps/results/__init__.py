"""Derives the summary, verdict, tables and report from a sweep's record."""
