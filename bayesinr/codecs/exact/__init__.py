"""`exact`: the samples themselves, without loss or within a bound."""
