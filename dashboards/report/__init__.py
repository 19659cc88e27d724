"""This package renders the HTML report, which is a single file that opens offline."""
