"""The parts of a `photo` prior's fit: its examples, its gradients and its last stages."""
