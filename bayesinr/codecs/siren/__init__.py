"""`siren`: a posterior over the weights of SIRENs, tile by tile (COMBINER, Guo et al., 2023)."""
