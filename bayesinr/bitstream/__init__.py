"""The container and its sections, as `docs/format.md` specifies them."""
