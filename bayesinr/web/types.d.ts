/** What decoder/wasm.c exports. */
export interface Exports {
  memory: WebAssembly.Memory;
  __stack_pointer: WebAssembly.Global;
  malloc(size: number): number;
  free(address: number): void;
  decode(data: number, size: number, page: number, partial: boolean): void;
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
    isOwn: boolean,
  ): boolean;
}

/** Of one page. A truth is 0 or 1. */
export interface Facts {
  height: number;
  width: number;
  channels: number;
  colours: number;
  hasAlpha: number;
  kind: string;
  sampleBytes: number;
  pages: number;
  codec: string;
  maxError: number;
  source: string;
  hasReference: number;
  hasTexture: number;
  hasLaterFrames: number;
  isIncomplete: number;
  profileBytes: number;
  exif: Uint8Array;
  xmp: string;
  /** Keys and texts, by turns. */
  texts: string[];
}

export interface View {
  /** From 1. */
  page?: number;
  /** 0 for the colours. */
  band?: number;
  partial?: boolean;
  /** The most pixels along a side. */
  side?: number;
  /** The values that are shown as black and as white. */
  window?: { low: number; high: number };
  /** For unsigned samples of 16 bits: not narrowed to 8. */
  asStored?: boolean;
}

export interface Request {
  /** With the file's length, it tells files apart. */
  key: string;
  data: Uint8Array;
  view: View;
  module?: Uint8Array<ArrayBuffer>;
  found?: { id: string; files: Uint8Array[] };
}

export interface Drawn {
  facts: Facts;
  /** Of deep samples. */
  range: { least: number; most: number; low: number; high: number } | null;
  png: Blob;
}

/** Gives the priors, or the compressed files, that may have this id. */
export type Finder = (id: string, isPrior: boolean) => Promise<Uint8Array[]>;

declare global {
  interface DataTransferItem {
    getAsFileSystemHandle?(): Promise<FileSystemHandle | null>;
  }
}
