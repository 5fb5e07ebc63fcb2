"""Tests of the viewer and of <bayesinr-img> in real browsers."""
