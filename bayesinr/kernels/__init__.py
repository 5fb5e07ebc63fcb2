"""Compiled inner loops: vector code, the matrix tile, small networks, threads and the cache."""
