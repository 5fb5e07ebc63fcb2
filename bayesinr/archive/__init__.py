"""Many files at once: packing a tree into an archive, restoring it, and verifying it.

An archive is a folder that mirrors a tree, with a catalogue at its top. `scan`, `pack_plan` and
`pack` write one. `members`, `restore_plan` and `restore` read it into a sink: `unpack` has the
sink that writes files, and `verify` has the sink that compares them with the originals.
"""
