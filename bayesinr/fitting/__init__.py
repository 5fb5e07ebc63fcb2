"""`fit-prior`: the timed run around any codec's trainer, and what it gained."""
