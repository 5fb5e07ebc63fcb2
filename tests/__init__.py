"""The tests are in folders that mirror the package, and `support/` holds what they share.

Every folder of tests is a package, so that `tests.io` and `tests.codecs` hide nothing of Python's.
"""
