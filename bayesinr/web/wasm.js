// The C decoder as a WebAssembly instance. decoder/wasm.c is the other half of this file.
//
// The C code returns nothing: it reports a page's facts, and a PNG's bytes, by calling the imports
// below. It refuses a file by calling `fail`, which throws through the C frames, so its stack
// pointer has to be put back afterwards.
import { hexOf } from "./hex.js";
import { PieceExchange } from "./pieces.js";

/** @import { Dependency, Exports, Facts, Jpeg, Layout, PiecePlan } from "./types" */

/**
 * These are the statuses of decoder/bayesinr.h that mean that another file is needed.
 * @type {Map<number, Dependency["kind"]>}
 */
const MISSING_KINDS = new Map([
  [3, "prior"],
  [4, "reference"],
]);
const MOST_UNCOMPRESSED_BYTES = 2 ** 27; // A browser may have no room for a much larger blob.

/**
 * @typedef {object} DecodeOptions
 * @property {number} pageNumber It counts from 1.
 * @property {boolean} partial Whether a cut or damaged file is decoded as far as it can be.
 * @property {boolean} prefersThumbnail Whether a JPEG's own thumbnail will do in its place.
 * @property {PiecePlan} [plan]
 * @property {(image: Blob) => void} [showPreview]
 */

/** The C decoder refused a file, and is still fit to decode another. */
export class Refusal extends Error {
  /** @type {Dependency | null} */
  missing = null;
}

export class WasmDecoder {
  #exports = /** @type {Exports} */ ({});
  /**
   * These are the files that may be a prior or a reference, by the id that is looked for.
   * @type {Map<string, Uint8Array[]>}
   */
  candidates = new Map();
  #lastIdSought = "";
  /** @type {Record<string, number>} */
  #reportedNumbers = {};
  /** @type {Record<string, Uint8Array<ArrayBuffer>[]>} */
  #reportedBytes = {};
  /**
   * These are the addresses of the copies that are freed when the present call ends.
   * @type {number[]}
   */
  #temporaries = [];
  /** This is where the compressed file lies, until another takes its place. */
  #file = { address: 0, size: 0 };
  #pieces = new PieceExchange(undefined, 0);
  /** @type {DecodeOptions["showPreview"]} */
  #showPreview;

