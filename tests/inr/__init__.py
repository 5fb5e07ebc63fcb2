"""These tests cover the steps of the method: model, prior, posterior and coding."""
