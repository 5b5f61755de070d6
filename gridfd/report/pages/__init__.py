"""HTML pages and terminal views of diagnoses."""
