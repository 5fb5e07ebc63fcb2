"""These tests run the viewer and <bayesinr-img> in real browsers."""
