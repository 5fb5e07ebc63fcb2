"""The `fit-prior` command's work, for every kind of prior.

`plan.py` decides what to start from, and `fit.py` takes the steps in order: it holds some images
aside (`held_aside.py`), trains against the clock (`timed_run.py`), and measures the result on real
files (`gain.py`). The training itself is each codec's own, behind `training/trainer.py`.
"""
