"""Studies: the tables and the figure that an experiment file declares for its sweep."""
