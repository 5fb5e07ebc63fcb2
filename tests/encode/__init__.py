"""These tests compress pictures to each kind of target."""
