"""`gridfd report`: compares any directory of jobs, inferring the table columns and the baselines."""
