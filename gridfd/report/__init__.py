"""Statistics, tables, plots and pages.

Job results pass through one set of modules: `jobs` loads them, `variants` groups them by their settings,
`statistics` estimates over seeds, and `tables` and `plots` render the estimates. Two packages only select
what is shown: `comparison` infers it for `gridfd report`, and `studies` reads it from an experiment file.
"""
