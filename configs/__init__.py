"""The shipped configs. They install as `bayesinr.configs`."""
