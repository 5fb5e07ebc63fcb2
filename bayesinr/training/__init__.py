"""`fit-prior`, and what the codecs' trainers share."""
