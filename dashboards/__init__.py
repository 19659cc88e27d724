"""Draws what it is handed: the terminal view, text summaries and the MLflow UI."""
