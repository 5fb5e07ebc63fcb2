"""What the codecs' trainers share: images, processes, the optimiser and updating a prior."""
