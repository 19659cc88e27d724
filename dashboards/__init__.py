"""Draws what it is handed: the terminal view, text summaries, the HTML report and the MLflow UI."""
