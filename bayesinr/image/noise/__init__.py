"""Estimating a sensor's noise from a picture that it took.

- `patches` measures a variance at each brightness.
- `texture` leaves out the measurements that do not behave as noise does.
- `fit` finds a model below the rest. Start there.
- `trends` has the statistics that those two share.
"""
