"""The template, style and scripts of the report."""
