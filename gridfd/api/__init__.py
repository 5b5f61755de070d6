"""The functions that `gridfd` exports at the top level. The commands call the same functions."""
