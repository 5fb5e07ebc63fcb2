"""Estimating a sensor's noise from a picture that it took.

- `fit` has the steps, and explains the model. Start there.
- `drift` finds how far a film's scene moves from frame to frame.
- `patches` measures a variance at each brightness.
- `texture` leaves out the measurements that do not behave as noise does.
- `camera` says whether a real camera could have given the rest.
- `models` draws a model below them.
- `trends` has the statistics that the last three share.
"""
