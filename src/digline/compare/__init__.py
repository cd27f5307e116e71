"""Sets runs and baselines side by side in one table, which describes them and gates nothing."""
