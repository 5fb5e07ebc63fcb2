"""From a source to a compressed file, and back: choosing codecs, sharing bytes, checking."""
