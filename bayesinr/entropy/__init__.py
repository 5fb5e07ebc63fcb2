"""From numbers to bits and back: block coding, the trellis and the range coder."""
