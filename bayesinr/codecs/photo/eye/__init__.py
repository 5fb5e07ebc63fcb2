"""`--tune eye`: where errors show, and the measure that refinement and the posterior serve."""
