// The ids of priors and of files are passed around as hexadecimal text.

/**
 * Returns two lower-case hexadecimal digits for each byte.
 * @param {Uint8Array} bytes
 */
export function hexOf(bytes) {
  return [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}
