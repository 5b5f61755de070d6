"""Lightning modules, jobs and loggers."""
