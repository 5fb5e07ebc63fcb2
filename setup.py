"""Packages are found, so that a new codec needs no entry. `pyproject.toml` has all the rest."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["bayesinr*"]), "bayesinr.configs"])