  /**
   * Returns a decoder with a fresh instance of the module.
   * @param {WebAssembly.Module} module
   */
  static async start(module) {
    const decoder = new WasmDecoder();
    // The C library's formatting links a few calls of the system, and never makes them.
    const system = new Proxy({}, { get: () => () => 0 });
    const imports = { page: decoder.#imports(), wasi_snapshot_preview1: system };
    const instance = await WebAssembly.instantiate(module, imports);
    decoder.#exports = /** @type {Exports} */ (/** @type {unknown} */ (instance.exports));
    return decoder;
  }

  /** Returns the instance's memory, which is another buffer after each time that it grows. */
  get memory() {
    return /** @type {ArrayBuffer} */ (this.#exports.memory.buffer);
  }

  /** Returns the length of the file that was last loaded. */
  get fileSize() {
    return this.#file.size;
  }

  /**
   * Copies a compressed file into the instance's memory, in place of the last one.
   * @param {Uint8Array} data
   */
  load(data) {
    this.#exports.free(this.#file.address);
    this.#file = { address: 0, size: 0 }; // The copy may fail.
    this.#file = { address: this.#lastingCopy(data), size: data.length };
  }

  /**
   * Builds a prior's model, so that no file has to wait for it. The last page's samples are lost.
   * @param {Uint8Array} prior
   */
  preload(prior) {
    this.#call(() => this.#exports.preload(this.#copyIn(prior), prior.length));
  }

  /**
   * Decodes a page of the loaded file. Its samples lie at `address` until the next decode. A file
   * that holds a JPEG gives that instead. It throws a Refusal, or a Handover if the plan says so.
   * @param {DecodeOptions} options
   * @returns {{facts: Facts, address: number} | Jpeg}
   */
  decode({ pageNumber, partial, prefersThumbnail, plan, showPreview }) {
    const { address, size } = this.#file;
    this.#pieces = new PieceExchange(plan, size);
    this.#showPreview = showPreview;
    const wantsPreviews = showPreview !== undefined;
    this.#call(() =>
      this.#exports.decode(address, size, pageNumber, partial, prefersThumbnail, wantsPreviews),
    );
    this.candidates.clear();
    const bytes = this.#reportedBytes;
    const textOf = (/** @type {Uint8Array} */ encoded) => new TextDecoder().decode(encoded);
    if (bytes.jpeg) {
      const { height, width } = this.#reportedNumbers;
      return { bytes: bytes.jpeg[0], height, width, source: textOf(bytes.source[0]) };
    }
    const facts = /** @type {Facts} */ ({
      ...this.#reportedNumbers,
      kind: textOf(bytes.kind[0]),
      codec: textOf(bytes.codec[0]),
      source: textOf(bytes.source[0]),
      xmp: textOf(bytes.xmp[0]),
      exif: bytes.exif[0],
      texts: (bytes.texts ?? []).map(textOf),
    });
    return { facts, address: this.#reportedNumbers.samples };
  }

  /**
   * Returns unsigned samples as a PNG.
   * @param {Uint8Array | number} samples They are bytes, or an address in the instance's memory.
   * @param {Layout} layout
   * @param {boolean} withMetadata Whether the PNG gets the last decoded file's colour space and tags.
   * @param {boolean} isTransient Whether the PNG may be left uncompressed, which is far quicker.
   */
  png(samples, layout, withMetadata, isTransient) {
    const { height, width, channels, colours, hasAlpha, sampleBytes } = layout;
    const byteCount = height * width * channels * sampleBytes;
    const isCompressed = !isTransient || byteCount > MOST_UNCOMPRESSED_BYTES;
    const isWritten = this.#call(() =>
      this.#exports.png(
        typeof samples === "number" ? samples : this.#copyIn(samples),
        height,
        width,
        channels,
        colours,
        hasAlpha,
        sampleBytes,
        withMetadata,
        isCompressed,
      ),
    );
    if (!isWritten) throw new Error("out of memory");
    return new Blob(this.#reportedBytes.png, { type: "image/png" });
  }

  /**
   * Makes one call of the C code, frees its copies, and fills in the cause of any Refusal.
   * @template T
   * @param {() => T} callExport
   */
  #call(callExport) {
    this.#reportedNumbers = {};
    this.#reportedBytes = {};
    const stackPointer = this.#exports.__stack_pointer.value;
    try {
      return callExport();
    } catch (error) {
      this.#exports.__stack_pointer.value = stackPointer;
      if (error instanceof Refusal) {
        error.message = this.#textAt(this.#exports.message());
        const kind = MISSING_KINDS.get(this.#exports.status());
        if (kind) error.missing = { kind, id: this.#lastIdSought };
      }
      throw error;
    } finally {
      for (const address of this.#temporaries.splice(0)) this.#exports.free(address);
    }
  }

  /** Returns the functions that the C code imports. */
  #imports() {
    return {
      fail: () => {
        throw new Refusal();
      },
      find: this.#offerCandidate.bind(this),
      /** @type {(name: number, value: number) => void} */
      number: (name, value) => {
        this.#reportedNumbers[this.#textAt(name)] = value;
      },
      /** @type {(name: number, address: number, size: number) => void} */
      bytes: (name, address, size) => {
        const key = this.#textAt(name);
        this.#reportedBytes[key] ??= [];
        this.#reportedBytes[key].push(this.#bytesAt(address, size).slice());
      },
      endPreview: () => {
        this.#showPreview?.(new Blob(this.#reportedBytes.preview, { type: "image/png" }));
        this.#reportedBytes.preview = [];
      },
      choosePieces: this.#choosePieces.bind(this),
      exchangeOutputs: this.#exchangeOutputs.bind(this),
    };
  }

  /**
   * Writes the range of some pieces that this worker is to decode, as two numbers at an address.
   * @param {number} name
   * @param {number} count
   * @param {number} seconds
   * @param {number} outputBytes
   * @param {number} resultAddress
   */
  #choosePieces(name, count, seconds, outputBytes, resultAddress) {
    const range = this.#pieces.choose(name, count, seconds, outputBytes);
    new Int32Array(this.memory, resultAddress >>> 0, 2).set(range);
  }

  /**
   * Exchanges the outputs of some pieces with other workers. Each is listed as an address and a size.
   * @param {number} listAddress
   * @param {number} count
   */
  #exchangeOutputs(listAddress, count) {
    const list = new Uint32Array(this.memory, listAddress >>> 0, 2 * count);
    const outputAt = (/** @type {number} */ index) =>
      this.#bytesAt(list[2 * index], list[2 * index + 1]);
    this.#pieces.exchange(Array.from({ length: count }, (_, index) => outputAt(index)));
  }

  /**
   * Hands the C code one candidate for an id, and tells whether there was one.
   * @param {number} idAddress
   * @param {number} idSize
   * @param {number} attempt It counts the candidates from 0.
   * @param {number} resultAddress The candidate's address and size are written here.
   */
  #offerCandidate(idAddress, idSize, attempt, resultAddress) {
    this.#lastIdSought = hexOf(this.#bytesAt(idAddress, idSize));
    const candidate = this.candidates.get(this.#lastIdSought)?.[attempt];
    if (!candidate) return false;
    const address = this.#copyIn(candidate);
    new Uint32Array(this.memory, resultAddress >>> 0, 2).set([address, candidate.length]);
    return true;
  }

  /**
   * Copies bytes into the instance's memory for the present call, and returns their address.
   * @param {Uint8Array} data
   */
  #copyIn(data) {
    const address = this.#lastingCopy(data);
    this.#temporaries.push(address);
    return address;
  }

  /**
   * Copies bytes into the instance's memory, and returns their address, which the caller frees.
   * @param {Uint8Array} data
   */
  #lastingCopy(data) {
    const address = this.#exports.malloc(data.length + 1); // A size of 0 might give no address.
    if (!address) throw new Error("out of memory");
    this.#bytesAt(address, data.length).set(data);
    return address;
  }

  /**
   * Returns a view of the instance's memory. C's numbers arrive signed, and `>>> 0` undoes that.
   * @param {number} address
   * @param {number} size
   */
  #bytesAt(address, size) {
    return new Uint8Array(this.memory, address >>> 0, size >>> 0);
  }

  /**
   * Returns the C string at an address.
   * @param {number} address
   */
  #textAt(address) {
    const rest = new Uint8Array(this.memory, address >>> 0);
    return new TextDecoder().decode(rest.subarray(0, rest.indexOf(0)));
  }
}
