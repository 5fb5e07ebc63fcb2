// Fetching for <bayesinr-img>. Every failure names the address and what the server did, so that
// neither the file nor the browser is blamed for it.

const TAG_START = "<".charCodeAt(0);

/** A server did not deliver a file. */
export class FetchError extends Error {
  /**
   * @param {string | URL} url
   * @param {string | number} cause An HTTP status, or some words.
   */
  constructor(url, cause) {
    super(`${url} could not be fetched (${cause})`);
  }
}

/**
 * Yields a file's bytes as they arrive, and throws a FetchError unless all of them do.
 * @param {string | URL} url
 * @param {AbortSignal} [signal] It ends the transfer.
 * @returns {AsyncGenerator<Uint8Array<ArrayBuffer>>}
 */
export async function* fetchChunks(url, signal) {
  const response = await fetch(url, { signal }).catch(() => {
    throw new FetchError(url, "the server did not answer, or does not allow this page to read it");
  });
  if (!response.ok) throw new FetchError(url, response.status);
  if (!response.body) return;
  const reader = response.body.getReader();
  // Some servers answer for an absent file with a page of their own, and a status of 200.
  let mayBeWebPage = response.headers.get("Content-Type")?.startsWith("text/html");
  while (true) {
    const { done, value } = await reader.read().catch(() => {
      throw new FetchError(url, "the connection was cut");
    });
    if (done) return;
    if (mayBeWebPage && value[0] === TAG_START) {
      throw new FetchError(url, "the server sent a web page in its place");
    }
    mayBeWebPage = false;
    yield value;
  }
}

/**
 * Returns the bytes of several chunks as one array.
 * @param {Uint8Array<ArrayBuffer>[]} chunks
 */
export async function joinChunks(chunks) {
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

/**
 * Returns a whole file, or throws a FetchError.
 * @param {string | URL} url
 */
export async function fetchBytes(url) {
  const chunks = [];
  for await (const chunk of fetchChunks(url)) chunks.push(chunk);
  return joinChunks(chunks);
}
