"""The parts of fitting a posterior: its data, its gradient, its optimiser and its log."""
