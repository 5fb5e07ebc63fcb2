"""What each image format holds that Pillow does not give: deep samples, bands, crops and tags."""
