"""The Result of a run, and its tables, summary and plots. All are made from the Timeline's spans."""
