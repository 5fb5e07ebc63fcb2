// The types that the scripts in this folder share. Only the type checker reads this file.

/** These are what decoder/wasm.c exports. */
export interface Exports {
  memory: WebAssembly.Memory;
  __stack_pointer: WebAssembly.Global;
  malloc(size: number): number;
  free(address: number): void;
  decode(
    data: number,
    size: number,
    page: number,
    partial: boolean,
    prefersThumbnail: boolean,
    wantsPreviews: boolean,
  ): void;
  preload(prior: number, size: number): void;
  status(): number;
  message(): number;
  png(
    samples: number,
    height: number,
    width: number,
    channels: number,
    colours: number,
    hasAlpha: number,
    sampleBytes: number,
    withMetadata: boolean,
    isCompressed: boolean,
  ): boolean;
}

/** This is the shape of some samples. A truth that comes from the C code is 0 or 1. */
export interface Layout {
  height: number;
  width: number;
  /** This counts the colours, any alpha and any further bands. */
  channels: number;
  colours: number;
  hasAlpha: number;
  sampleBytes: number;
}

/** This is what the decoder reports of one page and of its file. */
export interface Facts extends Layout {
  /** The samples are unsigned, signed, floating point or boolean. */
  kind: "u" | "i" | "f" | "b";
  pages: number;
  codec: string;
  maxError: number;
  /** This is the bound in deviations of the noise, or 0 if the file has none. */
  maxNoise: number;
  /** This is the extension of the source file that can be restored, or is empty. */
  source: string;
  hasReference: number;
  hasTexture: number;
  hasLaterFrames: number;
  isIncomplete: number;
  profileBytes: number;
  exif: Uint8Array;
  xmp: string;
  /** Keys and their texts take turns. */
  texts: string[];
}

/** This is a JPEG that the decoder restored, or that JPEG's own thumbnail. */
export interface Jpeg {
  bytes: Uint8Array<ArrayBuffer>;
  /** The whole picture is shown at this size. */
  height: number;
  width: number;
  /** This is the original's extension, or is empty. */
  source: string;
}

/** This is a decoded page in the worker. */
export interface Page {
  facts: Facts;
  sampleAt(index: number): number;
}

/** These are the values that are shown as black and as white. */
export interface Levels {
  black: number;
  white: number;
}

/** This is the range that a band uses, without its hot pixels and no-data values. */
export interface ValueRange {
  least: number;
  most: number;
  automatic: Levels;
}

/** This says what to show of a file, and how. */
export interface View {
  /** Pages count from 1. */
  page?: number;
  /** Band 0 is the colours. */
  band?: number;
  /** A cut or damaged file is decoded as far as it can be. */
  partial?: boolean;
  /** The picture is shrunk to at most this many pixels a side. A JPEG gives its own thumbnail. */
  side?: number;
  levels?: Levels;
  /** Samples that a 16-bit PNG can hold are not narrowed to 8 bits. */
  keepsDepth?: boolean;
  /** The image will not be saved or kept for long, so it need not be compressed. */
  isTransient?: boolean;
}

/** This is a view as a PNG, with the page and band that it really shows. */
export interface PageRendering {
  facts: Facts;
  page: number;
  band: number;
  /** It is null unless the samples were stretched between two levels. */
  range: ValueRange | null;
  image: Blob;
}

/** This is a view of a file that holds a JPEG. At full size, the image is the original file. */
export interface JpegRendering {
  jpeg: Omit<Jpeg, "bytes">;
  exif: Uint8Array;
  image: Blob;
}

/** This is a view as an image that a browser shows. */
export type Rendering = PageRendering | JpegRendering;

/** This is another file that a compressed file needs. */
export interface Dependency {
  kind: "prior" | "reference";
  id: string;
}

/** This is a compressed file as a Decoder takes it. */
export interface Source {
  /** The key and the file's length together tell one file from another. */
  key: string;
  /** Whether more of the file may have arrived by the next time that it is read. */
  mayGrow?: boolean;
  /** Returns a copy of the file's bytes, which is the caller's to keep. */
  read(): Promise<Uint8Array<ArrayBuffer>>;
  /** Returns the files that may be the dependency. */
  find(dependency: Dependency): Promise<Uint8Array[]>;
}

/** This is the address of the worker's script, and the WebAssembly that it runs. */
export interface DecoderCode {
  script: string | URL;
  module: Uint8Array<ArrayBuffer>;
}

/** These are some pieces of a file, such as its tiles, that several workers could share. */
export interface Offer {
  name: number;
  count: number;
  /** More workers than this would gain nothing, or would take too much memory. */
  mostWorkers: number;
}

/** This is the part of one of the pieces' outputs that a worker wrote. */
export interface Span {
  output: number;
  start: number;
  bytes: Uint8Array<ArrayBuffer>;
}

/** This says what a worker does with a file's pieces. pieces.js describes the three steps. */
export type PiecePlan =
  | { step: "offer" }
  | { step: "decode"; name: number; first: number; stop: number }
  | { step: "finish"; name: number; spans: Span[] };

/** This is what a caller may add to its request for a view. */
export interface RenderOptions {
  /** If this is false by the request's turn, nothing is decoded. */
  isWanted?: () => boolean;
  /** This gets smaller PNGs of a large photo while it is being decoded. */
  showPreview?: (image: Blob) => void;
}

/** This asks the worker for a view of a file. */
export interface ViewRequest {
  key: string;
  /** It is left out if the file is that of the last request. */
  data?: Uint8Array<ArrayBuffer>;
  view: View;
  plan?: PiecePlan;
  wantsPreviews?: boolean;
  /** These may be the dependency that the last reply found missing. */
  candidates?: { id: string; files: Uint8Array[] };
}

/** This is a message to the worker: a request for a view, or a prior to load before it is needed. */
export type Request = (ViewRequest | { prior: Uint8Array<ArrayBuffer> }) & {
  /** Only a worker's first request has this. */
  module?: Uint8Array<ArrayBuffer>;
};

/** This is the worker's answer to a request. Previews may come before it. */
export type Reply =
  | Rendering
  | { offer: Offer }
  | { spans: Span[] }
  | { isLoaded: true }
  | { error: string; missing?: Dependency | null };

/** This is a file that was embedded in the viewer, chosen or dropped. */
export interface NamedFile {
  path: string;
  contents: Blob;
}

/** This is a compressed file in the viewer's library. */
export interface Picture extends NamedFile, Source {
  /** A file's id starts with its last four bytes. This is null for a file in tiles, whose does not. */
  idStart: string | null;
}

/** This is what the browser listed of a drop or a choice of files. */
export interface Listing {
  files: NamedFile[];
  unreadable: string[];
  /** The browser listed a folder in a way that leaves some names out. */
  mayLackFiles: boolean;
}

/** This is what the library made of some files. */
export interface Additions {
  pictures: Picture[];
  /** The library had these pictures already. */
  repeats: Picture[];
  priorCount: number;
  /** These are the paths of the files that are neither pictures nor priors. */
  others: string[];
  unreadable: string[];
}

declare global {
  interface Uint8ArrayConstructor {
    fromBase64?(text: string): Uint8Array<ArrayBuffer>;
  }
  interface DataTransferItem {
    getAsFileSystemHandle?(): Promise<FileSystemHandle | null>;
  }
}
