"""The parts of a prior's fit."""
