"""`photo`: range-coded latents, and a posterior over the SIREN that reads them."""
