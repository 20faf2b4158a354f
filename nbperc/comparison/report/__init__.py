"""The text, tables, figures and HTML page that present the analysis of a study."""
