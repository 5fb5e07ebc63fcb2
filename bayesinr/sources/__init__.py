"""A source file as its stored samples and a remainder, from which it is put together again."""
