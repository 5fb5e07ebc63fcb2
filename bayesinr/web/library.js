// The files that the viewer knows of: those in the page, and those that were dropped on it.
import { embeddedBytes } from "./dom.js";
import { hexOf } from "./hex.js";

/** @import { Additions, Dependency, NamedFile, Picture } from "./types" */

const MAGIC = [0xb1, 0x9e];
const HEAD_BYTES = 9; // These tell a compressed file from a prior.
const CHECKSUM_BYTES = 4;
const MOST_HELD_BYTES = 2 ** 20;
const MOST_PRIOR_BYTES = 64 * 2 ** 20;
const MOST_FILE_BYTES = 2 ** 30;
const HIDDEN_PATH = /(^|\/)\./;

/**
 * Returns all the bytes of a file.
 * @param {Blob} contents
 */
async function readBlob(contents) {
  if (contents.size > MOST_FILE_BYTES) throw new Error("it is over 1 GiB");
  return new Uint8Array(await contents.arrayBuffer());
}

/**
 * Returns a function that gives a copy of a file's bytes from `start` up to `end`, as `slice` does.
 * A small file that came alone is read only once. It is about to be opened, and a further read
 * would wait for the browser to draw the dialog.
 * @param {Blob} contents
 * @param {boolean} isAlone
 * @returns {Promise<(start?: number, end?: number) => Promise<Uint8Array<ArrayBuffer>>>}
 */
async function readerOf(contents, isAlone) {
  if (isAlone && contents.size <= MOST_HELD_BYTES) {
    const bytes = await readBlob(contents);
    return async (start, end) => bytes.slice(start, end);
  }
  return (start, end) => readBlob(contents.slice(start, end));
}

/**
 * Tells whether a file starts as safetensors does: with a small 64-bit length, and then JSON.
 * @param {Uint8Array} head
 */
function startsAsPrior(head) {
  return head[6] === 0 && head[7] === 0 && head[8] === "{".charCodeAt(0);
}

/**
 * Tells whether a file starts as a compressed file does.
 * @param {Uint8Array} head
 */
function startsAsPicture(head) {
  return MAGIC.every((byte, index) => head[index] === byte);
}

/**
 * Tells whether a compressed file is in tiles, which the low bits of its third byte say.
 * @param {Uint8Array} head
 */
function isInTiles(head) {
  return head[2] % 4 === 3;
}

export class Library {
  /**
   * The key is made of a file's path, size, date and checksum.
   * @type {Map<string, Picture>}
   */
  #pictures = new Map();
  /** @type {Blob[]} */
  #priors = [];

  /**
   * Takes in the pictures and priors among some files, in the order of their names.
   * @param {NamedFile[]} files
   */
  async add(files) {
    /** @type {Additions} */
    const additions = { pictures: [], repeats: [], priorCount: 0, others: [], unreadable: [] };
    const collator = new Intl.Collator("en", { numeric: true });
    for (const file of files.toSorted((a, b) => collator.compare(a.path, b.path))) {
      const adding = this.#addOne(file, files.length === 1, additions);
      await adding.catch(() => additions.unreadable.push(file.path));
    }
    return additions;
  }

  /**
   * Takes in one file, and records in `additions` what it was.
   * @param {NamedFile} file
   * @param {boolean} isAlone
   * @param {Additions} additions
   */
  async #addOne({ path, contents }, isAlone, additions) {
    const read = await readerOf(contents, isAlone);
    const [head, tail] = await Promise.all([read(0, HEAD_BYTES), read(-CHECKSUM_BYTES)]);
    const checksum = hexOf(tail);
    const date = contents instanceof File ? contents.lastModified : null;
    const key = JSON.stringify([path, contents.size, date, checksum]);
    const knownPicture = this.#pictures.get(key);
    if (knownPicture) {
      additions.repeats.push(knownPicture);
    } else if (startsAsPrior(head) && contents.size <= MOST_PRIOR_BYTES) {
      this.#priors.push(contents);
      additions.priorCount++;
    } else if (startsAsPicture(head) || /\.bin$/i.test(path)) {
      /** @type {Picture} */
      const picture = {
        key: `${this.#pictures.size}`,
        path,
        contents,
        idStart: isInTiles(head) ? null : checksum,
        read,
        find: (dependency) => this.#candidatesFor(dependency),
      };
      this.#pictures.set(key, picture);
      additions.pictures.push(picture);
    } else if (!HIDDEN_PATH.test(path)) {
      additions.others.push(path);
    }
  }

  /**
   * Returns the files that may be a prior or a reference. The decoder checks which one is.
   * @param {Dependency} dependency
   */
  async #candidatesFor({ kind, id }) {
    if (kind === "prior") {
      const embedded = [...document.querySelectorAll(`[data-prior="${id}"]`)].map(embeddedBytes);
      const dropped = await Promise.all(this.#priors.map(readBlob));
      return [...embedded, ...dropped];
    }
    const pictures = [...this.#pictures.values()];
    const matching = pictures.filter(({ idStart }) => idStart && id.startsWith(idStart));
    const tiled = pictures.filter(({ idStart }) => idStart === null);
    const candidates = matching.length ? matching : tiled;
    return Promise.all(candidates.map((picture) => picture.read()));
  }
}
