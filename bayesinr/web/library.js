// The files that the viewer knows of: those in the page, and those that were dropped on it.

/** @typedef {{key: string, name: string, size: number, read: () => Promise<Uint8Array<ArrayBuffer>>, end: string}} Entry */

const MAGIC = [0xb1, 0x9e];
const MOST_PRIOR_BYTES = 64 * 2 ** 20;
const MOST_FILE_BYTES = 2 ** 30;

/** @param {Uint8Array} bytes */
function hexOf(bytes) {
  return [...bytes].map((x) => x.toString(16).padStart(2, "0")).join("");
}

/** Of an element whose text is base64. @param {Element} element */
export function bytesIn(element) {
  const text = atob(element.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/** With those of any folder. @param {FileSystemEntry} entry @returns {Promise<[string, File][]>} */
async function filesUnder(entry) {
  if (entry.isFile) {
    const file = await new Promise((...ends) =>
      /** @type {FileSystemFileEntry} */ (entry).file(...ends),
    );
    return [[entry.fullPath.slice(1), file]];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const found = [];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    found.push(...(await Promise.all(some.map(filesUnder))).flat());
  }
  return found;
}

/** @param {FileSystemHandle} handle @param {string} path @returns {Promise<[string, File][]>} */
async function filesOfHandle(handle, path) {
  if (handle instanceof FileSystemFileHandle) return [[path, await handle.getFile()]];
  const found = [];
  for await (const [name, inner] of /** @type {FileSystemDirectoryHandle} */ (handle)) {
    found.push(...(await filesOfHandle(inner, `${path}/${name}`)));
  }
  return found;
}

/**
 * Each with its path. Chromium cannot read entries for a page from disk, and only it has handles.
 * @param {DataTransfer} transfer
 */
export async function droppedFiles(transfer) {
  const each = [...transfer.items].map(async (item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    if (!entry?.isDirectory) return file ? [[file.name, file]] : [];
    const handle = await item.getAsFileSystemHandle?.();
    return handle ? filesOfHandle(handle, handle.name) : filesUnder(entry);
  });
  return /** @type {[string, File][]} */ ((await Promise.all(each)).flat());
}

export class Library {
  /** @type {Entry[]} */
  #files = [];
  /** @type {Blob[]} */
  #priors = [];
  /** By their files' names, sizes, dates and checksums. @type {Map<string, Entry>} */
  #known = new Map();

  /**
   * Sorts them into compressed files, priors and others. `again` is those that it had already.
   * @param {[string, Blob][]} files
   */
  async add(files) {
    const added = {
      entries: /** @type {Entry[]} */ ([]),
      again: /** @type {Entry[]} */ ([]),
      priors: 0,
      others: /** @type {string[]} */ ([]),
    };
    const order = new Intl.Collator("en", { numeric: true });
    for (const [name, file] of [...files].sort(([a], [b]) => order.compare(a, b))) {
      const part = async (/** @type {Blob} */ blob) => new Uint8Array(await blob.arrayBuffer());
      const start = await part(file.slice(0, 9)).catch(() => new Uint8Array());
      const identity = JSON.stringify([name, file.size, file instanceof File && file.lastModified]);
      const end = hexOf(await part(file.slice(-4)).catch(() => start));
      const known = this.#known.get(identity + end);
      if (known) {
        added.again.push(known);
      } else if (
        start[8] === "{".charCodeAt(0) &&
        !start[7] &&
        !start[6] &&
        file.size <= MOST_PRIOR_BYTES
      ) {
        added.priors++;
        this.#priors.push(file);
      } else if (MAGIC.every((x, n) => start[n] === x) || /\.bin$/i.test(name)) {
        const read = () =>
          file.size > MOST_FILE_BYTES ? Promise.reject(new Error("it is over 1 GiB")) : part(file);
        const entry = { key: `${this.#files.length}`, name, size: file.size, read, end };
        // A file's id starts with its last four bytes, unless it is in tiles.
        if (start[2] % 4 === 3) entry.end = "";
        added.entries.push(entry);
        this.#files.push(entry);
        this.#known.set(identity + end, entry);
      } else if (!/(^|\/)\./.test(name)) {
        added.others.push(name);
      }
    }
    return added;
  }

  /** @type {import("./types").Finder} */
  find = async (id, isPrior) => {
    if (!isPrior) {
      const [sure, tiled] = [id.slice(0, 8), ""].map((end) =>
        this.#files.filter((x) => x.end === end),
      );
      return Promise.all((sure.length ? sure : tiled).map((x) => x.read()));
    }
    const dropped = await Promise.all(
      this.#priors.map(async (x) => new Uint8Array(await x.arrayBuffer())),
    );
    return [...[...document.querySelectorAll(`[data-prior="${id}"]`)].map(bytesIn), ...dropped];
  };
}
