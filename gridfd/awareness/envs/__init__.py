"""The components of the sensing game: tasks, observations, alarm log traces and the Bayes filter."""
