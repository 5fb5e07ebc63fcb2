"""The only code that names the codecs. A prior's *kind* is the name of its codec's folder.

There is a module for each use, so that no use imports the code of another. Each imports a codec
inside the function that returns it, so that a run loads only the codec that it needs.
"""
