"""The networks: the variational SIREN, and the latent pyramid with its context model."""
