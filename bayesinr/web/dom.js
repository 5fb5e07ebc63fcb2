// Small tools for the viewer's page, which viewer.html lays out.

const DOWNLOAD_MILLISECONDS = 60000; // A browser has begun to save a download by this time.

/**
 * Returns the element that a selector matches, and throws unless it is of the expected class.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} expectedClass
 * @param {ParentNode} parent
 */
export function element(selector, expectedClass, parent = document) {
  const match = parent.querySelector(selector);
  if (match instanceof expectedClass) return match;
  throw new TypeError(`the page lacks ${selector}`);
}

/**
 * Makes a click on the button that a selector matches run an action.
 * @param {string} selector
 * @param {() => unknown} action
 */
export function onClick(selector, action) {
  element(selector, HTMLButtonElement).addEventListener("click", () => action());
}

/**
 * Returns the bytes that pages.py wrote into an element as base64.
 * @param {Element} holder
 */
export function embeddedBytes(holder) {
  const base64 = holder.textContent ?? "";
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64); // Older browsers lack this.
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

/**
 * Shows a file in an image element, or hides the element for null. The last file's memory is freed.
 * @param {HTMLImageElement} image
 * @param {Blob | null} file
 */
export function showImage(image, file) {
  URL.revokeObjectURL(image.src);
  image.hidden = !file;
  if (file) image.src = URL.createObjectURL(file);
}

/**
 * Has the browser save some bytes as a file.
 * @param {string} fileName
 * @param {Blob} contents
 */
export function download(fileName, contents) {
  const link = document.createElement("a");
  link.download = fileName;
  link.href = URL.createObjectURL(contents);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_MILLISECONDS);
}
